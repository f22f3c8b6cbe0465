"""The record of one fold: a step for each event, and a span for each block."""

from typing import Any, Literal

import msgspec

from accumulator.fold.effects import ValuePath
from accumulator.fold.errors import StreamError
from accumulator.fold.shapes import Message
from accumulator.reading.check import Finding

END = "end of input"
UNREADABLE = "(unreadable)"
BUFFER_PATH = ("input", "INVALID_JSON")  # Where a snapshot shows the buffer of an open call.


class Edit(msgspec.Struct, frozen=True):
    """Applied in order, the edits of the first n steps give the fold's snapshot after n events."""

    op: Literal["set", "append", "remove"]
    path: ValuePath
    value: Any = None


class Step(msgspec.Struct):
    """One event and what came of it. The last step is the fault, or else the end of the input."""

    number: int | None
    line: int | None
    name: str  # The type of the event, or of its delta.
    event: Any
    rule: str = "skipped"  # A key of `SENTENCES`.
    wire: str = ""  # The lines that it came in, if it was a server-sent event or no JSON.
    wire_error: int | None = None  # The place in `wire` at which it could not be read.
    block: int | None = None  # A place in `Trace.blocks`.
    changes: list[Edit] = []
    buffered: str = ""  # What a call's buffer gained, and how that changed its preview.
    preview_changes: list[Edit] = []
    findings: list[Finding] = []


class Span(msgspec.Struct):
    """A block's life, from one place in `Trace.steps` to another."""

    type: str
    name: str | None
    first: int
    last: int
    status: str = "open"  # Or: whole, invalid, cut, withdrawn.
    previews_end: int | None = None  # The step at which its buffer ceased to be JSON.


class Trace(msgspec.Struct):
    steps: list[Step]
    blocks: list[Span]
    message: Message | None  # The body, or what had arrived.
    error: StreamError | None

    @property
    def ending(self) -> str:
        return self.steps[-1].rule if self.error else "complete"
