"""Conversations as JSON lines, one turn a line, with nothing left out."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import msgspec

from accumulator.fold.errors import InvalidStream
from accumulator.fold.shapes import JSONObject
from accumulator.fold.values import encode_json, parse_json
from accumulator.history.errors import HistoryError, NewerFormat
from accumulator.history.turn import FORMAT, Turn, as_turn, checked_name

if TYPE_CHECKING:
    from accumulator.history.history import History


def export_lines(history: "History", *conversations: str) -> Iterator[str]:
    """Each turn of these conversations, or of all, as a line of JSON without its line end."""
    for name in conversations or [summary.name for summary in history.conversations()]:
        for turn in history.turns(name):
            yield encode_json({"format": FORMAT, "conversation": name} | as_object(turn)).decode()


def import_lines(history: "History", lines: Iterable[str | bytes]) -> dict[str, int]:
    """Store exported lines, and say how many turns each conversation gained.

    Turns that the store already has are not stored again. Nothing is stored if a line is
    faulty, or if the store has other turns in their place.
    """
    return merge(history, parse_lines(lines))


def as_object(turn: Turn) -> JSONObject:
    fields: JSONObject = msgspec.to_builtins(turn, str_keys=True)
    message = fields.pop("message")
    return {"number": turn.number, "status": turn.status} | fields | {"message": message}


def parse_lines(lines: Iterable[str | bytes]) -> dict[str, list[Turn]]:
    conversations: dict[str, list[Turn]] = {}
    for line_number, line in enumerate(lines, 1):
        try:
            if line.strip():
                name, turn = _parsed(parse_json(line))
                turns = conversations.setdefault(name, [])
                if turn.number != len(turns) + 1:
                    raise ValueError(f"turn {len(turns) + 1} of {name!r} is due, not {turn.number}")
                turns.append(turn)
        except (ValueError, InvalidStream) as error:
            raise ValueError(f"line {line_number}: {error}") from None
    return conversations


def merge(history: "History", conversations: dict[str, list[Turn]]) -> dict[str, int]:
    lengths = {}
    for name, turns in conversations.items():
        stored = history.turns(name)
        lengths[name] = len(stored)
        for ours, theirs in zip(stored, turns, strict=False):
            if (ours.message, ours.status) != (theirs.message, theirs.status):
                raise HistoryError(f"the store has a different turn {ours.number} in {name!r}")
    return {
        name: len(history.extend(name, turns[lengths[name] :], expect=lengths[name]))
        for name, turns in conversations.items()
    }


def _parsed(fields: Any) -> tuple[str, Turn]:
    if not (isinstance(fields, dict) and isinstance(fields.get("conversation"), str)):
        raise ValueError("an exported turn must be an object that names its conversation")
    if type(version := fields.pop("format", None)) is not int:
        raise ValueError("an exported turn must say which format it has")
    if version > FORMAT:
        raise NewerFormat.of("the export", version, FORMAT)
    return checked_name(fields.pop("conversation")), as_turn(
        msgspec.convert(fields, Turn, str_keys=True)
    )
