"""The bytes under an HTTP response, and under the streams that the SDK makes of one.

The SDK's events take ten times as long to make as the fold takes, and `messages.stream()` loses
things on the way. So its streams are read from their `.response`, as if they were not there.
"""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator
from itertools import chain, tee
from typing import Any

from accumulator.fold.errors import InvalidStream
from accumulator.sources.failures import is_lost_connection, is_stream_failure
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


def without_helper(entered: Any) -> Any:
    """Where we have entered `messages.stream()` ourselves, nobody will ask it for its message."""
    is_idle = _is_helper(entered) and (response := httpx_response(entered)) is not None
    return entered._raw_stream if is_idle and not _is_watched(entered, response) else entered


def _chunks(source: Any, response: Any, demand: Demand) -> Iterator[bytes]:
    raw = response.iter_raw() if _is_plain(response) else response.iter_bytes()
    is_watched = _is_watched(source, response)
    wanted = until_over(raw, *_terms(demand, response, is_watched))
    if _is_helper(source) and not is_watched:
        # Its owner closes it, and may first call `get_final_message()`, as the tool runner does.
        ours, theirs = tee(wanted)
        response.iter_bytes = lambda: theirs
        yield from ours
        return
    try:
        yield from _beside_sdk(source, wanted) if is_watched else wanted
    finally:
        if not response.is_closed:
            type(response).close(response)


async def _chunks_async(source: Any, response: Any, demand: Demand) -> AsyncGenerator[bytes, None]:
    raw = response.aiter_raw() if _is_plain(response) else response.aiter_bytes()
    is_watched = _is_watched(source, response)
    wanted = until_over_async(raw, *_terms(demand, response, is_watched))
    if _is_helper(source) and not is_watched:
        kept: list[bytes] = []
        response.aiter_bytes = lambda: _chained(kept, wanted)
        async for chunk in wanted:
            kept.append(chunk)
            yield chunk
        return
    try:
        async for chunk in _beside_sdk_async(source, wanted) if is_watched else wanted:
            yield chunk
    finally:
        await raw.aclose()
        if not response.is_closed:
            await type(response).aclose(response)


def _terms(demand: Demand, response: Any, is_watched: bool) -> tuple[Demand, Any]:
    """A batch would falsify a watcher's timings, and a loaded response keeps nobody waiting."""
    return Demand(demand.fold) if is_watched else demand, None if _is_loaded(response) else response


async def _chained(first: Iterable[bytes], then: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    for chunk in first:
        yield chunk
    async for chunk in then:
        yield chunk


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
# If the SDK gives up on them, we go on alone, so it must not close the response. Whoever then
# asks the SDK for its message gets the SDK's error.


def _beside_sdk(stream: Any, wanted: Iterator[bytes]) -> Iterator[bytes]:
    seen: deque[bytes] = deque()

    def tapped() -> Iterator[bytes]:
        for chunk in wanted:
            seen.append(chunk)
            yield chunk

    def failing(error: Exception) -> Iterator[Any]:
        yield _raise(error)

    stream.response.iter_bytes, stream.response.close = tapped, lambda: None
    try:
        for _ in stream:
            while seen:
                yield seen.popleft()
    except Exception as error:
        while seen:
            yield seen.popleft()
        _unless_sdk_gave_up(error)
        stream._iterator = failing(error)
    yield from chain(seen, wanted)


async def _beside_sdk_async(stream: Any, wanted: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    seen: deque[bytes] = deque()

    async def tapped() -> AsyncIterator[bytes]:
        async for chunk in wanted:
            seen.append(chunk)
            yield chunk

    async def failing(error: Exception) -> AsyncIterator[Any]:
        yield _raise(error)

    async def stay_open() -> None:
        pass

    stream.response.aiter_bytes, stream.response.aclose = tapped, stay_open
    try:
        async for _ in stream:
            while seen:
                yield seen.popleft()
    except Exception as error:
        while seen:
            yield seen.popleft()
        _unless_sdk_gave_up(error)
        stream._iterator = failing(error)
    async for chunk in _chained(seen, wanted):
        yield chunk


def _unless_sdk_gave_up(error: Exception) -> None:
    """Raise what is the connection's failure, or the watcher's own."""
    if is_lost_connection(error) or not is_stream_failure(error):
        raise error


def _raise(error: Exception) -> Any:
    raise error
