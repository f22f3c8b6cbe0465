"""Turns to rows and back. A row that is not as it was written is never passed over."""

from collections.abc import Callable, Iterable
from datetime import datetime, timezone
from typing import Any
from zlib import crc32

import msgspec
from msgspec.structs import replace

from accumulator.fold.errors import InvalidStream
from accumulator.fold.shapes import JSONObject
from accumulator.fold.values import encode_json, parse_json, parse_plain_json
from accumulator.history.errors import DamagedStore
from accumulator.history.turn import Turn

Parser = Callable[[bytes], Any]


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def to_row(conversation: str, turn: Turn) -> JSONObject:
    notes = msgspec.to_builtins(replace(turn, message={}), str_keys=True)
    for column in "message", "number", "created_at":
        notes.pop(column, None)
    message, encoded_notes = encode_json(turn.message), encode_json(notes) if notes else b""
    return {
        "conversation": conversation,
        "number": turn.number,
        "created_at": turn.created_at,
        "checksum": crc32(encoded_notes, crc32(message)),
        "notes": encoded_notes,
        "message": message,
    }


def from_rows(
    rows: Iterable[Any], first: int, last: int, owner: str, parse: Parser = parse_plain_json
) -> list[Turn]:
    """The turns from `first` to `last`. `owner` names their store and conversation."""
    turns = []
    noted: dict[bytes, Turn] = {}  # Most replies have the same notes: the system and the tools.
    due = first
    for number, created_at, checksum, notes, text in rows:
        if number != due:
            break
        try:
            if (crc32(text) if notes == b"" else crc32(notes, crc32(text))) != checksum:
                raise ValueError("it does not match its checksum")
            try:
                message = parse(text)
            except ValueError:  # Half of a surrogate pair needs the slower parser.
                message = parse_json(text)
            if notes:
                like = noted.get(notes) or noted.setdefault(notes, _with_notes(notes))
                turn = replace(
                    like,
                    message=message,
                    number=number,
                    created_at=created_at,
                    invalid_inputs=like.invalid_inputs.copy(),
                )
            else:
                turn = Turn(message, "complete", number, created_at)
        except (TypeError, ValueError, RecursionError, InvalidStream) as error:
            cause = "it is not as it was written" if isinstance(error, TypeError) else error
            raise DamagedStore(f"{owner}: turn {number} is damaged: {cause}") from None
        turns.append(turn)
        due += 1
    if due <= last:
        raise DamagedStore(f"{owner}: turn {due} is missing")
    if due > last + 1:
        raise DamagedStore(f"{owner} is damaged: it has more than its {last} recorded turns")
    return turns


def _with_notes(notes: bytes) -> Turn:
    return msgspec.convert(parse_json(notes) | {"message": {}}, Turn, str_keys=True)
