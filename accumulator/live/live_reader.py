"""Pieces in, chunks out, with no I/O. The fold says what each event did, and this words it."""

from collections.abc import Iterator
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
from accumulator.reading.reader import Reader
from accumulator.sources import End
from accumulator.tool_results import invalid_input_result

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
        for effects in self.reader.effects(piece):
            for effect in effects:
                # The two commonest effects are worded here, to spare them a call.
                if (
                    type(effect) is not Added
                    or (shown := blocks[effect.position]).field != effect.field
                ):
                    yield from self._chunks(effect)
                elif shown.parser:
                    for new in shown.parser.feed(effect.piece):
                        if not effect.replayed:
                            yield ToolCallPreviewChunk(
                                effect.position, shown.id, new.path, new.piece, new.appends, new
                            )
                elif not effect.replayed:
                    yield shown.chunk(effect.position, effect.piece)
        if isinstance(piece, End):
            for effect in self.reader.close():
                yield from self._chunks(effect)
            yield from self._release()
            yield DoneChunk(self.reader.finish())

    def text(self, piece: Any) -> Iterator[str]:
        """Like `step`, but only the pieces of text."""
        return (chunk.text for chunk in self.step(piece) if type(chunk) is TextChunk)

    def _chunks(self, effect: Effect) -> Iterator[Chunk]:
        match effect:
            case Opened(index, block):
                yield from self._release()
                yield from self._opened(index, block)
            case Added(index, field, piece, replayed=False) if self._blocks[index].field in _PROSE:
                if field == self._blocks[index].field:
                    yield _PROSE[field](index, piece)
                elif field == "citations" and isinstance(piece, dict):
                    yield CitationChunk(index, piece)
            case Closed(index, block) if block["type"] not in _PROSE:
                # A client's bad input is an error whether or not it was cut.
                is_error = block["type"] == "tool_use" and effect.invalid_input is not None
                if effect.may_be_cut and not is_error:
                    self._waiting = effect
                else:
                    yield _last_chunk(index, block, effect.invalid_input, effect.has_stop)
            case Cut(index, block, raw) if self._waiting:
                self._waiting = None
                yield _last_chunk(index, block, raw, has_stop=False)
            case Withdrawn(index):
                del self._blocks[index]
                yield WithdrawnChunk(index)
            case Set(("stop_reason",), str(reason)) if reason not in CUTTING_STOP_REASONS:
                yield from self._release()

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

    def _release(self) -> Iterator[Chunk]:
        if closed := self._waiting:
            self._waiting, index = None, len(self._blocks) - 1  # It may have moved up.
            yield _last_chunk(index, closed.block, closed.invalid_input, closed.has_stop)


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
