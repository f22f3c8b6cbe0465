"""Pieces in, chunks out, with no I/O. The fold decides everything; this only watches it."""

from collections.abc import Iterator
from typing import Any

from accumulator.fold.block import Block
from accumulator.fold.grammar import CUTTING_STOP_REASONS
from accumulator.live.chunk_types import Chunk, DoneChunk, WithdrawnChunk
from accumulator.live.positions import Positions
from accumulator.live.views import View, view_of
from accumulator.reading.reader import Reader
from accumulator.wire.sources import End


class LiveReader:
    """Drives a new `Reader`, which can be asked at any time for what it has folded."""

    def __init__(self, reader: Reader | None = None, *, server_previews: bool = False) -> None:
        self.reader = reader or Reader()
        self._server_previews = server_previews
        self._accumulator = self.reader.accumulator
        self._unfinished: dict[Block, View] = {}
        self._view_at: dict[int, View] = {}  # By the index that the events use.
        self._positions = Positions()

    def step(self, piece: Any) -> Iterator[Chunk]:
        """The chunks of the events that this piece completes. Take them all before the next.

        The `End` that closes every `pieces(source)` gives `done`, or raises a `StreamError`.
        """
        view_at, withdrawn = self._view_at, self._positions.withdrawn
        for event in self.reader.step(piece):
            # The fold has accepted the event, so a delta has all its fields and an open block.
            try:
                kind = event["type"]
            except (KeyError, TypeError):  # It had no type, or was junk after the end.
                kind = None
            if kind == "content_block_delta":
                view, delta = view_at[event["index"]], event["delta"]
                if withdrawn:
                    view.index = self._positions[view.block]
                if delta["type"] == view.delta_type:
                    for chunk in view.grow(delta[view.field]):  # noqa: UP028 (this is quicker)
                        yield chunk
                else:
                    yield from view.other_delta(delta)
            elif kind in ("content_block_start", "content_block_stop"):
                yield from self._changes(event.get("index"), is_stop=kind == "content_block_stop")
            else:
                yield from self._changes()
        if isinstance(piece, End):
            message = self.reader.finish()
            yield from self._changes()
            yield DoneChunk(message)

    def _changes(self, index: int | None = None, *, is_stop: bool = False) -> Iterator[Chunk]:
        """The chunks for the blocks that the latest event closed or began."""
        accumulator = self._accumulator
        if accumulator.has_ended:
            if accumulator.has_stop_reason:  # Then the fold has closed all that was open.
                for block in list(self._unfinished):
                    yield from self._settle(block)
            return
        if index is not None and index in self._view_at:
            view = self._view_at[index]
            view.awaits_stop &= not is_stop
            yield from self._settle(view.block)
        if seen := self._positions.started:  # The last block may have been waiting for this event.
            yield from self._settle(accumulator.blocks[seen - 1])
        for block in accumulator.blocks[seen:]:
            view = self._unfinished[block] = view_of(
                block,
                self._positions.add(block),
                accumulator.max_depth,
                server_previews=self._server_previews,
            )
            if index is not None:
                self._view_at[index] = view
            yield from view.start()
            yield from self._settle(block)

    def _settle(self, block: Block) -> Iterator[Chunk]:
        """The last chunks of this block, if it is time for them."""
        if block.is_open or block not in self._unfinished:
            return
        if block.is_withdrawn:
            del self._unfinished[block]
            yield WithdrawnChunk(self._positions.remove(block))
        elif not self._may_yet_be_cut(block):
            view = self._unfinished.pop(block)
            view.index = self._positions[block]
            yield from view.stop()

    def _may_yet_be_cut(self, block: Block) -> bool:
        """Whether the stop reason could still change what the block's last chunk says."""
        accumulator = self._accumulator
        if not block.is_call or block is not accumulator.blocks[-1]:
            return False
        # A call without arguments looks like one that was cut before its input. A client's bad
        # input is an error either way, but a server's is shown, and a cut would change it.
        if block.has_input and (block.type == "tool_use" or not block.invalid_input):
            return False
        if not accumulator.has_stop_reason or accumulator.body is None:
            return True
        return accumulator.body["stop_reason"] in CUTTING_STOP_REASONS and not block.is_cut
