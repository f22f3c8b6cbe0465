"""Pieces in, chunks out, with no I/O. The fold says what each event did, and this words it."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from accumulator.fold.effects import Added, Closed, Cut, Effect, Opened, Set, Withdrawn
from accumulator.fold.grammar import CALL_TYPES, CUTTING_STOP_REASONS
from accumulator.fold.shapes import JSONObject
from accumulator.live.chunk_types import (
    BlockChunk,
    Chunk,
    CitationChunk,
    DoneChunk,
    TextChunk,
    ThinkingChunk,
    ToolCallErrorChunk,
    ToolCallPreviewChunk,
    ToolCallReadyChunk,
    ToolCallStartChunk,
    WithdrawnChunk,
)
from accumulator.live.preview import PreviewParser
from accumulator.live.tool_results import invalid_input_result
from accumulator.reading.reader import Reader
from accumulator.sources import End

_PROSE: dict[str, type[TextChunk | ThinkingChunk]] = {"text": TextChunk, "thinking": ThinkingChunk}


class _Shown(msgspec.Struct):
    """How a block is shown while it grows."""

    field: str | None = None  # The one whose pieces show.
    chunk: type[TextChunk | ThinkingChunk] = TextChunk
    id: str = ""
    parser: PreviewParser | None = None


class LiveReader:
    """Drives a new `Reader`, which can be asked at any time for what it has folded."""

    def __init__(self, reader: Reader | None = None, *, server_previews: bool = False) -> None:
        self.reader = reader or Reader()
        self._previewed = CALL_TYPES if server_previews else ("tool_use",)
        self._blocks: list[_Shown] = []  # By position.
        self._waiting: Closed | None = None  # A last call, until it is known not to be cut.

    def step(self, piece: Any) -> Iterator[Chunk]:
        """The chunks of the events that this piece completes. Take them all before the next.

        An `End` gives `done`, or raises a `StreamError`.
        """
        blocks = self._blocks
        is_end = isinstance(piece, End)
        for effects in self._to_the_end(piece) if is_end else self.reader.effects(piece):
            for effect in effects:
                if type(effect) is not Added:
                    yield from self._chunks(effect)
                    continue
                shown = blocks[effect.position]
                if shown.field != effect.field:
                    is_citation = shown.field in _PROSE and isinstance(effect.piece, dict)
                    if is_citation and not effect.replayed:
                        yield CitationChunk(effect.position, effect.piece)
                elif shown.parser:
                    for new in shown.parser.feed(effect.piece):
                        if not effect.replayed:
                            yield ToolCallPreviewChunk(
                                effect.position, shown.id, new.path, new.piece, new.appends, new
                            )
                elif not effect.replayed:
                    yield shown.chunk(effect.position, effect.piece)
        if is_end:
            yield from self._release()
            yield DoneChunk(self.reader.finish())

    def text(self, piece: Any) -> Iterator[str]:
        """Like `step`, but only the pieces of text."""
        return (chunk.text for chunk in self.step(piece) if type(chunk) is TextChunk)

    def _to_the_end(self, end: End) -> Iterator[list[Effect]]:
        yield from self.reader.effects(end)
        yield self.reader.close()

    def _chunks(self, effect: Effect) -> Iterable[Chunk]:
        if isinstance(effect, Set):
            is_stop_reason = effect.path == ("stop_reason",) and effect.value
            if is_stop_reason and effect.value not in CUTTING_STOP_REASONS:
                return self._release()
        elif isinstance(effect, Opened):
            return [*self._release(), *self._opened(effect.position, effect.block)]
        elif isinstance(effect, Closed) and effect.block["type"] not in _PROSE:
            # A client's bad input is an error whether or not it was cut.
            is_error = effect.block["type"] == "tool_use" and effect.invalid_input is not None
            if is_error or not effect.may_be_cut:
                return [
                    _last_chunk(
                        effect.position, effect.block, effect.invalid_input, effect.has_stop
                    )
                ]
            self._waiting = effect
        elif isinstance(effect, Cut) and self._waiting:
            self._waiting = None
            return [_last_chunk(effect.position, effect.block, effect.invalid_input, False)]
        elif isinstance(effect, Withdrawn):
            del self._blocks[effect.position]
            return [WithdrawnChunk(effect.position)]
        return ()

    def _opened(self, index: int, block: JSONObject) -> Iterator[Chunk]:
        kind = block["type"]
        self._blocks.append(shown := _Shown())
        if kind in self._previewed:
            shown.field = "partial_json"
            shown.id, shown.parser = block.get("id") or "", PreviewParser(self.reader.max_depth)
            yield ToolCallStartChunk(index, shown.id, block.get("name") or "")
        elif kind in _PROSE:
            shown.field, shown.chunk = kind, _PROSE[kind]
            if isinstance(citations := block.get("citations"), list):
                yield from (CitationChunk(index, citation) for citation in citations)
            if block.get(kind):
                yield _PROSE[kind](index, block[kind])

    def _release(self) -> Iterable[Chunk]:
        if not (closed := self._waiting):
            return ()
        self._waiting, index = None, len(self._blocks) - 1  # It may have moved up.
        return [_last_chunk(index, closed.block, closed.invalid_input, closed.has_stop)]


def _last_chunk(index: int, block: JSONObject, invalid_input: str | None, has_stop: bool) -> Chunk:
    if block["type"] != "tool_use":  # If it is a call, the server runs it.
        return BlockChunk(index, block)
    call_id, name = block.get("id") or "", block.get("name") or ""
    if invalid_input is not None:
        result = invalid_input_result(block, invalid_input)
        return ToolCallErrorChunk(index, call_id, name, invalid_input, result)
    if not has_stop:  # Its input parses, but the stream never said that it was whole.
        return BlockChunk(index, block)
    return ToolCallReadyChunk(index, call_id, name, block.get("input") or {})
