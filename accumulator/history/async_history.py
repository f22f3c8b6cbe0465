"""`History` for asyncio: the same store, with all of its work done in threads."""

import asyncio
import os
import threading
from collections.abc import AsyncGenerator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from inspect import isawaitable
from typing import Any, TypeVar

from anyio import CancelScope

from accumulator.fold.shapes import JSONObject, Message
from accumulator.history.errors import HistoryError
from accumulator.history.history import History, Request
from accumulator.history.recording import Recording
from accumulator.history.sending.changes import Replay
from accumulator.history.store.listing import Summary
from accumulator.history.turn import Turn
from accumulator.sources import AsyncSource, read_async

T = TypeVar("T")

_THREADS = 4  # Its own, so that a busy store never starves the loop's default executor.


class AsyncHistory:
    """Each method is that of `History`. The store is opened when it is first used.

    A write that was asked for is carried out even if its task is cancelled.
    """

    def __init__(self, location: str | os.PathLike[str] | History, *, create: bool = True) -> None:
        self._location, self._create = location, create
        self._opening = threading.Lock()
        self._executors: dict[int, ThreadPoolExecutor] = {}
        self._is_closed = False

    async def __aenter__(self) -> "AsyncHistory":
        await self._run(lambda history: None)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._is_closed = True
        await asyncio.to_thread(self._threads().shutdown)
        if isinstance(self._location, History):
            await asyncio.to_thread(self._location.close)

    async def append(
        self,
        conversation: str,
        message: Any,
        *,
        request: Request | None = None,
        expect: int | None = None,
    ) -> Turn:
        return await self._run(
            History.append, conversation, message, request=request, expect=expect
        )

    async def extend(
        self, conversation: str, messages: Iterable[Any], *, expect: int | None = None
    ) -> list[Turn]:
        return await self._run(History.extend, conversation, messages, expect=expect)

    async def record(
        self,
        conversation: str,
        source: AsyncSource,
        *,
        on_event: Callable[[Any], object] | None = None,
        **options: Any,
    ) -> Message:
        """`on_event` may be a coroutine function."""
        async with self.recording(conversation, **options) as recording:
            take = recording.step if on_event else recording.feed
            async with aclosing(read_async(source, recording, take)) as events:
                async for event in events:
                    if on_event and isawaitable(result := on_event(event)):
                        await result
            return recording.finish()

    async def relay(
        self, conversation: str, source: AsyncSource, **options: Any
    ) -> AsyncGenerator[Any, None]:
        async with (
            self.recording(conversation, **options) as recording,
            aclosing(read_async(source, recording, recording.step)) as events,
        ):
            async for event in events:
                yield event
            recording.finish()

    def recording(
        self, conversation: str, **options: Any
    ) -> AbstractAsyncContextManager[Recording]:
        return _RecordingBlock(self, conversation, options)

    async def begin_call(
        self, conversation: str, call_id: str, *, expect: int | None = None
    ) -> bool:
        return await self._run(History.begin_call, conversation, call_id, expect=expect)

    async def fork(self, conversation: str, name: str, *, at: int | None = None) -> None:
        await self._run(History.fork, conversation, name, at=at)

    async def delete(self, conversation: str) -> bool:
        return await self._run(History.delete, conversation)

    async def turns(self, conversation: str) -> list[Turn]:
        return await self._run(History.turns, conversation)

    async def running(self, conversation: str) -> list[Turn]:
        return await self._run(History.running, conversation)

    async def messages(
        self, conversation: str, *, system: Any = None, tools: Any = None
    ) -> list[Any]:
        return await self._run(History.messages, conversation, system=system, tools=tools)

    async def replay(self, conversation: str, *, system: Any = None, tools: Any = None) -> Replay:
        return await self._run(History.replay, conversation, system=system, tools=tools)

    async def conversations(self) -> list[Summary]:
        return await self._run(History.conversations)

    async def usage(self, conversation: str | None = None) -> JSONObject:
        return await self._run(History.usage, conversation)

    def _threads(self) -> ThreadPoolExecutor:
        """Each process has its own: after a fork, the child would wait for the parent's."""
        if (process := os.getpid()) not in self._executors:
            self._executors.setdefault(process, ThreadPoolExecutor(_THREADS, "history"))
        return self._executors[process]

    def _opened(self) -> History:
        with self._opening:
            if not isinstance(self._location, History):
                self._location = History(self._location, create=self._create)
            return self._location

    async def _run(self, method: Callable[..., T], *arguments: Any, **options: Any) -> T:
        if self._is_closed:
            raise HistoryError("the store is closed")
        job = asyncio.wrap_future(
            self._threads().submit(lambda: method(self._opened(), *arguments, **options))
        )
        try:
            return await asyncio.shield(job)
        except asyncio.CancelledError:
            # Whoever cancelled must find the store settled, however often they cancel. Web
            # frameworks do so by anyio, which would cancel this wait without pause.
            with CancelScope(shield=True):
                while not job.done():
                    with suppress(asyncio.CancelledError):
                        await asyncio.wait([job])
            raise


class _RecordingBlock:
    """Not a generator: at its end asyncio would close one at the same time as its user does."""

    def __init__(self, store: AsyncHistory, conversation: str, options: JSONObject) -> None:
        self._store, self._conversation, self._options = store, conversation, options

    async def __aenter__(self) -> Recording:
        self._recording = await self._store._run(
            History._prepare, self._conversation, **self._options
        )
        self._store._opened()._recorder.saver.watch(self._recording)
        return self._recording

    async def __aexit__(self, _: object, cause: BaseException | None, __: object) -> None:
        is_stopped = cause is not None and not isinstance(cause, Exception)
        if not (is_stopped and self._store._is_closed):  # Closing has saved it as a draft.
            await self._store._run(lambda one: one._recorder.conclude(self._recording, cause))
