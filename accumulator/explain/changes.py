"""What one event did to the body, found by looking at the fold before and after it.

Applied in order, the changes of the first n events give the fold's snapshot after n events.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal

import msgspec

from accumulator.fold.block import Block
from accumulator.fold.rules import MessageAccumulator
from accumulator.live.growth import ValuePath, whole_characters
from accumulator.live.positions import Positions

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
        self._positions = Positions()

    def before(self, block: Block | None, event: Any, *, is_end: bool) -> Look:
        """Call this before an event about `block` is folded, and what it returns afterwards."""
        accumulator = self._accumulator
        if not accumulator.blocks:
            return partial(self._after_first_events, accumulator.snapshot())
        kind, delta = event.get("type"), event.get("delta")
        if block and block.is_open and kind == "content_block_stop" and event.get("incomplete"):
            left = (accumulator.body or {}).get("incomplete_content")
            if left and isinstance(left, list):
                return partial(self._after_withdrawal, block, left, len(left))
        if block and block.is_open and kind == "content_block_delta" and isinstance(delta, dict):
            if (fields := _touched_fields(block, delta)) is not None:
                lengths = {key: block.buffers[key].tell() for key in fields if key in block.buffers}
                others = [key for key in fields if key not in lengths]
                return partial(self._after_delta, block, lengths, others, _part(block, others))
            citations = block.fields.get("citations")
            if delta.get("type") == "citations_delta" and citations and isinstance(citations, list):
                return partial(self._after_citation, block, len(citations))
        touched = accumulator.blocks if is_end and not accumulator.has_ended else [block]
        blocks = {one: _copy(one.so_far()) for one in touched if one and one in self._positions}
        return partial(self._after, self._head(), blocks, len(accumulator.blocks))

    def _after_first_events(self, snapshot: Any) -> Iterator[Change]:
        for block in self._accumulator.blocks:
            self._positions.add(block)
        return _differences((), snapshot, self._accumulator.snapshot())

    def _after_delta(
        self, block: Block, lengths: dict[str, int], others: list[str], earlier: Any
    ) -> Iterator[Change]:
        path = ("content", self._positions[block])
        for field, length in lengths.items():
            buffer = block.buffers[field]
            buffer.seek(max(0, length - 1))  # That character may be half of a surrogate pair.
            last, new = buffer.read(min(1, length)), buffer.read()
            if piece := whole_characters(last + new)[0][len(whole_characters(last)[0]) :]:
                place = BUFFER_PATH if block.is_call and field == "partial_json" else (field,)
                yield Change("append", (*path, *place), piece)
        yield from _differences(path, earlier, _part(block, others))

    def _after_citation(self, block: Block, count: int) -> Iterator[Change]:
        for citation in block.fields["citations"][count:]:
            path = ("content", self._positions[block], "citations", count)
            yield Change("set", path, _copy(citation))

    def _after_withdrawal(self, block: Block, left: list[Any], count: int) -> Iterator[Change]:
        if block.is_withdrawn:
            yield Change("remove", ("content", self._positions.remove(block)))
        for item in left[count:]:
            yield Change("set", ("incomplete_content", count), _copy(item))

    def _after(self, head: Any, blocks: dict[Block, Any], block_count: int) -> Iterator[Change]:
        for block, earlier in blocks.items():
            path = ("content", self._positions[block])
            if block.is_withdrawn:
                self._positions.remove(block)
                yield Change("remove", path)
            else:
                yield from _differences(path, earlier, _copy(block.so_far()))
        for block in self._accumulator.blocks[block_count:]:
            yield Change("set", ("content", self._positions.add(block)), _copy(block.so_far()))
        yield from _differences((), head, self._head())

    def _head(self) -> Any:
        return _copy((self._accumulator.body or {}) | {"content": None})


def _touched_fields(block: Block, delta: dict[str, Any]) -> list[str] | None:
    """The fields that a delta can change, if like ones came before and its buffers will stay."""
    kind = str(delta.get("type"))
    if kind in block.routes:
        return [block.routes[kind][0]]
    if kind not in block.unknown_deltas or "input" in delta:  # An open call's `input` is hidden.
        return None
    fields = [field for field in delta if field != "type"]
    is_as_before = all(isinstance(delta[key], str) == (key in block.buffers) for key in fields)
    return fields if is_as_before else None


def _part(block: Block, fields: list[str]) -> Any:
    return {field: _copy(block.fields[field]) for field in fields if field in block.fields}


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
