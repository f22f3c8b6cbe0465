"""Tell what kind of file `history import` was given, and read all of it before storing any."""

import json
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from accumulator.cli.common import Failure, stream_failure
from accumulator.fold.errors import StreamError
from accumulator.history.recording import interrupted_turn
from accumulator.history.transfer import parse_lines
from accumulator.history.turn import TURN_DEPTH, Turn, as_turn, as_turns, checked_name
from accumulator.reading.log_reader import LogReader
from accumulator.wire.document import parse_document
from accumulator.wire.sources import pieces

_LINE_END = re.compile(r"\r\n|\r|\n")  # `splitlines` would also split at U+2028 inside a string.
_EXPORT = re.compile(r'\s*\{\s*"(format|conversation)"\s*:')
_MESSAGES = re.compile(
    r'\s*(\[\s*\{\s*"(role|content)"|\{.{0,2000}?[^\\]"messages")\s*:', re.DOTALL
)


class Import(NamedTuple):
    kind: Literal["export", "messages", "stream"]
    conversations: dict[str, list[Turn]]
    fault: StreamError | None = None


def read_import(file: str, into: str | None) -> Import:
    data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    try:
        found = _read(data)
    except ValueError as error:
        raise Failure(f"{file}: {error}") from error
    if not any(found.conversations.values()):
        raise stream_failure(found.fault) if found.fault else Failure(f"{file}: it holds no turns")
    if into is None and found.kind == "export":
        return found
    if into is None and file == "-":
        raise Failure("say which conversation this goes to, with --into")
    if len(found.conversations) > 1:
        raise Failure(f"{file}: it holds several conversations, so --into cannot name them")
    [turns] = found.conversations.values()
    name = checked_name(Path(file).stem if into is None else into)
    return found._replace(conversations={name: turns})


def _read(data: bytes) -> Import:
    encoding = json.detect_encoding(data)
    text = data.decode(encoding, "replace")  # Only to tell the kinds apart: Bedrock's is binary.
    if _EXPORT.match(text) or _has(_first_line(text), "conversation"):
        return Import("export", parse_lines(_LINE_END.split(data.decode(encoding))))
    try:
        value = parse_document(data, TURN_DEPTH)
    except ValueError:
        if _is_turn(_first_line(text)):
            return Import("messages", {"": _turn_lines(data.decode(encoding))})
        if _MESSAGES.match(text) or not text.strip():
            raise
        return _stream(data)
    if _has(value, "messages"):
        if not isinstance(value := value["messages"], list):
            raise ValueError("'messages' must be an array")
    elif _is_turn(value):
        value = [value]
    elif not isinstance(value, list) or (value and not _has(value[0], "role")):
        return _stream(data)
    return Import("messages", {"": as_turns(value)})


def _stream(data: bytes) -> Import:
    reader, turns = LogReader(), []
    try:
        for piece in pieces(data):
            for body in reader.messages(piece):
                turns.append(
                    replace(as_turn(body), invalid_inputs=reader.accumulator.invalid_inputs)
                )
    except StreamError as error:
        # After a whole message, a fault's `partial` may be that same message again.
        if error.partial is not None and not (turns and turns[-1].message == error.partial):
            turns.append(interrupted_turn(error))
        return Import("stream", {"": turns}, error)
    return Import("stream", {"": turns})


def _turn_lines(text: str) -> list[Turn]:
    turns = []
    for number, line in enumerate(_LINE_END.split(text), 1):
        try:
            if line.strip():
                turns.append(as_turn(parse_document(line.encode(), TURN_DEPTH)))
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
    return turns


def _first_line(text: str) -> Any:
    with suppress(ValueError):
        return parse_document(_LINE_END.split(text.lstrip(), 1)[0].encode(), TURN_DEPTH)
    return None


def _is_turn(value: Any) -> bool:
    """A whole body is read as a stream, which gives itself."""
    return _has(value, "role") and "stop_reason" not in value


def _has(value: Any, key: str) -> bool:
    return isinstance(value, dict) and key in value
