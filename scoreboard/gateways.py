"""The gateways of the scoreboard, each run on loopback in front of our replay server.

`python -m scoreboard.gateways` grades the LiteLLM proxy alone, for CI.
"""

import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryFile
from typing import NamedTuple

from accumulator.conformance.cases import Case, load_cases
from accumulator.conformance.gateway import MODEL, Gateway, gateway_checks, open_gateway
from accumulator.conformance.peers import LITELLM_OFFLINE, Peer
from accumulator.conformance.results import Scorecard
from accumulator.conformance.waivers import NO_WAIVERS, Waivers

_HERE = Path(__file__).parent
_START_SECONDS = 180
_KEY = f"sk-{token_hex(32)}"  # For the gateways of this run alone.


class Route(NamedTuple):
    """One way through a gateway."""

    title: str
    path: str = ""
    model: str = MODEL
    waivers: Waivers = NO_WAIVERS


LITELLM = Peer(
    "LiteLLM proxy",
    str(_HERE / "litellm_proxy.py"),
    {"litellm[proxy]": "1.108.22"},
    env=LITELLM_OFFLINE | {"LITELLM_MASTER_KEY": _KEY},
)
PASS_THROUGH, NATIVE = Route("`/anthropic`", "/anthropic"), Route("`/v1/messages`")
_NOT_IN_CHAT_COMPLETIONS = "/id", "/model", "/usage", "/stop_details", "/content/*/caller"
TRANSLATED = Route("translating", "", "translated", Waivers(ignored=_NOT_IN_CHAT_COMPLETIONS))
ROSETTA = Peer(
    "LLM-Rosetta",
    str(_HERE / "rosetta.py"),
    {"llm-rosetta[gateway]": "0.13.0"},
    env={"GATEWAY_KEY": _KEY},
)
GATEWAYS = [(LITELLM, [PASS_THROUGH, NATIVE, TRANSLATED]), (ROSETTA, [NATIVE])]

# What the pinned version gets wrong on /v1/messages. The first is a response.
_LITELLM_FAILS = {
    "message/id-and-model",
    "numbers/integer-beyond-64-bits/request",
    "server-tools/web-search-error/request",
    "server-tools/web-search-no-hits/request",
    "thinking/after-a-tool-result/request",
}


def grade(peer: Peer, routes: list[Route], cases: list[Case]) -> list[Scorecard]:
    if not peer.is_current():
        peer.install()
    port, upstream_port = _free_ports()
    upstream, cards = f"http://127.0.0.1:{upstream_port}", []
    with _started(peer, port, upstream):
        for route in routes:
            print(f"Running {(name := f'{peer.title}, {route.title}')}", file=sys.stderr)
            url = f"http://127.0.0.1:{port}{route.path}"
            gateway = Gateway(url, upstream_port, route.model, {"x-api-key": _KEY})
            with open_gateway(gateway, waivers=route.waivers) as candidate:
                results = list(map(candidate.run, gateway_checks(cases)))
            cards.append(Scorecard(name, "", peer.versions(), "gateway", results, route.waivers))
    return cards


def main() -> None:
    """Print what the LiteLLM proxy changes, and fail unless that is what it is known to."""
    required = [case for case in load_cases() if case.level == "required"]
    [card] = grade(LITELLM, [NATIVE], required)
    failures = [result for result in card.results if result.fails_run]
    for result in failures:
        print(result.case.name, *result.details(), sep="\n  ")
    print(", ".join(f"{checks} {n}/{total}" for checks, (n, total) in card.scores().items()))
    if surprises := {result.case.name for result in failures} ^ _LITELLM_FAILS:
        sys.exit(f"Not as expected of {card.packages}: {', '.join(sorted(surprises))}")


def _free_ports() -> tuple[int, int]:
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as other,
    ):
        return one.getsockname()[1], other.getsockname()[1]


@contextmanager
def _started(peer: Peer, port: int, upstream: str) -> Iterator[None]:
    command, env, folder = peer.launch()
    with TemporaryFile() as log:
        words = [*command, str(port), upstream]
        process = subprocess.Popen(words, env=env, cwd=folder, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    said = log.read()[-3000:].decode(errors="replace")
                    sys.exit(f"{peer.title} did not start:\n{said}")
                time.sleep(0.2)
            yield
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


if __name__ == "__main__":
    main()
