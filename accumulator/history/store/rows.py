"""Turns to rows and back. A row that is not as it was written is never passed over."""

from datetime import datetime, timezone
from typing import Any
from zlib import crc32

import msgspec

from accumulator.fold.errors import InvalidStream
from accumulator.fold.shapes import JSONObject
from accumulator.fold.values import encode_json, parse_json
from accumulator.history.errors import DamagedStore
from accumulator.history.turn import Turn


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def to_row(conversation: str, turn: Turn) -> JSONObject:
    notes = msgspec.to_builtins(msgspec.structs.replace(turn, message={}), str_keys=True)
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


def from_rows(rows: Any, first: int, last: int, owner: str) -> list[Turn]:
    """The turns from `first` to `last`. `owner` names their store and conversation."""
    turns = []
    due = first
    for number, created_at, checksum, notes, message in rows:
        if number != due:
            break
        try:
            if crc32(notes, crc32(message)) != checksum:
                raise ValueError("it does not match its checksum")
            if notes:
                fields = {"message": {}, "number": number, "created_at": created_at}
                turn = msgspec.convert(parse_json(notes) | fields, Turn, str_keys=True)
                turn.message.update(parse_json(message))
            else:
                turn = Turn(parse_json(message), "complete", number, created_at)
        except (TypeError, ValueError, InvalidStream) as error:
            cause = "it is not as it was written" if isinstance(error, TypeError) else error
            raise DamagedStore(f"{owner}: turn {number} is damaged: {cause}") from None
        turns.append(turn)
        due += 1
    if due <= last:
        raise DamagedStore(f"{owner}: turn {due} is missing")
    if due > last + 1:
        raise DamagedStore(f"{owner} is damaged: it has more than its {last} recorded turns")
    return turns
