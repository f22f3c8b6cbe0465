"""What the options name for testing: adapters, peers or a gateway."""

import os
import shlex
from contextlib import AbstractContextManager

from accumulator.cli.common import Failure, tell
from accumulator.cli.conform.options import ConformOptions
from accumulator.conformance.adapter import TIMEOUT
from accumulator.conformance.candidate import Candidate, open_adapter
from accumulator.conformance.gateway import MODEL, Gateway, open_gateway
from accumulator.conformance.peers import PEERS, own_launch
from accumulator.conformance.results import Scorecard
from accumulator.serve.request import api_root
from accumulator.wire.keys import REDACTED, is_public

# Nothing starts until the context manager is entered.
Target = tuple[Scorecard, AbstractContextManager[Candidate]]


def targets(options: ConformOptions) -> list[Target]:
    if options.gateway is not None and options.upstream_port:
        return [_gateway(options.gateway, options.upstream_port, options)]
    commands = [_own(command, options) for command in options.commands]
    return commands + [_peer(name, options) for name in options.peer_names]


def _own(command: str, options: ConformOptions) -> Target:
    opening = open_adapter(own_launch(command), timeout=options.timeout, waivers=options.waivers)
    return Scorecard(command, _invocation(["--command", command], options)), opening


def _peer(name: str, options: ConformOptions) -> Target:
    peer = PEERS[name]
    if options.install and not peer.is_current():
        tell(f"Installing {name} in {peer.folder}")
        peer.install()
    if not (versions := peer.versions()):
        wanted = "all" if "all" in options.peers else name
        raise Failure(
            f"{name} is not installed in {peer.folder}. This installs it there:\n"
            f"  accumulator conform --peer {wanted} --install"
        )
    opening = open_adapter(peer.launch(), timeout=options.timeout, waivers=options.waivers)
    return Scorecard(name, _invocation(["--peer", name], options), versions), opening


def _gateway(url: str, port: int, options: ConformOptions) -> Target:
    headers = {name.lower(): value for name, value in options.headers.items()}
    try:
        gateway = Gateway(api_root(url), port, options.model, _key_headers(options) | headers)
    except ValueError as error:
        raise Failure(f"--gateway: {error}") from error
    name = gateway.redactor().value(gateway.url)
    words = ["--gateway", name, "--upstream-port", str(port)]
    words += ["--model", options.model] * (options.model != MODEL)
    words += ["--api-key-env", options.api_key_env] if options.api_key_env else []
    for header, value in headers.items():
        words += ["--header", f"{header}: {value if is_public(header) else REDACTED}"]
    opening = open_gateway(gateway, timeout=options.timeout, waivers=options.waivers)
    return Scorecard(name, _invocation(words, options)), opening


def _key_headers(options: ConformOptions) -> dict[str, str]:
    """Some gateways read one header, and some the other."""
    if options.api_key_env is None:
        return {}
    key = os.environ.get(options.api_key_env, "").strip()
    if not (key and key.isascii() and key.isprintable()):  # What was typed may be the key itself.
        raise Failure("--api-key-env takes the name of a variable that holds a key, in ASCII")
    return {"x-api-key": key, "authorization": f"Bearer {key}"}


def _invocation(words: list[str], options: ConformOptions) -> str:
    """The options that a repeat of one case needs."""
    for folder in [options.save] if options.fuzz else options.folders:
        words += ["--cases", str(folder)]
    words += ["--waive-nulls"] * options.waive_nulls + ["--waive-defaults"] * options.waive_defaults
    words += [word for pointer in options.ignored for word in ("--ignore", pointer)]
    words += ["--timeout", f"{options.timeout:g}"] * (options.timeout != TIMEOUT)
    return shlex.join(["accumulator", "conform", *words])
