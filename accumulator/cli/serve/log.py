"""A line for each request, with no key in it."""

from contextlib import suppress
from itertools import takewhile
from math import inf

from accumulator.cli.common import say, say_json
from accumulator.equivalence.redaction import Redactor
from accumulator.serve import Reply, Request
from accumulator.serve.reply import Ending, Head

_SHOWN_HEADERS = ("anthropic-version", "anthropic-beta", "user-agent")  # None holds a key.


def log_request(request: Request, reply: Reply, name: str | None, as_json: bool) -> None:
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
