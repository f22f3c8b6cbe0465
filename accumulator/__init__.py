"""Fold a streamed Anthropic Messages response into the body that the unstreamed call returns."""

from accumulator.fold.errors import (
    Deviation,
    FailedStream,
    IncompleteStream,
    InvalidStream,
    StreamError,
)
from accumulator.fold.rules import MessageAccumulator
from accumulator.fold.shapes import ContentBlock, Event, Message, Usage
from accumulator.live import Chunk, chunks, chunks_async, text_stream, text_stream_async
from accumulator.reading import accumulate, accumulate_all, accumulate_async
from accumulator.reading.check import Finding, check
from accumulator.sources.sdk import to_sdk_message
from accumulator.to_events import to_events

__all__ = [
    "Chunk",
    "ContentBlock",
    "Deviation",
    "Event",
    "FailedStream",
    "Finding",
    "IncompleteStream",
    "InvalidStream",
    "Message",
    "MessageAccumulator",
    "StreamError",
    "Usage",
    "accumulate",
    "accumulate_all",
    "accumulate_async",
    "check",
    "chunks",
    "chunks_async",
    "text_stream",
    "text_stream_async",
    "to_events",
    "to_sdk_message",
]
