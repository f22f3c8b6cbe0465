"""Conversations as JSON lines, one turn a line, with nothing left out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any

import msgspec

from accumulator.fold.errors import InvalidStream
from accumulator.fold.shapes import JSONObject
from accumulator.fold.values import encode_json, parse_json
from accumulator.history.errors import NewerFormat
from accumulator.history.sending.replay import with_prefixes
from accumulator.history.turn import FORMAT, Turn, as_object, as_turn, checked_name
from accumulator.wire.document import to_text

if TYPE_CHECKING:
    from accumulator.history.history import History


@dataclass
class Exported:
    """One conversation of an export."""

    turns: list[Turn] = field(default_factory=list)
    metadata: JSONObject = field(default_factory=dict)
    updated_at: str | None = None  # A fork's is later than its last turn's time.


def export_lines(history: "History", *conversations: str) -> Iterator[str]:
    """Each turn of these conversations, or of all, as a line of JSON without its line end."""
    _check_blocking(history, "export_lines")
    names = conversations or [summary.name for summary in history.conversations()]
    return (line for name in names for line in _lines(name, history._export(name)))


def import_lines(history: "History", lines: Iterable[str | bytes]) -> dict[str, int]:
    """Store exported lines, and say how many turns each conversation gained.

    Turns that the store already has are not stored again. Nothing is stored if a line is
    faulty, or if the store has other turns in their place.
    """
    _check_blocking(history, "import_lines")
    if isinstance(lines, str | bytes | PathLike):
        raise TypeError(f"import_lines needs lines, as of an open file, not {type(lines).__name__}")
    return history._merge(parse_lines(lines))


def parse_lines(lines: Iterable[str | bytes]) -> dict[str, Exported]:
    conversations: dict[str, Exported] = {}
    for line_number, line in enumerate(lines, 1):
        try:
            text = line.removeprefix("\ufeff") if isinstance(line, str) else to_text(line)
            if text.strip():
                _take_line(parse_json(text), conversations)
        except (ValueError, InvalidStream) as error:
            raise ValueError(f"line {line_number}: {error}") from None
    return conversations


def _check_blocking(history: object, function: str) -> None:
    if not hasattr(history, "_merge"):
        raise TypeError(
            f"{function} needs a History, not {type(history).__name__}; with asyncio, open a"
            " History at the same location and use it in `asyncio.to_thread`"
        )


def _lines(name: str, conversation: Exported) -> Iterator[str]:
    """What belongs to the whole conversation is on its first line."""
    turns, updated_at = with_prefixes(conversation.turns), conversation.updated_at
    if turns and turns[-1].created_at >= (updated_at or ""):  # Then it goes without saying.
        updated_at = None
    about = {"metadata": conversation.metadata, "updated_at": updated_at}
    about = {key: value for key, value in about.items() if value}
    for fields in map(as_object, turns) if turns or not about else [{}]:
        yield encode_json({"format": FORMAT, "conversation": name} | about | fields).decode()
        about = {}


def _take_line(fields: Any, conversations: dict[str, Exported]) -> None:
    if not (isinstance(fields, dict) and isinstance(fields.get("conversation"), str)):
        raise ValueError("an exported turn must be an object that names its conversation")
    if type(version := fields.pop("format", None)) is not int:
        raise ValueError("an exported turn must say which format it has")
    if version > FORMAT:
        raise NewerFormat.of("the export", version, FORMAT)
    name = checked_name(fields.pop("conversation"))
    conversation = conversations.setdefault(name, Exported())
    if "metadata" in fields:
        conversation.metadata = msgspec.convert(fields.pop("metadata"), dict[str, Any])
    if "updated_at" in fields:
        conversation.updated_at = msgspec.convert(fields.pop("updated_at"), str)
        if not fields:  # A fork at 0 has no turn.
            return
    turn = as_turn(msgspec.convert(fields, Turn, str_keys=True))
    if turn.number != (due := len(conversation.turns) + 1):
        raise ValueError(f"turn {due} of {name!r} is due, not {turn.number}")
    conversation.turns.append(turn)
