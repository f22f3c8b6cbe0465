"""A response while it arrives: source in, chunks out."""

from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing
from typing import Any

from accumulator.fold.values import MAX_DEPTH
from accumulator.live.chunk_types import (
    BlockChunk,
    Chunk,
    CitationChunk,
    DiscardChunk,
    DoneChunk,
    TextChunk,
    ThinkingChunk,
    ToolCallErrorChunk,
    ToolCallPreviewChunk,
    ToolCallReadyChunk,
    ToolCallStartChunk,
    ToolResultChunk,
    WithdrawnChunk,
)
from accumulator.live.live_reader import LiveReader
from accumulator.live.terminal import printable
from accumulator.reading.reader import Reader
from accumulator.tool_results import invalid_input_result
from accumulator.wire import MAX_EVENT_BYTES
from accumulator.wire.sources import AsyncSource, End, Source, pieces, pieces_async

__all__ = [
    "BlockChunk",
    "Chunk",
    "CitationChunk",
    "DiscardChunk",
    "DoneChunk",
    "End",
    "LiveReader",
    "TextChunk",
    "ThinkingChunk",
    "ToolCallErrorChunk",
    "ToolCallPreviewChunk",
    "ToolCallReadyChunk",
    "ToolCallStartChunk",
    "ToolResultChunk",
    "WithdrawnChunk",
    "chunks",
    "chunks_async",
    "invalid_input_result",
    "printable",
    "text_stream",
    "text_stream_async",
]


def chunks(
    source: Source,
    *,
    strict: bool = False,
    max_depth: int = MAX_DEPTH,
    max_event_bytes: int = MAX_EVENT_BYTES,
    server_previews: bool = False,
) -> Generator[Chunk, None, None]:
    """Yield what a streamed response adds, as soon as each of its events is whole.

    The source and the other options are those of `accumulate`. The last chunk is `done`,
    unless a `StreamError` is raised in its place. With `server_previews`, the calls that
    the server runs give a start and previews too.
    """
    reader = Reader(strict=strict, max_depth=max_depth, max_event_bytes=max_event_bytes)
    live = LiveReader(reader, server_previews=server_previews)
    with closing(pieces(source)) as stream:
        for piece in stream:
            yield from live.step(piece)


async def chunks_async(
    source: AsyncSource,
    *,
    strict: bool = False,
    max_depth: int = MAX_DEPTH,
    max_event_bytes: int = MAX_EVENT_BYTES,
    server_previews: bool = False,
) -> AsyncGenerator[Chunk, None]:
    """Like `chunks`, for async sources as well."""
    reader = Reader(strict=strict, max_depth=max_depth, max_event_bytes=max_event_bytes)
    live = LiveReader(reader, server_previews=server_previews)
    async with aclosing(pieces_async(source)) as stream:
        async for piece in stream:
            for chunk in live.step(piece):
                yield chunk


def text_stream(source: Source, **options: Any) -> Generator[str, None, None]:
    """Yield only the pieces of text, for printing. Raises as `chunks` does."""
    with closing(chunks(source, **options)) as stream:
        for chunk in stream:
            if chunk.type == "text":
                yield chunk.text


async def text_stream_async(source: AsyncSource, **options: Any) -> AsyncGenerator[str, None]:
    """Like `text_stream`, for async sources as well."""
    async with aclosing(chunks_async(source, **options)) as stream:
        async for chunk in stream:
            if chunk.type == "text":
                yield chunk.text
