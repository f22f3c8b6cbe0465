"""A response while it arrives: source in, chunks out."""

from collections.abc import AsyncGenerator, Generator

from accumulator.fold.values import MAX_DEPTH, MAX_MESSAGE_BYTES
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
from accumulator.live.tool_results import invalid_input_result
from accumulator.reading.reader import Reader
from accumulator.sources import AsyncSource, End, Source, read, read_async
from accumulator.wire import MAX_EVENT_BYTES
from accumulator.wire.display import printable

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
    max_message_bytes: int = MAX_MESSAGE_BYTES,
    server_previews: bool = False,
) -> Generator[Chunk, None, None]:
    """Yield what a streamed response adds, as soon as each of its events is whole.

    The source and the other options are those of `accumulate`. The last chunk is `done`,
    unless a `StreamError` is raised in its place. With `server_previews`, the calls that
    the server runs give a start and previews too.
    """
    reader = Reader(
        strict=strict,
        max_depth=max_depth,
        max_event_bytes=max_event_bytes,
        max_message_bytes=max_message_bytes,
    )
    return read(source, reader, LiveReader(reader, server_previews=server_previews).step)


def chunks_async(
    source: AsyncSource,
    *,
    strict: bool = False,
    max_depth: int = MAX_DEPTH,
    max_event_bytes: int = MAX_EVENT_BYTES,
    max_message_bytes: int = MAX_MESSAGE_BYTES,
    server_previews: bool = False,
) -> AsyncGenerator[Chunk, None]:
    """Like `chunks`, for async sources as well."""
    reader = Reader(
        strict=strict,
        max_depth=max_depth,
        max_event_bytes=max_event_bytes,
        max_message_bytes=max_message_bytes,
    )
    return read_async(source, reader, LiveReader(reader, server_previews=server_previews).step)


def text_stream(
    source: Source,
    *,
    strict: bool = False,
    max_depth: int = MAX_DEPTH,
    max_event_bytes: int = MAX_EVENT_BYTES,
    max_message_bytes: int = MAX_MESSAGE_BYTES,
) -> Generator[str, None, None]:
    """Yield only the pieces of text, for printing. Raises as `chunks` does."""
    reader = Reader(
        strict=strict,
        max_depth=max_depth,
        max_event_bytes=max_event_bytes,
        max_message_bytes=max_message_bytes,
    )
    return read(source, reader, LiveReader(reader).text)


def text_stream_async(
    source: AsyncSource,
    *,
    strict: bool = False,
    max_depth: int = MAX_DEPTH,
    max_event_bytes: int = MAX_EVENT_BYTES,
    max_message_bytes: int = MAX_MESSAGE_BYTES,
) -> AsyncGenerator[str, None]:
    """Like `text_stream`, for async sources as well."""
    reader = Reader(
        strict=strict,
        max_depth=max_depth,
        max_event_bytes=max_event_bytes,
        max_message_bytes=max_message_bytes,
    )
    return read_async(source, reader, LiveReader(reader).text)
