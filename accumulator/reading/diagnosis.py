"""The fold knows only that a stream went wrong. From what else is known, say why."""

import json
import re
from typing import Any

from accumulator.fold.errors import IncompleteStream, StreamError
from accumulator.reading.intake import USE_ALL, Clues
from accumulator.wire import Decoder
from accumulator.wire.others import not_a_stream, other_format

_LINES_RUN_TOGETHER = rb'event:.*data:.*event:|data:.*\}data:|\{".*\}\{"type"'
_MESSAGE = r'"type"\s*:\s*"message(?:_start)?"'
_HTTP_ERROR = r"(?m)^HTTP/\S+ ([45]\d\d)"
# What a stream may begin with before its first event, and a first word that is cut short.
_IDLE = r"(?m)^(?::|id:|retry:).*|^HTTP/.*\n?(?:[^\r\n].*\n?)*"
_FIRST_WORDS = ("event: message_start", "data:", "id:", "retry:", "HTTP/")
_FILE_NAME = r"\S+|.*\.\w{1,5}"
# Text that is no stream may hold a request, so it is quoted only up to where a key may stand.
_FROM_A_KEY_ON = r"(?is)(key|token|secret|password|cookie|authorization)\W{0,3}[:=].*|(sk-|://).*"
_MOST_UNKNOWN_EVENTS = 3  # More of them, and no message, show another protocol.


def with_cause(error: StreamError, decoder: Decoder, clues: Clues, *, is_log: bool) -> StreamError:
    """This error, or one that names its cause better."""
    if error.code == "second_message" and not is_log:
        error.add_detail(USE_ALL)
    elif isinstance(error, IncompleteStream) and clues.end and clues.end.cause:
        error.add_detail(f"the connection was lost: {clues.end.cause!r:.200}")
    elif error.partial is None and error.code in ("incomplete", "not_json", "bad_frame"):
        return _what_it_was(error, decoder, clues) or error
    return error


def _what_it_was(error: StreamError, decoder: Decoder, clues: Clues) -> StreamError | None:
    """What the input was instead, unless it was simply a stream that was cut or broken early."""
    if clues.has_conversation is not None:
        is_whole = clues.has_conversation and error.code == "incomplete"
        is_whole = is_whole and not decoder.ended_inside_event
        return not_a_stream("a log of Claude Code with no reply of a model") if is_whole else None
    lines = decoder.head.splitlines()[: decoder.line]  # What follows may not have come yet.
    if decoder.format != "array" and any(re.match(_LINES_RUN_TOGETHER, line) for line in lines):
        return not_a_stream("a stream without line ends; pass its chunks, not its lines")
    if error.code != "incomplete":
        other = other_format(b"\n".join(lines).decode(errors="replace"))
        return not_a_stream(other) if other else None
    text = decoder.head.decode(errors="replace")
    if clues.last_value is not None and decoder.format in (None, "bedrock"):
        text += json.dumps(clues.last_value, default=str)[:2000]
    if decoder.ended_inside_event and re.search(_MESSAGE, text):
        return None
    if not text.strip() and (clues.http_status or 0) < 400:
        return IncompleteStream("the input is empty")
    header = re.search(_HTTP_ERROR, text)
    status = int(header[1]) if header else clues.http_status
    if isinstance(value := clues.last_value, dict) and "message_start" in str(value):
        return not_a_stream(_other_json(value))
    if other := other_format(text):
        return not_a_stream(f"{other} (HTTP {status})" if status else other)
    if status and status >= 400:
        return not_a_stream(
            f"an HTTP {status} response with no stream in it: {_excerpt(text, 200)}"
        )
    if isinstance(value, dict):
        is_many = clues.other_values > _MOST_UNKNOWN_EVENTS and not status
        is_no_event = value.get("type", "message") == "message"
        other = _other_json(value) if is_many or is_no_event else None
    elif not decoder.format and value is None:
        other = _other_text(text, clues)
    return not_a_stream(other) if other else None


def _other_json(value: dict[str, Any]) -> str:
    return f"JSON, but neither an event nor a message; its keys are {list(value)!r:.200}"


def _other_text(text: str, clues: Clues) -> str | None:
    if re.search(_MESSAGE, text):
        return "events with other text on their lines; save the response's own bytes"
    rest = re.sub(_IDLE, "", text).strip().lstrip(" \t\r\n[{\ufeff\ufffd")
    if any(word.startswith(rest) for word in _FIRST_WORDS):
        return None
    if clues.is_text and re.fullmatch(_FILE_NAME, text):
        return f"{_excerpt(text, 200)}, which looks like a file's name; pass it as a Path"
    return f"no stream of events; it begins {_excerpt(text, 80)}"


def _excerpt(text: str, length: int) -> str:
    return repr(re.sub(_FROM_A_KEY_ON, r"\1\2…", re.sub(_IDLE, "", text).strip()[:length]))
