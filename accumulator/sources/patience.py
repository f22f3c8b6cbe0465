"""How long to go on reading once the message has all but ended.

Some gateways never close a stream, or ping for ever. Yet it cannot simply be dropped at
`message_stop`: a connection is reused only if its response was read to the end, and what
follows may be a second message.
"""

import threading
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import suppress
from contextvars import copy_context
from time import monotonic
from types import AsyncGeneratorType, GeneratorType
from typing import Any, NamedTuple

from accumulator.fold.rules import MessageAccumulator
from accumulator.sources.batches import batched, batched_async

SECONDS_WITHOUT_NEWS = 5.0
SECONDS_AFTER_MESSAGE_STOP = 0.5
_PINGS_AT_LEAST = 3  # A server that is merely slow sends fewer.
_PINGS_AT_MOST = 100_000  # For those that come with no wait at all.
_LENGTH_AFTER_MESSAGE_STOP = 1024 * 1024


class Demand(NamedTuple):
    """What a reader wants of its source."""

    fold: MessageAccumulator  # Its end is the end of the reading.
    in_batches: bool = False


class _Patience:
    """Runs out when, after the stop reason, a source goes on and on with nothing but pings."""

    def __init__(self, fold: MessageAccumulator) -> None:
        self._fold, self._size = fold, -1
        self._asked_at = self._waited = 0.0
        self._answers = self._last_news = 0

    def allows_asking(self) -> bool:
        fold = self._fold
        if fold.size != self._size:  # Any other event adds to it.
            self._size, self._last_news = fold.size, fold.event_number
            self._waited, self._answers = 0.0, 0
        self._asked_at = monotonic()
        is_late = self._waited >= SECONDS_WITHOUT_NEWS and self._answers >= _PINGS_AT_LEAST
        return not is_late and fold.event_number - self._last_news <= _PINGS_AT_MOST

    def got_answer(self) -> None:
        self._waited += monotonic() - self._asked_at
        self._answers += 1


def until_over(items: Iterator[Any], demand: Demand, response: Any) -> Generator[Any, None, None]:
    """The items, each of which must be folded before the next is asked for.

    Only a `response` is ever left in the middle of a read. Any other source may be the caller's
    own code, which has a right to run to its end, and in the caller's thread.
    """
    fold, patience = demand.fold, None
    try:
        for item in batched(items) if demand.in_batches else items:
            if patience:
                patience.got_answer()
            yield item
            if fold.stage in ("waiting", "filling"):
                patience = None
            elif fold.stage == "ended" and response is not None:
                yield from _last_chunks(items, response)
                return
            elif not (patience := patience or _Patience(fold)).allows_asking():
                return
    finally:
        if isinstance(items, GeneratorType) and response is None:
            items.close()  # It may hold a connection.


async def until_over_async(
    items: AsyncIterator[Any], demand: Demand, response: Any
) -> AsyncGenerator[Any, None]:
    fold, patience = demand.fold, None
    wanted = batched_async(items) if demand.in_batches else items
    try:
        async for item in wanted:
            if patience:
                patience.got_answer()
            yield item
            if fold.stage in ("waiting", "filling"):
                patience = None
            elif fold.stage == "ended" and response is not None:
                if rest := await _last_bytes_async(items):
                    yield rest
                return
            elif not (patience := patience or _Patience(fold)).allows_asking():
                return
    finally:
        # An event loop that ends closes all its generators at once.
        for generator in wanted, items:
            if isinstance(generator, AsyncGeneratorType) and not generator.ag_running:
                await generator.aclose()


async def _last_bytes_async(chunks: AsyncIterator[bytes]) -> bytes:
    from anyio import move_on_after

    rest = bytearray()
    with move_on_after(SECONDS_AFTER_MESSAGE_STOP):
        async for chunk in chunks:
            rest += chunk
            if len(rest) > _LENGTH_AFTER_MESSAGE_STOP:
                break
    return bytes(rest)


def _last_chunks(chunks: Iterator[Any], response: Any) -> Iterator[Any]:
    """A read that blocks cannot be given a new timeout, so another thread does it."""
    if not _needs_its_end(response):
        return
    rest: list[Any] = []
    failures: list[Exception] = []
    is_late = False

    def read_on() -> None:
        length = 0
        try:
            for chunk in chunks:
                rest.append(chunk)
                if is_late or (length := length + len(chunk)) > _LENGTH_AFTER_MESSAGE_STOP:
                    break
        except Exception as error:
            failures.append(error)
        if is_late and hasattr(response, "extensions"):
            with suppress(Exception):
                response.stream.close()

    reader = threading.Thread(target=copy_context().run, args=(read_on,), daemon=True)
    reader.start()
    reader.join(SECONDS_AFTER_MESSAGE_STOP)
    if is_late := reader.is_alive():
        _hang_up(response)
    yield from rest.copy()
    if failures and not is_late:
        raise failures[0]


def _needs_its_end(response: Any) -> bool:
    """Whether anything is lost by closing it now: a connection, or the OK of a tracing span."""
    if not hasattr(response, "extensions"):  # It is not of httpx, so there is no telling.
        return True
    is_of_middleware = type(response.stream).__module__.startswith("anthropic.lib")
    is_traced = hasattr(response.stream, "stream_observer")
    return bool(_own_connection(response)) or is_of_middleware or is_traced


def _own_connection(response: Any) -> Any:
    """In HTTP/2, responses share their connection."""
    return response.http_version != "HTTP/2" and response.extensions.get("network_stream")


def _hang_up(response: Any) -> None:
    """Wake the thread that waits for the server. Merely to close a socket would not."""
    with suppress(AttributeError, OSError, RuntimeError, ValueError):
        if hasattr(response, "extensions"):
            response.is_closed = True  # Only that thread can close what it is reading.
            if tracing := getattr(response.stream, "stream_observer", None):
                tracing.end("read")  # Or else the span would blame the server for this.
            connection = _own_connection(response).get_extra_info("socket")
        elif hasattr(response, "fp"):  # Of `urllib`.
            connection = response.fp.raw._sock
        else:  # `requests` and boto3 both stand on urllib3.
            (getattr(response, "raw", None) or response._raw_stream).shutdown()
            return
        # Not its own method, which in TLS would pull the session from under the reader.
        import socket  # Not above, as it takes a twentieth of the time that a command starts in.

        socket.socket.shutdown(connection, socket.SHUT_RDWR)
