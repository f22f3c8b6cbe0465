"""Whatever a user has in hand, as one sequence of pieces. This is all of the package's input."""

import io
import os
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
)
from contextlib import AbstractAsyncContextManager, AbstractContextManager, closing
from functools import partial
from inspect import isawaitable, iscoroutinefunction
from typing import IO, Any, NamedTuple, Protocol

from accumulator.wire.base import PIECE_BYTES, slices
from accumulator.wire.failures import is_stream_failure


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
    http_status: int | None = None  # Where the source was an HTTP response.


def pieces(source: Source) -> Generator[Any, None, None]:
    """The chunks or events of a source, each as soon as it is there, and then an `End`."""
    if isinstance(source, os.PathLike):
        with open(source, "rb") as file:
            yield from pieces(file)
    elif (items := _items(source)) is not None:
        try:
            yield from items
        except Exception as error:
            if not is_stream_failure(error):
                raise
            yield End(error)
        else:
            yield End(http_status=_http_status(source))
    elif isinstance(source, AbstractContextManager):  # `client.messages.stream(...)`
        with source as entered:
            yield from pieces(_entered(source, entered))
    else:
        raise _unreadable(source)


async def pieces_async(source: AsyncSource) -> AsyncGenerator[Any, None]:
    """Like `pieces`, without blocking the event loop."""
    if isawaitable(source) and not isinstance(source, AbstractAsyncContextManager):
        source = await source
    if (items := _items_async(source)) is not None:
        try:
            async for item in items:
                yield item
        except Exception as error:
            if not is_stream_failure(error):
                raise
            yield End(error)
        else:
            yield End(http_status=_http_status(source))
    elif isinstance(source, AbstractAsyncContextManager):
        async with source as entered:
            async for piece in pieces_async(_entered(source, entered)):
                yield piece
    elif isinstance(source, (os.PathLike, io.IOBase)):
        from asyncio import to_thread

        with closing(pieces(source)) as blocking:
            while not isinstance(piece := await to_thread(next, blocking), End):
                yield piece
        yield piece
    else:
        for piece in pieces(source):  # type: ignore[arg-type]
            yield piece


def _items(source: Any) -> Iterable[Any] | None:
    if isinstance(source, (dict, Mapping)) or hasattr(source, "model_fields_set"):
        return (source,)  # An unstreamed body, as a dict or as an object of the SDK.
    if isinstance(source, (bytes, str, bytearray, memoryview)):
        return slices(source, PIECE_BYTES)
    if isinstance(source, AsyncIterable) and not isinstance(source, Iterable):
        return None
    if hasattr(source, "iter_bytes"):  # A response of the SDK or of httpx.
        chunks = source.iter_bytes()
        return chunks if isinstance(chunks, Iterable) else None
    if hasattr(source, "read"):
        # `read` would wait for a full buffer, and so hold back a stream that comes by a pipe.
        name = "readline" if isinstance(source, io.TextIOBase) else "read1"
        return _until_empty(partial(getattr(source, name, source.read), PIECE_BYTES))
    return source if isinstance(source, Iterable) else None


def _items_async(source: Any) -> AsyncIterable[Any] | None:
    for name in "aiter_bytes", "iter_bytes":
        if hasattr(source, name) and isinstance(chunks := getattr(source, name)(), AsyncIterable):
            return chunks
    if hasattr(getattr(source, "content", None), "iter_any"):  # A response of aiohttp.
        return _items_async(source.content)
    if iscoroutinefunction(getattr(source, "read", None)):  # Its lines may have a length limit.
        return _until_empty_async(partial(source.read, PIECE_BYTES))
    return source if isinstance(source, AsyncIterable) else None


def _http_status(source: Any) -> int | None:
    status = getattr(source, "status_code", None) or getattr(source, "status", None)
    return status if isinstance(status, int) else None


def _until_empty(read: Any) -> Iterator[Any]:
    while chunk := read():
        yield chunk


async def _until_empty_async(read: Any) -> AsyncIterator[Any]:
    while chunk := await read():
        yield chunk


def _entered(manager: object, entered: Any) -> Any:
    if entered is manager:  # It was no source before, so it is none now.
        raise _unreadable(manager)
    return entered


def _unreadable(source: object) -> TypeError:
    is_async = isinstance(source, (AsyncIterable, AbstractAsyncContextManager)) or isawaitable(
        source
    )
    advice = (
        "use the async function" if is_async else "pass bytes, text, a Path, a file or an iterable"
    )
    return TypeError(f"cannot read a stream from {type(source).__name__}: {advice}")
