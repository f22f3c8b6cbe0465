"""Turns to rows and back. A row that is not as it was written is never passed over."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress, repeat
from operator import itemgetter
from typing import Any
from zlib import crc32

import msgspec
from msgspec.structs import force_setattr

from accumulator.fold.errors import InvalidStream
from accumulator.fold.shapes import JSONObject
from accumulator.fold.values import encode_json, parse_json, parse_plain_json
from accumulator.history.errors import DamagedStore
from accumulator.history.store.database import Row
from accumulator.history.turn import ANNOTATIONS, Status, Turn, notes_of

Parser = Callable[[Sequence[bytes]], Iterable[Any]]
# Turns, and the JSON of their messages. That is left out if any holds half of a surrogate pair.
Read = tuple[list[Turn], Sequence[bytes]]

parse_whole: Parser = partial(map, parse_plain_json)

_UNREADABLE = (TypeError, ValueError, RecursionError, InvalidStream)
_COMPLETE: Status = "complete"  # Unless its notes say otherwise.


class _Begun(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    begun: tuple[str, ...]


_parse_begun = msgspec.json.Decoder(_Begun).decode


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


def annotate(turns: list[Turn], first: int, rows: Sequence[Row], owner: str) -> None:
    """In place, which is quicker than `replace`. So only for turns that are still being read."""
    for number, checksum, data in rows:
        turn = turns[number - first]
        try:  # An agent has one for each reply, and nearly all hold only its begun calls.
            if crc32(data) == checksum:
                force_setattr(turn, "begun", _parse_begun(data).begun)
                continue
        except _UNREADABLE:
            pass
        for key, value in from_annotation_row(number, checksum, data, owner).items():
            force_setattr(turn, key, tuple(value) if type(value) is list else value)


def from_rows(
    rows: Sequence[Row], first: int, last: int, owner: str, parse: Parser = parse_whole
) -> Read:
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
            turns += _turns([row], partial(map, parse_json))[0]
        except _UNREADABLE as error:
            raise _damaged(f"{owner}: turn {due}", error) from None
    if (due := first + len(turns)) <= last:
        raise DamagedStore(f"{owner}: turn {due} is missing")
    if due > last + 1:
        raise DamagedStore(f"{owner} is damaged: it has more than its {last} recorded turns")
    return turns, ()


def _turns(rows: Sequence[Row], parse: Parser) -> Read:
    """A column at a time, so that the loops run in C."""
    numbers, times, checksums, notes, texts = (list(map(itemgetter(at), rows)) for at in range(5))
    if list(map(crc32, notes, map(crc32, texts))) != checksums:
        raise ValueError("it does not match its checksum")
    turns = list(map(Turn, parse(texts), repeat(_COMPLETE), numbers, times))
    # Most replies have the same notes: the system and the tools.
    noted = {one: _noted(one) for one in set(notes) if one}
    for turn, one in compress(zip(turns, notes, strict=True), notes):
        for key, value in noted[one]:
            force_setattr(turn, key, value.copy() if type(value) is dict else value)
    return turns, texts


def from_usage_column(data: bytes, owner: str) -> dict[str, JSONObject]:
    try:
        return msgspec.convert(parse_json(data), dict[str, dict[str, Any]])
    except _UNREADABLE as error:
        raise _damaged(f"{owner}: a sum of usage", error) from None


def _noted(notes: bytes) -> list[tuple[str, Any]]:
    """The fields of a turn that these notes set."""
    fields = parse_json(notes)
    like = msgspec.convert(fields | {"message": {}}, Turn, str_keys=True)
    return [(key, getattr(like, key)) for key in fields]


def _damaged(what: str, error: Exception) -> DamagedStore:
    cause = "it is not as it was written" if isinstance(error, TypeError) else error
    return DamagedStore(f"{what} is damaged: {cause}")
