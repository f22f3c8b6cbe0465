"""Turns to rows and back. A row that is not as it was written is never passed over."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import compress, count, repeat
from typing import Any
from zlib import crc32

import msgspec
from msgspec.structs import replace

from accumulator.fold.errors import InvalidStream
from accumulator.fold.shapes import JSONObject
from accumulator.fold.values import encode_json, parse_json, parse_plain_json
from accumulator.history.errors import DamagedStore
from accumulator.history.store.database import Row
from accumulator.history.turn import ANNOTATIONS, Status, Turn, notes_of

Parser = Callable[[bytes], Any]

_UNREADABLE = (TypeError, ValueError, RecursionError, InvalidStream)
_COMPLETE: Status = "complete"  # Unless its notes say otherwise.


def turn_row(branch: int, turn: Turn) -> Row:
    notes = {key: value for key, value in notes_of(turn).items() if key not in ANNOTATIONS}
    message, encoded_notes = encode_json(turn.message), encode_json(notes) if notes else b""
    checksum = crc32(encoded_notes, crc32(message))
    return branch, turn.number, turn.created_at, checksum, encoded_notes, message


def annotation_of(turn: Turn) -> JSONObject:
    return {key: value for key in ANNOTATIONS if (value := getattr(turn, key))}


def annotation_row(branch: int, number: int, annotation: JSONObject) -> Row:
    data = encode_json(annotation)
    return branch, number, crc32(data), data


def from_annotation_row(number: int, checksum: int, data: bytes, owner: str) -> JSONObject:
    try:
        if crc32(data) != checksum:
            raise ValueError("it does not match its checksum")
        annotation: JSONObject = parse_json(data)
    except _UNREADABLE as error:
        raise _damaged(f"{owner}: annotation {number}", error) from None
    return annotation


def annotated(turn: Turn, annotation: JSONObject) -> Turn:
    lists = {key: tuple(value) for key, value in annotation.items() if type(value) is list}
    return replace(turn, **annotation | lists)


def from_rows(
    rows: Sequence[Row], first: int, last: int, owner: str, parse: Parser = parse_plain_json
) -> list[Turn]:
    """The turns from `first` to `last`, of rows in order. `owner` names their conversation."""
    if rows and (rows[0][0], rows[-1][0], len(rows)) == (first, last, last - first + 1):
        with suppress(*_UNREADABLE):
            return _turns(rows, parse)
    # One by one, to name what is wrong. Half of a surrogate pair only needs the slower parser.
    turns: list[Turn] = []
    for due, row in enumerate(rows, first):
        if row[0] != due:
            break
        try:
            turns += _turns([row], parse_json)
        except _UNREADABLE as error:
            raise _damaged(f"{owner}: turn {due}", error) from None
    if (due := first + len(turns)) <= last:
        raise DamagedStore(f"{owner}: turn {due} is missing")
    if due > last + 1:
        raise DamagedStore(f"{owner} is damaged: it has more than its {last} recorded turns")
    return turns


def _turns(rows: Sequence[Row], parse: Parser) -> list[Turn]:
    """A column at a time, so that the loops run in C."""
    numbers, times, checksums, notes, texts = zip(*rows, strict=True)
    if tuple(map(crc32, notes, map(crc32, texts))) != checksums:
        raise ValueError("it does not match its checksum")
    turns = list(map(Turn, map(parse, texts), repeat(_COMPLETE), numbers, times))
    # Most replies have the same notes: the system and the tools.
    noted = {one: _with_notes(one) for one in set(notes) if one}
    for index in compress(count(), notes):
        like, turn = noted[notes[index]], turns[index]
        turns[index] = replace(
            like,
            message=turn.message,
            number=turn.number,
            created_at=turn.created_at,
            invalid_inputs=like.invalid_inputs.copy(),
        )
    return turns


def from_usage_column(data: bytes, owner: str) -> dict[str, JSONObject]:
    try:
        return msgspec.convert(parse_json(data), dict[str, dict[str, Any]])
    except _UNREADABLE as error:
        raise _damaged(f"{owner}: a sum of usage", error) from None


def _with_notes(notes: bytes) -> Turn:
    fields = {"status": _COMPLETE} | parse_json(notes) | {"message": {}}
    return msgspec.convert(fields, Turn, str_keys=True)


def _damaged(what: str, error: Exception) -> DamagedStore:
    cause = "it is not as it was written" if isinstance(error, TypeError) else error
    return DamagedStore(f"{what} is damaged: {cause}")
