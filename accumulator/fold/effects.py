"""What an event did to the body, as `MessageAccumulator.step` tells it.

`Opened`, `Added`, `Set` and `Withdrawn`, applied in order, give the snapshot. `Closed` and
`Cut` add the verdict on a block. A `position` is a place in the message's `content`.
"""

from typing import Any

import msgspec

from accumulator.fold.shapes import JSONObject

ValuePath = tuple[str | int, ...]


class Opened(msgspec.Struct, frozen=True):
    """A block has joined `content`."""

    position: int
    block: JSONObject


class Added(msgspec.Struct, frozen=True, gc=False):
    """A field of a block has grown: a string by `piece`, or `citations` by a citation.

    The field `partial_json` is a call's text so far, which a snapshot shows as `INVALID_JSON`.
    """

    position: int
    field: str
    piece: Any
    replayed: bool = False  # The response that this one resumes has shown it already.


class Set(msgspec.Struct, frozen=True):
    """The body has a new value at `path`. The empty path stands for the body itself."""

    path: ValuePath
    value: Any


class Closed(msgspec.Struct, frozen=True):
    """A block takes no more deltas."""

    position: int
    block: JSONObject
    has_stop: bool  # Or else its `content_block_stop` never came.
    invalid_input: str | None  # The text of a call's input, if that is no JSON object.
    may_be_cut: bool  # The stop reason may yet show that a token limit fell inside this call.


class Cut(msgspec.Struct, frozen=True):
    """A token limit fell inside this call, the last block. It must not run."""

    position: int
    block: JSONObject
    invalid_input: str


class Withdrawn(msgspec.Struct, frozen=True):
    """The server took back a block, so those after it have moved up."""

    position: int


Effect = Opened | Added | Set | Closed | Cut | Withdrawn


def detached(effect: Effect) -> Effect:
    """A copy that shares nothing with the accumulator."""
    return type(effect)(*msgspec.to_builtins(msgspec.structs.astuple(effect)))
