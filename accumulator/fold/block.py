"""One content block while it is being filled in."""

from io import StringIO
from typing import Any

from accumulator.fold.grammar import CALL_TYPES
from accumulator.fold.shapes import JSONObject
from accumulator.fold.tool_input import parse_input, whole_members
from accumulator.fold.values import join_surrogates


class Block:
    """A block's fields, with the working state that must never show in a body."""

    def __init__(self, fields: JSONObject) -> None:
        self.fields = fields
        self.type: str = fields["type"]
        self.is_call = self.type in CALL_TYPES
        self.is_open = True
        self.is_withdrawn = False
        self.is_cut = False
        self.has_deltas = False
        self.unknown_deltas: set[str] = set()
        self.has_input = bool(fields.get("input"))  # A call with no arguments looks like a cut one.
        self.invalid_input: str | None = None  # The raw text, where it is no JSON object.
        # Strings grow in buffers: `+=` would copy all the text so far on every delta.
        self.buffers: dict[str, StringIO] = {}
        self.routes: dict[str, tuple[str, StringIO]] = {}  # Delta type -> its field and buffer.

    def buffer(self, field: str) -> StringIO:
        """Where `field` grows, beginning with what the block's start held."""
        if field not in self.buffers:
            self.buffers[field] = StringIO()
            if isinstance(held := self.fields.get(field), str) and field != "partial_json":
                self.buffers[field].write(held)
        return self.buffers[field]

    def assign(self, field: str, value: Any) -> None:
        self.fields[field] = value
        if self.buffers.pop(field, None) is not None:
            self.routes.clear()

    def so_far(self) -> JSONObject:
        """The block as a snapshot shows it."""
        if not self.is_open:
            return self.fields
        texts = self._texts()
        raw = _whole_characters(texts.pop("partial_json", "")) if self.is_call else None
        fields = {field: _whole_characters(value) for field, value in (self.fields | texts).items()}
        return fields if raw is None else fields | {"input": {"INVALID_JSON": raw}}

    def close(self, max_depth: int) -> None:
        texts = self._texts()
        # Rule 3: one strict parse, at the end. An empty buffer keeps the start's input.
        if self.is_call and (raw := texts.pop("partial_json", "")):
            self.has_input = True
            self.fields["input"] = parse_input(raw, max_depth)
            if self.fields["input"] is None:  # Rule 4.
                self.invalid_input = raw
                self.fields["input"] = {"INVALID_JSON": raw}
        self._settle(texts)

    def cut(self, max_depth: int) -> None:
        """Rule 4's exception: the token limit fell inside this call."""
        self.is_cut = True
        self.invalid_input = self.invalid_input or ""
        self.fields["input"] = whole_members(self.invalid_input, max_depth)

    def withdraw(self) -> list[JSONObject]:
        """Leave `content`, and return what `incomplete_content` gets instead (rule 6)."""
        self._settle(self._texts())
        self.is_withdrawn = True
        item = self.fields | {"type": f"incomplete_{self.type}"}
        if self.type == "text":
            item["citations"] = item.get("citations") or None
        elif self.type == "thinking":
            item.pop("signature", None)
        elif self.type in CALL_TYPES:
            item.pop("input", None)
            item.setdefault("partial_json", "")
            item = {"tool_use_id" if key == "id" else key: value for key, value in item.items()}
        else:
            return []
        return [item]

    def _texts(self) -> dict[str, str]:
        return {field: join_surrogates(text.getvalue()) for field, text in self.buffers.items()}

    def _settle(self, texts: dict[str, str]) -> None:
        self.fields.update(texts)
        self.buffers.clear()
        self.routes.clear()
        self.is_open = False


def _whole_characters(value: Any) -> Any:
    """The first half of a surrogate pair waits for its second, so that text only ever grows."""
    is_half = isinstance(value, str) and "\ud800" <= value[-1:] <= "\udbff"
    return value[:-1] if is_half else value
