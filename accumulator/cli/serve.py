"""`accumulator serve`"""

import json
import re
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import count, takewhile
from math import inf
from pathlib import Path
from threading import Lock
from typing import Any

import click

from accumulator.cli.common import F, Failure, say, say_json, source_of
from accumulator.conformance.cases import load_cases
from accumulator.equivalence.catalog import Catalog
from accumulator.equivalence.pair import Pair, recorded_folders
from accumulator.equivalence.redaction import Redactor
from accumulator.fold.errors import StreamError
from accumulator.serve import ReplayServer, Reply, Request
from accumulator.serve.reply import Ending, Head
from accumulator.serve.saved import replayable

_DEFAULT_CASE = "text/hello"
_ERROR_TYPE = "overloaded_error"
_HEADER = re.compile(r"([\w-]+):[ \t]*([ -~]*?)[ \t]*", re.ASCII)
_SHOWN_HEADERS = ("anthropic-version", "anthropic-beta", "user-agent")  # None holds a key.
_SECONDS = click.FloatRange(min=0)


def header_option(help_text: str) -> Callable[[F], F]:
    def parse(context: click.Context, _: object, lines: tuple[str, ...]) -> dict[str, str]:
        found = [match for line in lines if (match := _HEADER.fullmatch(line))]
        if len(found) < len(lines):  # The line is not repeated, as it may hold a key.
            raise click.BadParameter("write a header as 'NAME: VALUE', in ASCII")
        return {match[1]: match[2] for match in found}

    return click.option(
        "--header", "headers", metavar="'K: V'", multiple=True, callback=parse, help=help_text
    )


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
@click.option("--list", "is_listing", is_flag=True, help="Print the names of the replies and exit.")
@click.option("--drip", type=_SECONDS, metavar="SECONDS", help="Pause after each event.")
@click.option("--drip-bytes", type=click.IntRange(min=1), metavar="N", help="Drip N bytes at once.")
@click.option("--cut-after", type=int, metavar="N", help="Drop the connection after N events.")
@click.option("--cut-after-bytes", type=int, metavar="N", help="Drop it after N bytes.")
@click.option("--stall-after", type=int, metavar="N", help="Fall silent after N events.")
@click.option("--error-after", type=int, metavar="N", help="Send an error event after N events.")
@click.option("--error-type", metavar="TYPE", help=f"Of that event.  [default: {_ERROR_TYPE}]")
@click.option("--status", type=click.IntRange(400, 599), metavar="N", help="Answer with an error.")
@header_option("Send this header with --status, such as retry-after.")
@click.option("--times", type=click.IntRange(min=1), metavar="N", help="Fault only N requests.")
@click.option("--json", "as_json", is_flag=True, help="Print each request as a line of JSON.")
def command(
    files: tuple[str, ...],
    port: int,
    is_listing: bool,
    times: int | None,
    as_json: bool,
    **faults: Any,
) -> None:
    """Replay streams as a Messages API on loopback, until interrupted.

    FILES are streams, bodies, or directories of streams or of recorded pairs; by default,
    the bundled fixtures. A request picks one by giving its name as the model, or at the end
    of the base URL. Otherwise a recorded request gets its own answer, and the files are
    served in turn. Each is sent streamed or unstreamed, as the request asks.

    \b
    Example:
      accumulator serve reply.sse --status 529 --times 2 &
      ANTHROPIC_BASE_URL=http://127.0.0.1:8787 python app.py
    """
    _refuse_idle_options(faults, times)
    catalog = _given(files) if files else _bundled()
    if is_listing:
        say(json.dumps(catalog.names) if as_json else "\n".join(catalog.names))
        return
    lock, numbers = Lock(), count(1)
    chosen: dict[int, str] = {}

    def respond(request: Request) -> Reply:
        chosen[id(request)], reply = catalog.choose(request)
        return _faulty(reply, **faults) if times is None or next(numbers) <= times else reply

    def show(request: Request, reply: Reply) -> None:
        with lock, suppress(BrokenPipeError):  # A caller may read the address and no more.
            server.requests.clear()  # Nobody will ask for them, and the server may run for days.
            _show(request, reply, chosen.pop(id(request), None), as_json)

    server = ReplayServer(respond, port=port, on_reply=show)
    with ExitStack() as stack:
        try:
            url = stack.enter_context(server).base_url
        except OSError as error:
            raise Failure(f"{error.strerror}; choose another --port, or 0 for any") from error
        say(json.dumps({"base_url": url}) if as_json else f"Serving at {url}")
        while True:
            time.sleep(3600)


def _refuse_idle_options(faults: dict[str, Any], times: int | None) -> None:
    """A fault that is asked for and never comes would let a client's test pass."""
    given = {name for name, value in faults.items() if value not in (None, {})}
    if "headers" in given and "status" not in given:
        raise click.UsageError("--header goes with --status")
    if "error_type" in given and "error_after" not in given:
        raise click.UsageError("--error-type goes with --error-after")
    if "status" in given and given - {"status", "headers"}:
        raise click.UsageError("--status sends no stream, so it takes no other fault")
    if times is not None and not given:
        raise click.UsageError("--times goes with a fault, such as --status")


def _bundled() -> Catalog:
    catalog = Catalog()
    for case in load_cases():
        reply = Reply(case.stream, body=case.message)
        catalog.add(case.name, reply, takes_turns=case.name == _DEFAULT_CASE)
    return catalog


def _given(files: tuple[str, ...]) -> Catalog:
    catalog = Catalog()
    for file in files:
        path = Path(file)
        if file == "-" or not path.is_dir():
            catalog.add("stdin" if file == "-" else path.stem, _reply(file))
        elif recorded := recorded_folders(path):
            for name, folder in recorded.items():
                try:
                    pair = Pair.load(folder)
                except ValueError as error:
                    raise Failure(str(error)) from error
                catalog.add(name, Reply(pair.stream, body=pair.body), request=pair.request)
        elif streams := sorted(path.rglob("*.sse")):
            for stream in streams:
                name = stream.relative_to(path).with_suffix("").as_posix()
                try:
                    reply = Reply(stream)
                except StreamError:  # A set of test streams may hold empty or garbled ones.
                    reply = Reply(stream.read_bytes())
                catalog.add(name, reply)
        else:
            raise Failure(f"{file}: holds no .sse file")
    return catalog


def _reply(file: str) -> Reply:
    source = source_of(file)
    try:
        reply = Reply(
            replayable(source.read_bytes() if isinstance(source, Path) else source.read())
        )
        list(reply.steps(is_streamed=True))  # A body that cannot be streamed is refused now.
    except (StreamError, ValueError) as error:
        raise Failure(f"{file}: {error}") from error
    return reply


def _faulty(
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


def _show(request: Request, reply: Reply, name: str | None, as_json: bool) -> None:
    body, is_streamed = None, False
    with suppress(ValueError):
        body = Redactor(request.body, request.headers).request(request.body)
        is_streamed = request.is_streamed
    status = _status(reply, is_streamed and not request.counts_tokens)
    if as_json:
        headers = {k: v for k, v in request.headers.items() if k in _SHOWN_HEADERS}
        line = {"method": request.method, "path": request.path, "headers": headers, "body": body}
        say_json(line | {"reply": name, "status": status}, one_line=True)
        return
    asked = ""
    if body is not None:
        messages = body.get("messages")
        last = messages[-1] if isinstance(messages, list) and messages else None
        content = last.get("content") if isinstance(last, dict) else last
        asked = f" {body.get('model')!r:.60} {content!r:.60}{' streamed' * is_streamed}"
    answer = name if status == 200 and name else status or "no answer"
    say(f"{request.method} {request.path}{asked} -> {answer}")


def _status(reply: Reply, is_streamed: bool) -> int | None:
    """What the client gets: unstreamed, a fault of the stream is an error or no answer."""
    steps = takewhile(lambda step: step not in (Ending.HANG_UP, inf), reply.steps(is_streamed))
    return next((step.status for step in steps if isinstance(step, Head)), None)
