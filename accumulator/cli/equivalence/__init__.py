"""`accumulator equivalence`"""

import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from accumulator.cli.common import Failure, header_option, json_option, say, say_json, tell
from accumulator.cli.equivalence.requests import Requests, only_named, rehearsal_server, requests_in
from accumulator.equivalence import Comparison, ServerError, check_equivalence, connect, report
from accumulator.equivalence.builtin import CHEAP_MODEL
from accumulator.equivalence.client import (
    ANTHROPIC_URL,
    TIMEOUT,
    environment_key,
    environment_url,
    origin,
)
from accumulator.equivalence.harness import CALLS_PER_REQUEST

if TYPE_CHECKING:
    from anthropic import Anthropic

# After these the next request would fare no better.
_HOPELESS = {
    None: "",
    401: "; check the key, whose variable --api-key-env names",
    404: "; check --base-url and --model",
}


@click.command("equivalence")
@click.option(
    "--base-url", metavar="URL", help="The server.  [default: ANTHROPIC_BASE_URL, or Anthropic]"
)
@click.option("--model", help=f"The model of every request.  [default: a file's, or {CHEAP_MODEL}]")
@click.option(
    "--request",
    "paths",
    metavar="FILE",
    multiple=True,
    help="Send this request, or those in this directory, instead of the built-in ones. Repeatable.",
)
@click.option("--only", metavar="NAME", multiple=True, help="Send only this request. Repeatable.")
@click.option("--api-key-env", metavar="NAME", help="The variable that holds this server's key.")
@header_option("Send this header too, such as anthropic-beta.")
@click.option(
    "--record",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Save each request and its answers here, without keys.",
)
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.FloatRange(0, 86400, min_open=True),
    default=TIMEOUT,
    show_default=True,
    help="Give up on a silent server.",
)
@json_option
def command(
    base_url: str | None,
    model: str | None,
    paths: tuple[str, ...],
    only: tuple[str, ...],
    api_key_env: str | None,
    headers: dict[str, str],
    record: Path | None,
    timeout: float,
    as_json: bool,
) -> None:
    """Compare a server's streams with its unstreamed bodies.

    Each request is sent twice unstreamed and once streamed, at temperature 0. Exits 1 if
    a stream differs, else 2 if the server gave nothing to compare, else 6 if it disagreed
    with itself.

    ANTHROPIC_API_KEY goes only to the default server. With no server and no key, this says
    so and runs against the replay server.

    \b
    Example:
      accumulator equivalence --base-url http://localhost:11434 --model qwen3
    """
    api_key = _named_key(api_key_env)
    with ExitStack() as stack:
        try:
            is_anthropic = origin(base_url or environment_url()) == ANTHROPIC_URL
            default_model = CHEAP_MODEL if is_anthropic or not base_url else None
            requests = only_named(requests_in(paths, model, default_model), only)
            if is_anthropic and not (api_key or environment_key()):
                if base_url or model or paths:
                    raise Failure("set ANTHROPIC_API_KEY, or name another server with --base-url")
                tell(
                    "ANTHROPIC_API_KEY is not set, so this runs against the replay server."
                    " It shows the harness at work, and proves nothing about Anthropic."
                )
                base_url = stack.enter_context(rehearsal_server()).base_url
            client = connect(base_url, api_key=api_key, headers=headers, timeout=timeout)
        except ValueError as error:
            raise Failure(str(error)) from error
        if record:
            _prepare(record, requests)
        sys.exit(_run(stack.enter_context(client), requests, record, as_json))


def _run(client: "Anthropic", requests: Requests, record: Path | None, as_json: bool) -> int:
    server, total = origin(str(client.base_url)), len(requests)
    tell(
        f"Making {total * CALLS_PER_REQUEST} calls to {server}, {CALLS_PER_REQUEST} for each"
        " request (one more where temperature 0 is refused)."
    )
    results: dict[str, Comparison | ServerError] = {}
    hopeless = None
    for number, (name, request) in enumerate(requests.items(), 1):
        try:
            results[name] = check_equivalence(client, request, record=record and record / name)
        except ServerError as error:
            results[name] = error
            if error.status in _HOPELESS:
                hopeless = f"{error}{_HOPELESS[error.status]}"
                break
        lines = list(report.describe(f"[{number}/{total}] {name}", results[name]))
        if as_json:
            tell(lines[0])
        else:
            say("\n".join(lines))
    if as_json:
        say_json({"server": server} | report.to_json(results))
    elif not hopeless:
        say(report.summary(results))
    if hopeless:
        raise Failure(hopeless, report.exit_code(results))
    return report.exit_code(results)


def _named_key(variable: str | None) -> str | None:
    if variable is not None and not os.environ.get(variable):
        # The name is not repeated, in case it is the key itself.
        raise Failure("--api-key-env takes the name of an environment variable that is set")
    return variable and os.environ[variable]


def _prepare(record: Path, requests: Requests) -> None:
    """Fail before any call is paid for."""
    record.mkdir(parents=True, exist_ok=True)
    for name in requests:
        if (record / name).exists():
            raise Failure(f"{record / name} exists, and a recording is never overwritten")
