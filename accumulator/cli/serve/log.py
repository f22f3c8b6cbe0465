"""A line for each request, with no key in it."""

from itertools import takewhile
from math import inf
from typing import Any

from accumulator.cli.common import say, say_json
from accumulator.reading.redaction import Redactor
from accumulator.serve import Reply, Request
from accumulator.serve.reply import Closing, Head, Pause

_SHOWN_HEADERS = ("anthropic-version", "anthropic-beta", "user-agent")  # None holds a key.
_SHOWN_CHARACTERS = 60


def log_request(request: Request, reply: Reply, name: str | None, as_json: bool) -> None:
    redactor = Redactor(request.json or {}, request.headers)
    status = _status(reply, request.is_streamed and not request.counts_tokens)
    if as_json:
        line = request_fields(request, redactor) | {"reply": name, "status": status}
        say_json(line, one_line=True)
    else:
        answer = name if status == 200 and name else status or "no answer"
        say(f"{request_line(request, redactor)} -> {answer}")


def request_fields(request: Request, redactor: Redactor) -> dict[str, Any]:
    body = request.json and redactor.request(request.json)
    headers = {name: value for name, value in request.headers.items() if name in _SHOWN_HEADERS}
    path = redactor.value(request.path)
    return {"method": request.method, "path": path, "headers": headers, "body": body}


def request_line(request: Request, redactor: Redactor) -> str:
    line = f"{request.method} {redactor.value(request.path)}"
    if request.json is not None:
        messages = request.body.get("messages")
        last = messages[-1] if isinstance(messages, list) and messages else None
        content = last.get("content") if isinstance(last, dict) else last
        model, content = redactor.value([request.body.get("model"), content])
        line += f" {_shown(model)} {_shown(content)}{' streamed' * request.is_streamed}"
    return line


def _shown(value: Any) -> str:
    text = repr(value)
    return text[:_SHOWN_CHARACTERS] + "…" * (len(text) > _SHOWN_CHARACTERS)


def _status(reply: Reply, is_streamed: bool) -> int | None:
    """What the client gets: unstreamed, a disruption is an error or no answer."""
    actions = takewhile(
        lambda one: one not in (Closing.HANG_UP, Pause(inf)), reply.actions(is_streamed)
    )
    return next((action.status for action in actions if isinstance(action, Head)), None)
