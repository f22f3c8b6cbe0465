"""What one event did to the body, found by looking at the fold before and after it.

Applied in order, the changes of the first n events give the fold's snapshot after n events.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal

import msgspec

from accumulator.fold.block import Block
from accumulator.fold.rules import MessageAccumulator
from accumulator.live.growth import ValuePath
from accumulator.live.views import whole_characters

BUFFER_PATH = ("input", "INVALID_JSON")  # Where a snapshot shows the buffer of an open call.


class Change(msgspec.Struct, frozen=True):
    op: Literal["set", "append", "remove"]
    path: ValuePath
    value: Any = None


Look = Callable[[], Iterator[Change]]


class Watcher:
    """Looks only at what an event can touch: a snapshot for each would take quadratic time."""

    def __init__(self, accumulator: MessageAccumulator) -> None:
        self._accumulator = accumulator
        self._positions: dict[Block, int] = {}  # In `content`.

    def before(self, block: Block | None, delta: Any = None, *, is_end: bool = False) -> Look:
        """Call this before an event about `block` is folded, and what it returns afterwards."""
        accumulator = self._accumulator
        if not accumulator.blocks:
            return partial(self._after_first_events, accumulator.snapshot())
        if block and block.is_open and isinstance(delta, dict):
            fields = [field for field in delta if field != "type"]
            if _only_appends(block, delta, fields):
                lengths = {field: block.buffers[field].tell() for field in fields}
                return partial(self._after_pieces, block, lengths)
            citations = block.fields.get("citations")
            if delta.get("type") == "citations_delta" and citations and isinstance(citations, list):
                return partial(self._after_citation, block, len(citations))
        touched = accumulator.blocks if is_end and not accumulator.has_ended else [block]
        blocks = {one: _copy(one.so_far()) for one in touched if one and one in self._positions}
        return partial(self._after, self._head(), blocks, len(accumulator.blocks))

    def _after_first_events(self, snapshot: Any) -> Iterator[Change]:
        self._positions = {block: at for at, block in enumerate(self._accumulator.blocks)}
        return _differences((), snapshot, self._accumulator.snapshot())

    def _after_pieces(self, block: Block, lengths: dict[str, int]) -> Iterator[Change]:
        for field, length in lengths.items():
            buffer = block.buffers[field]
            buffer.seek(max(0, length - 1))  # That character may be half of a surrogate pair.
            last, new = buffer.read(min(1, length)), buffer.read()
            if piece := whole_characters(last + new)[0][len(whole_characters(last)[0]) :]:
                place = BUFFER_PATH if block.is_call and field == "partial_json" else (field,)
                yield Change("append", ("content", self._positions[block], *place), piece)

    def _after_citation(self, block: Block, count: int) -> Iterator[Change]:
        for citation in block.fields["citations"][count:]:
            path = ("content", self._positions[block], "citations", count)
            yield Change("set", path, _copy(citation))

    def _after(self, head: Any, blocks: dict[Block, Any], block_count: int) -> Iterator[Change]:
        for block, earlier in blocks.items():
            path = ("content", self._positions[block])
            if block.is_withdrawn:
                self._remove(block)
                yield Change("remove", path)
            else:
                yield from _differences(path, earlier, _copy(block.so_far()))
        for block in self._accumulator.blocks[block_count:]:
            self._positions[block] = len(self._positions)
            yield Change("set", ("content", self._positions[block]), _copy(block.so_far()))
        yield from _differences((), head, self._head())

    def _head(self) -> Any:
        return _copy((self._accumulator.body or {}) | {"content": None})

    def _remove(self, block: Block) -> None:
        position = self._positions.pop(block)
        for later in reversed(self._positions):
            if self._positions[later] < position:
                break
            self._positions[later] -= 1


def _only_appends(block: Block, delta: dict[str, Any], fields: list[str]) -> bool:
    """Whether the fold has appended such a delta before, and has a buffer for all of this one."""
    kind = str(delta.get("type"))
    return (kind in block.routes or kind in block.unknown_deltas) and all(
        field in block.buffers and isinstance(delta[field], str) for field in fields
    )


def _differences(path: ValuePath, old: Any, new: Any) -> Iterator[Change]:
    if type(old) is not type(new):
        yield Change("set", path, new)
    elif isinstance(old, dict) and old.keys() <= new.keys():
        for key, value in new.items():
            if key in old:
                yield from _differences((*path, key), old[key], value)
            else:
                yield Change("set", (*path, key), value)
    elif isinstance(old, list) and len(old) <= len(new):
        for at, value in enumerate(new):
            if at < len(old):
                yield from _differences((*path, at), old[at], value)
            else:
                yield Change("set", (*path, at), value)
    elif old != new:
        if isinstance(old, str) and path[0] == "content" and new.startswith(old):
            yield Change("append", path, new[len(old) :])
        else:
            yield Change("set", path, new)


_copy = msgspec.to_builtins
