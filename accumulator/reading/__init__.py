"""Source in, message out: this joins the wire to the fold."""

from collections.abc import Iterator

from accumulator.fold.shapes import Message
from accumulator.fold.values import MAX_DEPTH, MAX_MESSAGE_BYTES
from accumulator.reading.reader import Reader
from accumulator.sources import AsyncSource, Source
from accumulator.wire import MAX_EVENT_BYTES


def accumulate(
    source: Source,
    *,
    strict: bool = False,
    max_depth: int = MAX_DEPTH,
    max_event_bytes: int = MAX_EVENT_BYTES,
    max_message_bytes: int = MAX_MESSAGE_BYTES,
) -> Message:
    """Fold a streamed response into the body that the unstreamed call returns.

    `source` is a stream of the SDK, an HTTP response, bytes or text, a `Path`, an open file,
    or an iterable of chunks or events; it may hold a cassette, a HAR file or a log of Claude
    Code with one response. Unless the stream is complete this raises a `StreamError`, whose
    `partial` holds what arrived.
    """
    reader = Reader(
        strict=strict,
        max_depth=max_depth,
        max_event_bytes=max_event_bytes,
        max_message_bytes=max_message_bytes,
    )
    return reader.read(source)


async def accumulate_async(
    source: AsyncSource,
    *,
    strict: bool = False,
    max_depth: int = MAX_DEPTH,
    max_event_bytes: int = MAX_EVENT_BYTES,
    max_message_bytes: int = MAX_MESSAGE_BYTES,
) -> Message:
    """Like `accumulate`, for async sources as well."""
    reader = Reader(
        strict=strict,
        max_depth=max_depth,
        max_event_bytes=max_event_bytes,
        max_message_bytes=max_message_bytes,
    )
    return await reader.read_async(source)


def accumulate_all(
    source: Source,
    *,
    strict: bool = False,
    max_depth: int = MAX_DEPTH,
    max_event_bytes: int = MAX_EVENT_BYTES,
    max_message_bytes: int = MAX_MESSAGE_BYTES,
) -> Iterator[Message]:
    """Yield each message of a log or a capture, and raise at the first that is not complete."""
    from accumulator.reading.log_reader import LogReader

    reader = LogReader(
        strict=strict,
        max_depth=max_depth,
        max_event_bytes=max_event_bytes,
        max_message_bytes=max_message_bytes,
    )
    for outcome in reader.outcomes(source):
        if outcome.fault:
            raise outcome.fault
        yield outcome.message
