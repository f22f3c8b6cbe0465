"""The blocks of a message while they are being filled in."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from typing import Any

from accumulator.fold.effects import Added, Effect, Set, Withdrawn
from accumulator.fold.grammar import CALL_TYPES, PIECE_FIELDS
from accumulator.fold.shapes import JSONObject
from accumulator.fold.values import continuation, whole_characters

# The deltas that may take the shortcut, by the kind of their block.
_MAIN_DELTAS = {
    "text": "text_delta",
    "thinking": "thinking_delta",
    **dict.fromkeys(CALL_TYPES, "input_json_delta"),
}


class Content:
    """The blocks in the order of their starts, less those that were withdrawn."""

    def __init__(self) -> None:
        self.started: list[Block] = []
        self.withdrawn: list[int] = []  # Their places in `started`, sorted.

    def __iter__(self) -> Iterator["Block"]:
        return (block for block in self.started if not block.is_withdrawn)

    @property
    def last(self) -> "Block | None":
        """The block that started last, unless it was withdrawn."""
        return self.started[-1] if self.started and not self.started[-1].is_withdrawn else None

    def add(self, fields: JSONObject) -> "Block":
        if self.started:
            self.started[-1].is_last = False
        self.started.append(Block(fields, len(self.started), self.withdrawn))
        return self.started[-1]

    def withdraw(self, block: "Block") -> Withdrawn:
        position = block.position
        insort(self.withdrawn, block.number)
        block.settle()
        block.is_withdrawn = True
        return Withdrawn(position)


class Block:
    """A block's fields, with the working state that must never show in a body."""

    is_open = is_last = True
    is_withdrawn = False
    raw = ""  # A call's text, once it takes no more deltas.
    invalid_input: str | None = None  # The raw text, where it is no JSON object.

    def __init__(self, fields: JSONObject, number: int, withdrawn: list[int]) -> None:
        self.fields = fields
        self.type: str = fields["type"]
        self.number = number
        self.is_call = self.type in CALL_TYPES
        self.delta_kinds: set[str] = set()  # Those that have come, other than by the shortcut.
        # Strings grow as lists: `+=` would copy all the text so far on every delta.
        self.pieces: dict[str, list[str]] = {}
        self.shortcuts: dict[str, tuple[str, list[str]]] = {}  # By kind of delta: field and pieces.
        self._starts_with_input = bool(fields.get("input"))
        self._withdrawn = withdrawn
        if (kind := _MAIN_DELTAS.get(self.type)) and (self.is_call or fields.get(self.type) == ""):
            self._begin(PIECE_FIELDS[kind], "")

    @property
    def position(self) -> int:
        """Worked out when it is asked for, so that a withdrawal renumbers nothing."""
        withdrawn = self._withdrawn
        return self.number - bisect_left(withdrawn, self.number) if withdrawn else self.number

    # While it is open.

    def append(self, field: str, piece: str, replayed: bool) -> Iterator[Effect]:
        if field not in self.pieces:
            if not isinstance(held := self.fields.get(field), str):
                yield from self.assign(field, held := "")
            self._begin(field, held)
        if piece:
            new = continuation(self.pieces[field][-1], piece)
            self.pieces[field].append(piece)
            if new and not self._hides(field):
                yield Added(self.position, field, new, replayed)

    def assign(self, field: str, value: Any) -> Iterator[Effect]:
        self.fields[field] = value
        if self.pieces.pop(field, None):
            self.shortcuts.clear()
        if self.is_call and field == "partial_json":  # The input begins anew.
            self._begin(field, "")
            yield Set(("content", self.position), self.so_far())
        elif not self._hides(field):
            yield Set(("content", self.position, field), _showable(value))

    def cite(self, citation: JSONObject, replayed: bool) -> Iterator[Effect]:
        if not isinstance(self.fields.get("citations"), list):
            yield from self.assign("citations", [])
        self.fields["citations"].append(citation)
        yield Added(self.position, "citations", citation, replayed)

    def become_call(self) -> Iterator[Effect]:
        """A block of an unknown kind is a call if it gets pieces of input."""
        if not self.is_call:
            self.is_call = True
            if "partial_json" in self.pieces:  # An unknown delta began it, as an ordinary field.
                del self.fields["partial_json"]
            self.pieces.setdefault("partial_json", [""])
            yield Set(("content", self.position), self.so_far())

    def _begin(self, field: str, held: str) -> None:
        self.pieces[field] = [held]
        if (kind := _MAIN_DELTAS.get(self.type)) and PIECE_FIELDS[kind] == field:
            self.shortcuts[kind] = field, self.pieces[field]

    @property
    def has_deltas(self) -> bool:
        return bool(self.delta_kinds) or any(map(any, self.pieces.values()))

    def text(self, field: str) -> str:
        """All the pieces of a field so far."""
        pieces = self.pieces[field]
        if len(pieces) > 1:
            pieces[:] = ["".join(pieces)]  # So that they are joined only once.
        return pieces[0]

    def so_far(self) -> JSONObject:
        """The block as a snapshot shows it."""
        if not self.is_open:
            return self.fields
        fields, raw = self._filled_in()
        for field, value in fields.items():
            if type(value) is str and not value.isascii():
                fields[field] = _showable(value)
        return fields | {"input": {"INVALID_JSON": _showable(raw)}} if self.is_call else fields

    def _filled_in(self) -> tuple[JSONObject, str]:
        """The fields with their pieces joined, and apart from them a call's text."""
        texts = {field: self.text(field) for field in self.pieces}
        raw = texts.pop("partial_json") if self.is_call else ""
        return self.fields | texts, raw

    def _hides(self, field: str) -> bool:
        return self.is_call and field == "input"

    # How it ends.

    def settle(self) -> list[Effect]:
        """Take no more deltas. A half character that was held back now stays as it is."""
        self.fields, raw = self._filled_in()
        self.raw = raw and "".join(whole_characters(raw))
        self.pieces.clear()
        self.shortcuts.clear()
        self.is_open = False
        halves: list[Effect] = []
        for field, value in self.fields.items():
            if isinstance(value, str) and not value.isascii():
                whole, half = whole_characters(value)
                self.fields[field] = whole + half
                if half and not self._hides(field):
                    halves.append(Added(self.position, field, half))
        return halves

    @property
    def may_be_cut(self) -> bool:
        """A call with no arguments looks like one that was cut before its first."""
        is_empty = not (self.raw or self._starts_with_input)
        return self.is_call and self.is_last and (is_empty or self.invalid_input is not None)

    def as_incomplete(self) -> JSONObject | None:
        """What `incomplete_content` gets for this block once it is withdrawn (rule 6)."""
        item = self.fields | {"type": f"incomplete_{self.type}"}
        if self.type == "text":
            return item | {"citations": item.get("citations") or None}
        if self.type == "thinking":
            return {key: value for key, value in item.items() if key != "signature"}
        if self.type not in CALL_TYPES:
            return None
        item = {"tool_use_id" if key == "id" else key: item[key] for key in item if key != "input"}
        return item | {"partial_json": self.raw}

    def new_input(self) -> Set:
        if "input" not in self.fields:
            return Set(("content", self.position), self.fields)
        return Set(("content", self.position, "input"), self.fields["input"])


def _showable(value: Any) -> Any:
    return whole_characters(value)[0] if isinstance(value, str) else value
