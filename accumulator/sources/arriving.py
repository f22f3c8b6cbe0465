"""Sources that are still arriving: responses, pipes and generators."""

import io
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, Iterator
from functools import partial
from inspect import iscoroutinefunction
from typing import Any

from accumulator.fold.rules import MessageAccumulator
from accumulator.sources import Receiver, http_status, responses, until_empty
from accumulator.sources.patience import Demand, until_over, until_over_async
from accumulator.wire.base import PIECE_BYTES


def arriving(source: Any, reader: Receiver | None) -> Iterator[Any] | None:
    if (response := responses.httpx_response(source)) is not None:
        return responses.chunks(source, response, _demand(reader, response))
    if isinstance(source, AsyncIterable) and not isinstance(source, Iterable):
        return None
    if hasattr(source, "iter_bytes"):
        items = source.iter_bytes()
    elif getattr(source, "_content_consumed", True) is False and hasattr(source.raw, "read1"):
        # A response of `requests`, whose own iterator waits until it has a full block.
        items = until_empty(partial(source.raw.read1, PIECE_BYTES, decode_content=True))
    elif hasattr(source, "read"):
        # `read` would wait for a full buffer, and so hold back a stream that comes by a pipe.
        name = "readline" if isinstance(source, io.TextIOBase) else "read1"
        items = until_empty(partial(getattr(source, name, source.read), PIECE_BYTES))
    else:
        items = source
    if not isinstance(items, Iterable):
        return None
    is_of_boto3 = type(source).__name__ == "EventStream"
    response = source if http_status(source) or is_of_boto3 else None
    return until_over(iter(items), _demand(reader, response), response)


def arriving_async(source: Any, reader: Receiver) -> AsyncGenerator[Any, None] | None:
    if (response := responses.httpx_response(source)) is not None:
        return responses.chunks_async(source, response, _demand(reader, response))
    body = source.content if hasattr(getattr(source, "content", None), "iter_any") else source
    if hasattr(body, "aiter_bytes"):
        items = body.aiter_bytes()
    elif iscoroutinefunction(getattr(body, "read", None)):  # Its lines may have a length limit.
        items = _until_empty_async(partial(body.read, PIECE_BYTES))
    elif isinstance(body, AsyncIterable):
        items = body
    else:
        return None
    response = source if http_status(source) else None
    return until_over_async(aiter(items), _demand(reader, response), response)


def _demand(reader: Receiver | None, response: Any) -> Demand:
    """Tell the reader of its response, and ask what it wants of it."""
    if reader is not None:
        reader.response = response
    if reader is None or reader.is_log:
        return Demand(MessageAccumulator())  # It is fed nothing, so it never ends.
    return Demand(reader.accumulator, reader.takes_batches)


async def _until_empty_async(read: Any) -> AsyncIterator[Any]:
    while chunk := await read():
        yield chunk
