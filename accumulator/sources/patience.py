"""How long to go on reading once the message has all but ended.

Some gateways never close a stream, or ping for ever. Yet it cannot simply be dropped at
`message_stop`: a connection is reused only if its response was read to the end, and what
follows may be a second message.
"""

import socket
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import suppress
from contextvars import copy_context
from time import monotonic
from types import GeneratorType
from typing import Any, NamedTuple

from accumulator.fold.rules import MessageAccumulator
from accumulator.sources.batches import batched, batched_async

SECONDS_AFTER_STOP_REASON = 3.0
SECONDS_AFTER_MESSAGE_STOP = 0.5
_EVENTS_AFTER_STOP_REASON = 100_000  # For pings that come with no wait at all.
_BYTES_AFTER_MESSAGE_STOP = 1024 * 1024


class Demand(NamedTuple):
    """What a reader wants of its source."""

    fold: MessageAccumulator  # Its end is the end of the reading.
    in_batches: bool = False


class _Patience:
    """Runs out when the source has kept us waiting too long, with the message at one stage."""

    def __init__(self, fold: MessageAccumulator) -> None:
        self._fold, self._stage = fold, ""
        self._asked_at = self._waited = 0.0
        self._first_event = 0

    def allows_asking(self) -> bool:
        fold = self._fold
        if fold.stage != self._stage:
            self._stage, self._waited, self._first_event = fold.stage, 0.0, fold.event_number
        self._asked_at = monotonic()
        is_flood = fold.event_number - self._first_event > _EVENTS_AFTER_STOP_REASON
        return self._waited < SECONDS_AFTER_STOP_REASON and not is_flood

    def got_answer(self) -> None:
        self._waited += monotonic() - self._asked_at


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
    async for item in batched_async(items) if demand.in_batches else items:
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


async def _last_bytes_async(chunks: AsyncIterator[bytes]) -> bytearray:
    from anyio import move_on_after

    rest = bytearray()
    with move_on_after(SECONDS_AFTER_MESSAGE_STOP):
        async for chunk in chunks:
            rest += chunk
            if len(rest) > _BYTES_AFTER_MESSAGE_STOP:
                break
    return rest


def _last_chunks(chunks: Iterator[bytes], response: Any) -> Iterator[bytes]:
    """A read that blocks cannot be given a new timeout, so another thread does it."""
    if not _needs_its_end(response):
        return
    rest, failures, is_late = bytearray(), [], False

    def read_on() -> None:
        try:
            for chunk in chunks:
                rest.extend(chunk)
                if is_late or len(rest) > _BYTES_AFTER_MESSAGE_STOP:
                    break
        except Exception as error:
            failures.append(error)

    reader = threading.Thread(target=copy_context().run, args=(read_on,), daemon=True)
    reader.start()
    reader.join(SECONDS_AFTER_MESSAGE_STOP)
    if is_late := reader.is_alive():
        _hang_up(response)
    if rest:
        yield bytes(rest)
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
        if hasattr(response, "raw"):  # Of `requests`.
            response.raw.shutdown()
        elif connection := _own_connection(response):
            # Not its own method, which in TLS would pull the session from under the reader.
            socket.socket.shutdown(connection.get_extra_info("socket"), socket.SHUT_RDWR)
