"""A view watches one block of the fold, and makes the chunks for it."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from accumulator.fold.block import Block
from accumulator.fold.grammar import CALL_TYPES, PIECE_FIELDS
from accumulator.live.chunk_types import (
    BlockChunk,
    Chunk,
    CitationChunk,
    TextChunk,
    ThinkingChunk,
    ToolCallErrorChunk,
    ToolCallPreviewChunk,
    ToolCallReadyChunk,
    ToolCallStartChunk,
)
from accumulator.live.growth import whole_characters
from accumulator.live.preview import PreviewParser
from accumulator.tool_results import invalid_input_result


class View:
    """Shows its block once that is finished. Its subclasses show theirs on the way."""

    def __init__(self, block: Block, index: int, delta_type: str = "") -> None:
        self.block = block
        self.index = index
        self.awaits_stop = block.is_open  # The fold also closes blocks whose stop never came.
        # The delta that carries the block's pieces, and its field that holds them.
        self.delta_type, self.field = delta_type, PIECE_FIELDS.get(delta_type, "")

    def start(self) -> Iterator[Chunk]:
        return iter(())

    def grow(self, piece: str) -> Sequence[Chunk]:
        return ()

    def other_delta(self, delta: Any) -> Iterator[Chunk]:
        """The fold appends the strings of a delta that it does not know, so they show too."""
        if delta["type"] in self.block.unknown_deltas and isinstance(delta.get(self.field), str):
            yield from self.grow(delta[self.field])

    def stop(self) -> Iterator[Chunk]:
        yield BlockChunk(self.index, msgspec.to_builtins(self.block.fields))


class TextView(View):
    """Shows text or thinking."""

    def __init__(self, block: Block, index: int) -> None:
        super().__init__(block, index, f"{block.type}_delta")
        self._chunk = TextChunk if block.type == "text" else ThinkingChunk
        self._citations_shown = 0
        self._half_pair = ""

    def start(self) -> Iterator[Chunk]:
        yield from self._citations()
        yield from self.grow(self.block.fields.get(self.field) or "")

    def grow(self, piece: str) -> Sequence[Chunk]:
        if self._half_pair or not piece.isprintable():  # The quickest test for surrogates.
            piece, self._half_pair = whole_characters(self._half_pair + piece)
        return (self._chunk(self.index, piece),) if piece else ()

    def other_delta(self, delta: Any) -> Iterator[Chunk]:
        yield from self._citations()
        yield from super().other_delta(delta)

    def stop(self) -> Iterator[Chunk]:
        if self._half_pair:  # Its second half never came, and the body keeps it as it is.
            yield self._chunk(self.index, self._half_pair)

    def _citations(self) -> Iterator[Chunk]:
        if isinstance(citations := self.block.fields.get("citations"), list):
            for citation in citations[self._citations_shown :]:
                yield CitationChunk(self.index, msgspec.to_builtins(citation))
            self._citations_shown = len(citations)


class CallView(View):
    def __init__(self, block: Block, index: int, max_depth: int) -> None:
        super().__init__(block, index, "input_json_delta")
        self.id: str = block.fields.get("id") or ""
        self.name: str = block.fields.get("name") or ""
        self.parser = PreviewParser(max_depth)

    def start(self) -> Iterator[Chunk]:
        yield ToolCallStartChunk(self.index, self.id, self.name)

    def grow(self, piece: str) -> Sequence[Chunk]:
        chunks = []
        for new in self.parser.feed(piece):
            chunks.append(
                ToolCallPreviewChunk(self.index, self.id, new.path, new.piece, new.appends, new)
            )
        return chunks

    def stop(self) -> Iterator[Chunk]:
        block = self.block
        if block.type != "tool_use":  # The server runs it, so there is nothing to answer.
            yield from super().stop()
        elif (raw := block.invalid_input) is not None:
            result = invalid_input_result(block.fields, raw)
            yield ToolCallErrorChunk(self.index, self.id, self.name, raw, result)
        elif self.awaits_stop:  # Its input parses, but the stream never said that it was whole.
            yield from super().stop()
        else:
            whole = msgspec.to_builtins(block.fields.get("input") or {})
            yield ToolCallReadyChunk(self.index, self.id, self.name, whole)


def view_of(block: Block, index: int, max_depth: int, *, server_previews: bool) -> View:
    if block.type == "tool_use" or (server_previews and block.type in CALL_TYPES):
        return CallView(block, index, max_depth)
    return TextView(block, index) if block.type in ("text", "thinking") else View(block, index)
