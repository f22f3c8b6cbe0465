"""What a live view is told. Tell chunks apart by `.type`, or by class with `match`.

An `index` is the block's place in the message's `content`. The dicts that a chunk carries
are copies of its own.
"""

from typing import Any, ClassVar, Literal

import msgspec

from accumulator.fold.effects import ValuePath
from accumulator.fold.shapes import JSONObject, Message
from accumulator.fold.values import encode_json
from accumulator.live.growth import Growth


class _Chunk(msgspec.Struct, frozen=True):
    type: ClassVar[str]

    def to_dict(self) -> JSONObject:
        """The chunk as plain JSON values, beginning with its `type`."""
        fields = {name: getattr(self, name) for name in self.__struct_fields__ if name[0] != "_"}
        copy: JSONObject = msgspec.to_builtins({"type": self.type} | fields)
        return copy

    def to_json(self) -> str:
        """The chunk as one line of JSON."""
        return encode_json(self.to_dict()).decode()


class TextChunk(_Chunk, frozen=True):
    """The next piece of a text block."""

    type: ClassVar[Literal["text"]] = "text"
    index: int
    text: str


class ThinkingChunk(_Chunk, frozen=True):
    """The next piece of a thinking block."""

    type: ClassVar[Literal["thinking"]] = "thinking"
    index: int
    text: str


class CitationChunk(_Chunk, frozen=True):
    """A source for the text block at `index`."""

    type: ClassVar[Literal["citation"]] = "citation"
    index: int
    citation: JSONObject


class ToolCallStartChunk(_Chunk, frozen=True):
    """The model has begun a call."""

    type: ClassVar[Literal["tool-call-start"]] = "tool-call-start"
    index: int
    id: str
    name: str


class ToolCallPreviewChunk(_Chunk, frozen=True):
    """A call's input grew: `piece` is appended to the string at `path`, or is the value there."""

    type: ClassVar[Literal["tool-call-preview"]] = "tool-call-preview"
    index: int
    id: str
    path: ValuePath
    piece: Any
    appends: bool
    _growth: Growth

    @property
    def input(self) -> JSONObject:
        """All of the input up to this chunk. Each read builds a new copy."""
        return self._growth.preview()

    def to_dict(self) -> JSONObject:
        """Without `input`, so that a relay sends each character once."""
        return super().to_dict() | {"path": list(self.path)}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ToolCallPreviewChunk) and self.to_dict() == other.to_dict()

    def __repr__(self) -> str:
        fields = (f"{name}={getattr(self, name)!r}" for name in self.__struct_fields__[:-1])
        return f"ToolCallPreviewChunk({', '.join(fields)})"


class ToolCallReadyChunk(_Chunk, frozen=True):
    """A call's input is whole. Only the stop reason `tool_use` says that the call may run."""

    type: ClassVar[Literal["tool-call-ready"]] = "tool-call-ready"
    index: int
    id: str
    name: str
    input: JSONObject


class ToolCallErrorChunk(_Chunk, frozen=True):
    """A call's input is cut off or no JSON object. `result` is the tool result to send."""

    type: ClassVar[Literal["tool-call-error"]] = "tool-call-error"
    index: int
    id: str
    name: str
    raw: str
    result: JSONObject


class BlockChunk(_Chunk, frozen=True):
    """A finished block with no chunk of its own, or a client's call whose stop never came."""

    type: ClassVar[Literal["block"]] = "block"
    index: int
    block: JSONObject


class WithdrawnChunk(_Chunk, frozen=True):
    """The server took back the block at `index`: it has left `content`."""

    type: ClassVar[Literal["withdrawn"]] = "withdrawn"
    index: int


class DoneChunk(_Chunk, frozen=True):
    """The stream is complete, and `message` is its body."""

    type: ClassVar[Literal["done"]] = "done"
    message: Message


class DiscardChunk(_Chunk, frozen=True):
    """From a conversation: drop what this attempt showed. Another follows in `delay` seconds."""

    type: ClassVar[Literal["discard"]] = "discard"
    reason: str
    attempt: int  # The one that failed, counted from 1.
    delay: float


class ToolResultChunk(_Chunk, frozen=True):
    """From a conversation: `result` is the `tool_result` block that answers a call."""

    type: ClassVar[Literal["tool-result"]] = "tool-result"
    id: str
    name: str
    result: JSONObject


Chunk = (
    TextChunk
    | ThinkingChunk
    | CitationChunk
    | ToolCallStartChunk
    | ToolCallPreviewChunk
    | ToolCallReadyChunk
    | ToolCallErrorChunk
    | BlockChunk
    | WithdrawnChunk
    | DoneChunk
    | DiscardChunk
    | ToolResultChunk
)
