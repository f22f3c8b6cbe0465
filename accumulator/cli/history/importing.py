"""Tell what kind of file `history import` was given, and read all of it before storing any."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from accumulator.cli.common import Failure, read_bytes, stream_failure
from accumulator.fold.errors import StreamError
from accumulator.fold.values import encode_json
from accumulator.history.recording import interrupted_turn
from accumulator.history.transfer import Exported, parse_lines
from accumulator.history.turn import TURN_DEPTH, Turn, as_turn, as_turns, checked_name
from accumulator.reading.log_reader import LogReader
from accumulator.wire.document import parse_document, to_text

_LINE_END = re.compile(r"\r\n|\r|\n")  # `splitlines` would also split at U+2028 inside a string.
# A file that does not parse is known by its first lines, so that the error is about its own kind.
_EXPORT = re.compile(r'^\s*\{\s*"(format|conversation)"\s*:', re.MULTILINE)
_MESSAGES = re.compile(r'^\s*\[\s*\{\s*"(role|content)"\s*:|[^\\]"messages"\s*:', re.MULTILINE)
_HEAD = 2000


class Import(NamedTuple):
    kind: Literal["export", "messages", "stream"]
    conversations: dict[str, Exported]
    fault: StreamError | None = None


def read_import(file: str, into: str | None) -> Import:
    data = read_bytes(file)
    try:
        found = _read(data)
    except ValueError as error:
        raise Failure(f"{file}: {error}") from error
    if not any(one.turns or one.updated_at for one in found.conversations.values()):
        raise stream_failure(found.fault) if found.fault else Failure(f"{file}: it holds no turns")
    if into is None and found.kind == "export":
        return found
    if into is None and file == "-":
        raise Failure("say which conversation this goes to, with --into")
    if len(found.conversations) > 1:
        raise Failure(f"{file}: it holds several conversations, so --into cannot name them")
    [conversation] = found.conversations.values()
    name = checked_name(Path(file).stem if into is None else into)
    return found._replace(conversations={name: conversation})


def _read(data: bytes) -> Import:
    try:
        value = parse_document(data, TURN_DEPTH)
    except ValueError as error:
        return _read_lines(data, error)
    values = value if isinstance(value, list) else [value]
    if _has(value, "messages"):
        if not isinstance(values := value["messages"], list):
            raise ValueError("'messages' must be an array")
    elif values and _has(values[0], "conversation"):
        return Import("export", parse_lines(map(encode_json, values)))
    elif _has(value, "stop_reason") or (values and not _has(values[0], "role")):
        return _stream(data)  # A whole body gives itself.
    return Import("messages", {"": Exported(as_turns(values))})


def _read_lines(data: bytes, why_no_document: ValueError) -> Import:
    text = to_text(data, "replace")  # Only to tell the kinds apart: Bedrock's is binary.
    first, head = _first_line(text), text.lstrip()[:_HEAD]
    if _has(first, "conversation") or _EXPORT.search(head):
        return Import("export", parse_lines(_LINE_END.split(to_text(data))))
    if _has(first, "role"):
        return Import("messages", {"": Exported(_turn_lines(to_text(data)))})
    if not head or (_MESSAGES.search(head) and "message_start" not in head and first is None):
        raise why_no_document
    return _stream(data)


def _stream(data: bytes) -> Import:
    turns, fault = [], None
    for outcome in LogReader().outcomes(data):
        if not outcome.fault:
            turns.append(
                Turn(dict(outcome.message), "complete", invalid_inputs=outcome.invalid_inputs)
            )
        elif outcome.message is not None:
            turns.append(interrupted_turn(outcome.fault))
        fault = fault or outcome.fault
    return Import("stream", {"": Exported(turns)}, fault)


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
        return parse_document(_LINE_END.split(text.lstrip(), maxsplit=1)[0].encode(), TURN_DEPTH)
    return None


def _has(value: Any, key: str) -> bool:
    return isinstance(value, dict) and key in value
