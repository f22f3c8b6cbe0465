"""Source in, message out: this joins the wire to the fold."""

from collections.abc import Iterator
from contextlib import aclosing, closing

from accumulator.fold.shapes import Message
from accumulator.fold.values import MAX_DEPTH
from accumulator.reading.log_reader import LogReader
from accumulator.reading.reader import Reader
from accumulator.wire import MAX_EVENT_BYTES
from accumulator.wire.sources import AsyncSource, Source, pieces, pieces_async


def accumulate(
    source: Source,
    *,
    strict: bool = False,
    max_depth: int = MAX_DEPTH,
    max_event_bytes: int = MAX_EVENT_BYTES,
) -> Message:
    """Fold a streamed response into the body that the unstreamed call returns.

    `source` is the stream as bytes or text, a `Path`, an open file, an HTTP response, or
    an iterable of chunks, of event dicts or of the SDK's events. Unless the stream is
    complete this raises a `StreamError`, whose `partial` holds what arrived.
    """
    reader = Reader(strict=strict, max_depth=max_depth, max_event_bytes=max_event_bytes)
    with closing(pieces(source)) as stream:
        for piece in stream:
            reader.feed(piece)
    return reader.finish()


async def accumulate_async(
    source: AsyncSource,
    *,
    strict: bool = False,
    max_depth: int = MAX_DEPTH,
    max_event_bytes: int = MAX_EVENT_BYTES,
) -> Message:
    """Like `accumulate`, for async sources as well."""
    reader = Reader(strict=strict, max_depth=max_depth, max_event_bytes=max_event_bytes)
    async with aclosing(pieces_async(source)) as stream:
        async for piece in stream:
            reader.feed(piece)
    return reader.finish()


def accumulate_all(
    source: Source,
    *,
    strict: bool = False,
    max_depth: int = MAX_DEPTH,
    max_event_bytes: int = MAX_EVENT_BYTES,
) -> Iterator[Message]:
    """Yield each message of a log as it ends, and raise at the first that is not complete."""
    reader = LogReader(strict=strict, max_depth=max_depth, max_event_bytes=max_event_bytes)
    with closing(pieces(source)) as stream:
        for piece in stream:
            yield from reader.messages(piece)
            reader.deviations.clear()  # Nobody can ask for them, and a log may be endless.
