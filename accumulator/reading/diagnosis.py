"""When the input held no message at all, say what it was instead."""

import re
from typing import Any

from accumulator.fold.errors import IncompleteStream, InvalidStream, StreamError
from accumulator.wire import Decoder

_SIGNS = {
    r"(?i)<!doctype html|<html|<head>|<body": "an HTML page, perhaps a proxy's error page",
    r"""chat\.completion|["']choices["']\s*:|["']response\.created""": (
        "a response of the OpenAI API, not of the Messages API"
    ),
    r"""["']type["']\s*:\s*["'](assistant|result)["']""": (
        "a Claude Code log without stream events; run it with --include-partial-messages"
    ),
    r"(?m)^\x1f\ufffd": "compressed with gzip; unpack it, or use curl --compressed",
    r"(?m)^event:.*data:.*event:": "a stream without line ends; pass its chunks, not its lines",
}
_HTTP_ERROR = re.compile(r"(?m)^HTTP/\S+ ([45]\d\d)")
# What a stream may begin with before its first event, and a first word that is cut short.
_IDLE = re.compile(r"(?m)^(?::|id:|retry:).*|^HTTP/.*\n?(?:[^\r\n].*\n?)*")
_FIRST_WORDS = ("event:", "data:", "id:", "retry:", "HTTP/")


def why_no_message(decoder: Decoder, first_event: Any) -> StreamError | None:
    """An error that names the cause, unless this was simply a stream that was cut early."""
    text = decoder.head.decode(errors="replace")
    if not text and first_event is not None:
        text = f"{first_event!r:.2000}"
    if not text.strip():
        return IncompleteStream("the input is empty")
    for sign, meaning in _SIGNS.items():
        if re.search(sign, text):
            return _not_a_stream(f"the input is {meaning}")
    if status := _HTTP_ERROR.search(text):
        return _not_a_stream(f"the input is an HTTP {status[1]} response with no stream in it")
    if isinstance(first_event, dict) and "type" not in first_event:
        return _not_a_stream("the input is JSON, but neither an event nor a message")
    if decoder.format or first_event is not None:
        return None
    rest = _IDLE.sub("", text).strip(" \t\r\n[{\0\ufeff\ufffd")
    if any(word.startswith(rest) for word in _FIRST_WORDS):
        return None
    if "\n" not in text and re.search(r"[/\\]|\.\w+$|^\S+$", rest):
        return _not_a_stream(f"{rest!r:.200} looks like a file's name; a file is passed as a Path")
    return _not_a_stream(f"the input holds no events; it begins {rest!r:.60}")


def _not_a_stream(detail: str) -> InvalidStream:
    return InvalidStream("not_a_stream", detail)
