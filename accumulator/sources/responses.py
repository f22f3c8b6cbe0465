"""The bytes under an HTTP response, and under the streams that the SDK makes of one.

The SDK's events take ten times as long to make as the fold takes, and `messages.stream()` loses
things on the way. So its streams are read from their `.response`, as if they were not there.
"""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import suppress
from typing import Any

from accumulator.fold.errors import InvalidStream
from accumulator.sources.patience import Demand, until_over, until_over_async


def httpx_response(source: Any) -> Any:
    """The response of httpx that this source is, or that the SDK made it from; or else None."""
    # A wrapper from another package may change the events, so it is iterated like any source.
    if type(source).__module__.partition(".")[0] == "anthropic":
        response = getattr(source, "http_response", None) or getattr(source, "response", None)
    else:
        response = source
    if response is None or not hasattr(response, "aiter_raw"):
        return None
    if _is_sdk_stream(source) and response.is_stream_consumed and not _is_loaded(response):
        detail = "the SDK's stream was read before, so its beginning is gone; pass it unread"
        raise InvalidStream("no_message_start", detail)
    return response


def chunks(source: Any, response: Any, demand: Demand) -> Iterator[bytes] | None:
    """The response's bytes, until they are no longer in demand. None if they must be awaited."""
    can_block = _is_loaded(response) or hasattr(response.stream, "__iter__")
    if not can_block or hasattr(source, "__aiter__"):
        return None
    return _chunks(source, response, demand)


def chunks_async(source: Any, response: Any, demand: Demand) -> AsyncGenerator[bytes, None] | None:
    """Like `chunks`. None if they cannot be awaited."""
    if not hasattr(response.stream, "__aiter__") or hasattr(source, "__iter__"):
        return None
    return _chunks_async(source, response, demand)


def _chunks(source: Any, response: Any, demand: Demand) -> Iterator[bytes]:
    raw = response.iter_raw() if _is_plain(response) else response.iter_bytes()
    if is_watched := _is_watched(source, response):
        demand = Demand(demand.fold)  # A batch would falsify the time of the first chunk.
    wanted = until_over(raw, demand, None if _is_loaded(response) else response)
    try:
        if is_watched:
            yield from _beside_sdk(source, wanted)
        elif _is_helper(source):
            kept = []
            for chunk in wanted:
                kept.append(chunk)
                yield chunk
            _put_back(response, kept)
        else:
            yield from wanted
    finally:
        if not response.is_closed:
            response.close()


async def _chunks_async(source: Any, response: Any, demand: Demand) -> AsyncGenerator[bytes, None]:
    raw = response.aiter_raw() if _is_plain(response) else response.aiter_bytes()
    if is_watched := _is_watched(source, response):
        demand = Demand(demand.fold)
    wanted = until_over_async(raw, demand, None if _is_loaded(response) else response)
    is_helper, kept = _is_helper(source), []
    try:
        async for chunk in _beside_sdk_async(source, wanted) if is_watched else wanted:
            if is_helper:
                kept.append(chunk)
            yield chunk
        if is_helper:
            _put_back(response, kept)
    finally:
        await raw.aclose()
        if not response.is_closed:
            await response.aclose()


def _is_sdk_stream(source: Any) -> bool:
    return hasattr(source, "response")


def _is_helper(source: Any) -> bool:
    return hasattr(source, "get_final_message")


def _is_loaded(response: Any) -> bool:
    """Whether all its bytes are in memory, as those of a mock or a cassette may be."""
    return hasattr(response, "_content")


def _is_plain(response: Any) -> bool:
    """Whether its raw bytes need no decoding, which saves a step for each chunk."""
    return not _is_loaded(response) and "content-encoding" not in response.headers


def _put_back(response: Any, kept: list[bytes]) -> None:
    """Let `get_final_message()` still work, at its own cost. The SDK's tool runner calls it."""
    response._content = b"".join(kept)


def _is_watched(source: Any, response: Any) -> bool:
    """Whether something counts on the SDK's events: its tracing, its threads, or a patch."""
    if not _is_sdk_stream(source):
        return False
    for stream in source, getattr(source, "_raw_stream", source):
        iterator = vars(stream).get("_iterator")
        if iterator and getattr(iterator, "__name__", "") != "__stream__":
            return True
    return hasattr(response.stream, "stream_observer")


# A watched stream is iterated for its watcher's sake, while we take the bytes that it reads.
# If the SDK gives up on them, we go on alone.


def _beside_sdk(stream: Any, wanted: Iterator[bytes]) -> Generator[bytes, None, None]:
    seen: deque[bytes] = deque()
    failures: list[Exception] = []

    def tapped() -> Iterator[bytes]:
        try:
            for chunk in wanted:
                seen.append(chunk)
                yield chunk
        except Exception as error:
            failures.append(error)
            raise

    stream.response.iter_bytes = tapped
    with suppress(Exception):
        for _ in stream:
            while seen:
                yield seen.popleft()
    yield from seen
    if failures:
        raise failures[0]
    yield from wanted


async def _beside_sdk_async(
    stream: Any, wanted: AsyncIterator[bytes]
) -> AsyncGenerator[bytes, None]:
    seen: deque[bytes] = deque()
    failures: list[Exception] = []

    async def tapped() -> AsyncIterator[bytes]:
        try:
            async for chunk in wanted:
                seen.append(chunk)
                yield chunk
        except Exception as error:
            failures.append(error)
            raise

    stream.response.aiter_bytes = tapped
    with suppress(Exception):
        async for _ in stream:
            while seen:
                yield seen.popleft()
    for chunk in seen:
        yield chunk
    if failures:
        raise failures[0]
    async for chunk in wanted:
        yield chunk
