"""Whatever a user has in hand, as one sequence of pieces. This is all of the package's input.

A piece is a chunk of bytes or text, an event, or the `End`. `read` hands them to a reader.
"""

import io
import os
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
)
from contextlib import AbstractAsyncContextManager, AbstractContextManager, aclosing, closing
from functools import partial
from inspect import isawaitable
from typing import IO, Any, NamedTuple, Protocol, TypeVar

from accumulator.fold.rules import MessageAccumulator
from accumulator.sources.batches import batched_list
from accumulator.sources.failures import is_stream_failure
from accumulator.wire.base import PIECE_BYTES, slices

T = TypeVar("T")

_LARGE_PIECE = 16 * 1024


class _Response(Protocol):
    def iter_bytes(self) -> Any: ...


Source = (
    bytes
    | bytearray
    | memoryview
    | str
    | os.PathLike[str]
    | IO[Any]
    | _Response
    | Iterable[Any]
    | AbstractContextManager[Any]
)
AsyncSource = Source | Awaitable[Any] | AsyncIterable[Any] | AbstractAsyncContextManager[Any]


class End(NamedTuple):
    """The last piece of every source. `cause` is what cut the source short, if anything did."""

    cause: Exception | None = None


class Receiver(Protocol):
    """What a source needs of a reader."""

    is_log: bool  # Then the end of one message is no reason to stop.
    takes_batches: bool  # Then nobody is waiting to see each delta.
    accumulator: MessageAccumulator
    response: Any  # Is set to the HTTP response, where the source has one.


Take = Callable[[Any], Iterable[T] | None]


def read(source: Source, reader: Receiver, take: Take[T]) -> Generator[T, None, None]:
    """Give each piece to `take`, which folds it into `reader`, and yield what that returns."""
    with closing(pieces(source, reader)) as stream:
        for piece in stream:
            if results := take(piece):
                yield from results


def read_all(source: Source, reader: Receiver, take: Callable[[Any], None]) -> None:
    """Like `read`, where there is nothing to yield."""
    for _ in read(source, reader, take):
        pass


async def read_async(
    source: AsyncSource, reader: Receiver, take: Take[T]
) -> AsyncGenerator[T, None]:
    """Like `read`, without blocking the event loop."""
    async with aclosing(_pieces_async(source, reader)) as stream:
        async for piece in stream:
            for result in take(piece) or ():
                yield result


def pieces(source: Any, reader: Receiver | None = None) -> Generator[Any, None, None]:
    """The pieces of a source, each as soon as it is there. Without a reader, all of them."""
    if isinstance(source, os.PathLike):
        with open(source, "rb") as file:
            yield from until_empty(partial(file.read1, PIECE_BYTES))
        yield End()
    elif (items := _in_memory(source)) is not None:
        is_batched = reader and reader.takes_batches
        yield from batched_list(items) if is_batched and isinstance(items, list) else items
        yield End()
    elif (items := _arriving(source, reader)) is not None:
        try:
            yield from items
        except Exception as error:
            yield _end_by(error)
        else:
            yield End()
    elif isinstance(source, AbstractContextManager):  # `client.messages.stream(...)`
        with source as entered:
            yield from pieces(_entered(source, entered), reader)
    else:
        raise _unreadable(source)


async def _pieces_async(source: Any, reader: Receiver) -> AsyncGenerator[Any, None]:
    from accumulator.sources.arriving import arriving_async

    if isawaitable(source) and not isinstance(source, AbstractAsyncContextManager):
        source = await source
    if (items := arriving_async(source, reader)) is not None:
        try:
            async with aclosing(items):
                async for item in items:
                    yield item
        except Exception as error:
            yield _end_by(error)
        else:
            yield End()
    elif isinstance(source, AbstractAsyncContextManager):
        async with (
            source as entered,
            aclosing(_pieces_async(_entered(source, entered), reader)) as stream,
        ):
            async for piece in stream:
                yield piece
    elif isinstance(source, (os.PathLike, io.IOBase)):
        from asyncio import to_thread

        with closing(pieces(source, reader)) as blocking:
            while not isinstance(piece := await to_thread(next, blocking), End):
                yield piece
        yield piece
    else:
        from anyio.lowlevel import checkpoint

        with closing(pieces(source, reader)) as stream_in_hand:
            for piece in stream_in_hand:
                yield piece
                if isinstance(piece, (bytes, str)) and len(piece) >= _LARGE_PIECE:
                    await checkpoint()  # A source in memory never waits by itself.


def _in_memory(source: Any) -> Iterable[Any] | None:
    if isinstance(source, (bytes, str, bytearray, memoryview)):
        return slices(source, PIECE_BYTES)
    if isinstance(source, (list, tuple)):
        return source
    if isinstance(source, Mapping) or hasattr(source, "model_fields_set"):
        return (source,)  # An unstreamed body, as a dict or as an object of the SDK.
    return None


def _arriving(source: Any, reader: Receiver | None) -> Iterator[Any] | None:
    from accumulator.sources.arriving import arriving  # A command on a file starts without it.

    return arriving(source, reader)


def _end_by(error: Exception) -> End:
    if isinstance(error, UnicodeDecodeError) and error.reason == "unexpected end of data":
        return End()  # A text file that is cut inside a character.
    if not is_stream_failure(error):
        raise error
    return End(error)


def http_status(response: Any) -> int | None:
    status = getattr(response, "status_code", None) or getattr(response, "status", None)
    return status if isinstance(status, int) else None


def until_empty(read: Any) -> Iterator[Any]:
    while chunk := read():
        yield chunk


def _entered(manager: object, entered: Any) -> Any:
    from accumulator.sources.responses import without_helper

    if entered is manager:  # It was no source before, so it is none now.
        raise _unreadable(manager)
    return without_helper(entered)


def _unreadable(source: object) -> TypeError:
    marks = "__aiter__", "__aenter__", "__await__", "aiter_bytes", "iter_bytes"
    if any(hasattr(source, mark) for mark in marks):
        advice = "use the async function"
    else:
        advice = "pass bytes, text, a Path, a file or an iterable"
    return TypeError(f"cannot read a stream from {type(source).__name__}: {advice}")
