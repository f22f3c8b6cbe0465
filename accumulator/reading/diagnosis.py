"""The fold knows only that a stream went wrong. From what else is known, say why."""

import re
from typing import Any

from accumulator.fold.errors import IncompleteStream, InvalidStream, StreamError
from accumulator.fold.grammar import kind_of
from accumulator.sources import End
from accumulator.wire import Decoder

_SIGNS = {
    r"(?im)^\s*<(!doctype html|html|head|body)": "an HTML page, perhaps a proxy's error page",
    r"""chat\.completion|["']choices["']\s*:|["']response\.created""": (
        "a response of the OpenAI API, not of the Messages API"
    ),
    r"""["']type["']\s*:\s*["'](assistant|result)["']""": (
        "a Claude Code log without stream events; run it with --include-partial-messages"
    ),
    r"(?m)^\x1f\ufffd": "compressed with gzip; unpack it, or use curl --compressed",
}
_LINES_RUN_TOGETHER = re.compile(rb'event:.*data:.*event:|data:.*\}data:|\{".*\}\{"type"')
_MESSAGE = re.compile(r'"type"\s*:\s*"message(?:_start)?"')
_HTTP_ERROR = re.compile(r"(?m)^HTTP/\S+ ([45]\d\d)")
# What a stream may begin with before its first event, and a first word that is cut short.
_IDLE = re.compile(r"(?m)^(?::|id:|retry:).*|^HTTP/.*\n?(?:[^\r\n].*\n?)*")
_FIRST_WORDS = ("event: message_start", "data:", "id:", "retry:", "HTTP/")
_FILE_NAME = re.compile(r"\S+|.*\.\w{1,5}")


class Clues:
    """What a reader has seen beside the events."""

    is_text = False
    last_value: Any = None  # Of a source that is not server-sent events, as it came.
    end: End | None = None
    http_status: int | None = None

    @property
    def is_unstreamed(self) -> bool:
        return bool(kind_of(self.last_value) == "message")


def with_cause(error: StreamError, decoder: Decoder, clues: Clues, *, is_log: bool) -> StreamError:
    """This error, or one that names its cause better."""
    if error.code == "second_message" and not is_log:
        error.add_detail("a log of several messages is read by accumulate_all, or `fold --all`")
    elif isinstance(error, IncompleteStream) and clues.end and clues.end.cause:
        error.add_detail(f"the connection was lost: {clues.end.cause!r:.200}")
    elif error.partial is None and error.code in ("incomplete", "not_json"):
        lines = decoder.head.splitlines()[: decoder.line]  # What follows may not have come yet.
        if decoder.format != "array" and any(map(_LINES_RUN_TOGETHER.match, lines)):
            return _not_a_stream("a stream without line ends; pass its chunks, not its lines")
        if error.code == "incomplete":
            return _why_no_message(decoder, clues) or error
    return error


def _why_no_message(decoder: Decoder, clues: Clues) -> StreamError | None:
    """What the input was instead, unless it was simply a stream that was cut early."""
    text = decoder.head.decode(errors="replace")
    if clues.last_value is not None:
        text = f"{clues.last_value!r:.2000}"
    elif _MESSAGE.search(text):
        wrapped = "events with other text on their lines; save the response's own bytes"
        return None if decoder.format else _not_a_stream(wrapped)
    rest = _IDLE.sub("", text).strip()
    header = _HTTP_ERROR.search(text)
    status = int(header[1]) if header else clues.http_status
    for sign, meaning in _SIGNS.items():
        if re.search(sign, text):
            return _not_a_stream(f"{meaning} (HTTP {status})" if status else meaning)
    if status and status >= 400:
        return _not_a_stream(f"an HTTP {status} response with no stream in it: {rest!r:.200}")
    if not text.strip():
        return IncompleteStream("the input is empty")
    if isinstance(clues.last_value, dict) and "type" not in clues.last_value:
        return _not_a_stream(f"JSON, but neither an event nor a message: {rest!r:.200}")
    if decoder.format or clues.last_value is not None:
        return None
    if any(word.startswith(rest.lstrip(" \t\r\n[{\ufeff\ufffd")) for word in _FIRST_WORDS):
        return None
    if clues.is_text and _FILE_NAME.fullmatch(text):
        return _not_a_stream(f"{text!r:.200}, which looks like a file's name; pass it as a Path")
    return _not_a_stream(f"no stream of events; it begins {rest!r:.80}")


def _not_a_stream(what: str) -> InvalidStream:
    return InvalidStream("not_a_stream", f"the input is {what}")
