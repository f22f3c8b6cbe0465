"""Fold a streamed Anthropic Messages response into the body that the unstreamed call returns."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from accumulator.fold.errors import (
    Deviation,
    FailedStream,
    IncompleteStream,
    InvalidStream,
    StreamError,
)
from accumulator.fold.rules import MessageAccumulator
from accumulator.fold.shapes import ContentBlock, Event, Message, Usage
from accumulator.reading import accumulate, accumulate_all, accumulate_async
from accumulator.reading.check import Finding, check
from accumulator.sources.sdk import to_sdk_message

if TYPE_CHECKING:
    from accumulator.live import Chunk, chunks, chunks_async, text_stream, text_stream_async
    from accumulator.wire.to_events import to_events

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


def __getattr__(name: str) -> Any:
    """What a plain fold does not need is loaded when it is first used."""
    if name == "live":
        return import_module("accumulator.live")
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(
        "accumulator.wire.to_events" if name == "to_events" else "accumulator.live"
    )
    return globals().setdefault(name, getattr(module, name))
