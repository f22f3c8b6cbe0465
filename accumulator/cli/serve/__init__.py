"""`accumulator serve`"""

import json
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from threading import Lock
from typing import Any, NoReturn

import click

from accumulator.cli.common import Failure, exit_on_sigterm, header_option, message_option, say
from accumulator.cli.serve.log import log_request
from accumulator.cli.serve.replies import bundled_replies, replies_in
from accumulator.cli.serve.traffic import report
from accumulator.serve import ReplayServer, Reply, Request
from accumulator.serve.relay import Exchange, Relay

_ERROR_TYPE = "overloaded_error"
_SECONDS = click.FloatRange(min=0)


@click.command("serve")
@click.argument("files", nargs=-1)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    default=8787,
    show_default=True,
    help="0 picks a free one.",
)
@message_option
@click.option("--list", "is_listing", is_flag=True, help="Print the names of the replies and exit.")
@click.option("--validate", is_flag=True, help="Refuse the requests that the API would refuse.")
@click.option("--drip", type=_SECONDS, metavar="SECONDS", help="Pause after each event.")
@click.option("--drip-bytes", type=click.IntRange(min=1), metavar="N", help="Drip N bytes at once.")
@click.option("--cut-after", type=int, metavar="N", help="Drop the connection after N events.")
@click.option("--cut-after-bytes", type=int, metavar="N", help="Drop it after N bytes.")
@click.option("--stall-after", type=int, metavar="N", help="Fall silent after N events.")
@click.option("--error-after", type=int, metavar="N", help="Send an error event after N events.")
@click.option("--error-type", metavar="TYPE", help=f"Of that event.  [default: {_ERROR_TYPE}]")
@click.option("--status", type=click.IntRange(400, 599), metavar="N", help="Answer with an error.")
@header_option("Send this header with --status, such as retry-after.")
@click.option("--times", type=click.IntRange(min=1), metavar="N", help="Disrupt only N requests.")
@click.option("--upstream", metavar="URL", help="Pass each request to this server, and check it.")
@click.option(
    "--record",
    metavar="DIR",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    help="Save each exchange with the upstream here, without keys.",
)
@click.option("--json", "as_json", is_flag=True, help="Print each request as a line of JSON.")
def command(
    files: tuple[str, ...],
    port: int,
    message: int | None,
    is_listing: bool,
    validate: bool,
    times: int | None,
    upstream: str | None,
    record: Path | None,
    as_json: bool,
    **disruptions: Any,
) -> None:
    """Replay streams as a local Messages API, or watch a real one.

    FILES are streams, bodies, cassettes, HAR files, or directories of streams or of
    recordings; by default, the bundled fixtures. A request picks one by giving its name as
    the model, or at the end of the base URL. Otherwise a recorded request gets its own
    answer, and the files are served in turn. Each is sent streamed or unstreamed, as the
    request asks. It runs until it is interrupted.

    With --upstream it replays nothing. It passes each request on and each byte back, and
    prints what `check` finds in each stream.

    \b
    Example:
      accumulator serve reply.sse --status 529 --times 2 &
      ANTHROPIC_BASE_URL=http://127.0.0.1:8787 python app.py
      accumulator serve --upstream https://api.anthropic.com --record traffic
    """
    _refuse_idle_options(disruptions, times)
    if message and len(files) != 1:
        raise click.UsageError("--message takes one file")
    if upstream is not None:
        if files or is_listing or _given(disruptions):
            raise click.UsageError("--upstream replays nothing, so it takes no file or disruption")
        if validate:
            raise click.UsageError("--upstream passes every request on, so it takes no --validate")
        _relay(upstream, port, record, as_json)
    if record:
        raise click.UsageError("--record needs --upstream URL")
    catalog = replies_in(files, message) if files else bundled_replies()
    if is_listing:
        say(json.dumps(catalog.names) if as_json else "\n".join(catalog.names))
        return
    lock, numbers = Lock(), count(1)
    chosen: dict[int, str] = {}

    def respond(request: Request) -> Reply:
        chosen[id(request)], reply = catalog.choose(request)
        return (
            _disrupted(reply, **disruptions) if times is None or next(numbers) <= times else reply
        )

    def show(request: Request, reply: Reply) -> None:
        with lock, suppress(BrokenPipeError):  # A caller may read the address and no more.
            server.requests.clear()  # Nobody will ask for them, and the server may run for days.
            log_request(request, reply, chosen.pop(id(request), None), as_json)

    server = ReplayServer(respond, port=port, on_reply=show, validate=validate)
    _serve(server, as_json)


def _relay(upstream: str, port: int, folder: Path | None, as_json: bool) -> NoReturn:
    def show(exchange: Exchange) -> None:
        with suppress(BrokenPipeError):
            report(exchange, relay.upstream, folder, as_json)

    def show_later(exchange: Exchange) -> None:
        reporter.submit(show, exchange).add_done_callback(Future.result)  # It logs any exception.

    # No client waits for a check or a disk, and what is under way at the end is still saved.
    with ThreadPoolExecutor(1) as reporter, exit_on_sigterm():
        try:
            relay = Relay(upstream, show_later, port=port)
        except ValueError as error:
            raise Failure(f"--upstream: {error}") from error
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        _serve(relay, as_json)


def _serve(server: ReplayServer | Relay, as_json: bool) -> NoReturn:
    with ExitStack() as stack:
        try:
            stack.enter_context(server)
        except OSError as error:
            raise Failure(f"{error.strerror}; choose another --port, or 0 for any") from error
        url = server.base_url
        say(json.dumps({"base_url": url}) if as_json else f"Serving at {url}")
        while True:
            time.sleep(0.2)  # A signal that reaches another thread is seen only between sleeps.


def _given(disruptions: dict[str, Any]) -> set[str]:
    return {name for name, value in disruptions.items() if value not in (None, {})}


def _refuse_idle_options(disruptions: dict[str, Any], times: int | None) -> None:
    """A disruption that is asked for and never comes would let a client's test pass."""
    given = _given(disruptions)
    if "headers" in given and "status" not in given:
        raise click.UsageError("--header needs --status")
    if "error_type" in given and "error_after" not in given:
        raise click.UsageError("--error-type needs --error-after")
    if "status" in given and given - {"status", "headers"}:
        raise click.UsageError("--status sends no stream, so it takes no other disruption")
    if times is not None and not given:
        raise click.UsageError("--times needs a disruption, such as --status")


def _disrupted(
    reply: Reply,
    *,
    drip: float | None,
    drip_bytes: int | None,
    cut_after: int | None,
    cut_after_bytes: int | None,
    stall_after: int | None,
    error_after: int | None,
    error_type: str | None,
    status: int | None,
    headers: dict[str, str],
) -> Reply:
    if status is not None:
        return Reply.error(status, headers=headers)
    if drip is not None or drip_bytes is not None:
        reply = reply.drip(drip or 0, bytes=drip_bytes)
    if stall_after is not None:
        reply = reply.stall(events=stall_after)
    if error_after is not None:
        reply = reply.fail(error_type or _ERROR_TYPE, events=error_after)
    if cut_after is not None:
        reply = reply.cut(events=cut_after)
    if cut_after_bytes is not None:
        reply = reply.cut(bytes=cut_after_bytes)
    return reply
