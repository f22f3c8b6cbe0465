"""`History` for asyncio: the same store, with all of its work done in threads."""

import asyncio
import os
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from functools import partial
from inspect import isawaitable
from typing import Any, TypeVar

from anyio import CancelScope

from accumulator.fold.shapes import JSONObject, Message
from accumulator.fold.values import MAX_DEPTH, MAX_MESSAGE_BYTES
from accumulator.history import following
from accumulator.history.errors import HistoryError
from accumulator.history.history import History, Request
from accumulator.history.recording import Limits, Recording
from accumulator.history.sending.replayer import MendedRequest, Replay
from accumulator.history.store.lease import Lease
from accumulator.history.store.listing import Summary
from accumulator.history.turn import Turn, checked_name
from accumulator.live import Chunk
from accumulator.sources import AsyncSource, read_async
from accumulator.wire import MAX_EVENT_BYTES

T = TypeVar("T")
_Queue = deque[tuple[Future[Any], Callable[[], Any]]]

_THREADS = 4  # For reading, and as many for writing.
_GRACE_SECONDS = 0.5  # How long a task that is cancelled waits for its write.


class _Threads:
    """The store's own, so that it never starves the loop's default executor."""

    def __init__(self) -> None:
        self.opening = threading.Lock()
        self._readers = ThreadPoolExecutor(_THREADS, "history")  # No writer can keep these busy.
        self._writers = ThreadPoolExecutor(_THREADS, "history")
        self._queues: dict[str, _Queue] = {}
        self._queueing = threading.Lock()

    def read(self, work: Callable[[], T]) -> Future[T]:
        return self._readers.submit(work)

    def write(self, conversation: str, work: Callable[[], T]) -> Future[T]:
        """A conversation's writes keep their order, and take one thread however long they wait."""
        job: Future[T] = Future()
        with self._queueing:
            if queue := self._queues.get(conversation):
                queue.append((job, work))
            else:
                self._writers.submit(self._work_off, conversation, queue := deque([(job, work)]))
                self._queues[conversation] = queue
        return job

    def shut_down(self) -> None:
        self._readers.shutdown()
        self._writers.shutdown()

    def _work_off(self, conversation: str, queue: _Queue) -> None:
        while queue:
            job, work = queue[0]
            try:
                report = partial(job.set_result, work())
            except BaseException as error:
                report = partial(job.set_exception, error)
            with self._queueing:
                queue.popleft()
                if not queue:
                    del self._queues[conversation]
            report()  # Only now, or a task that writes without pause could keep this thread.


class AsyncHistory:
    """Each method is that of `History`. The store is opened when it is first used.

    A write that was asked for is carried out even if its task is cancelled.
    """

    def __init__(self, location: str | os.PathLike[str] | History, *, create: bool = True) -> None:
        self._location, self._create = location, create
        self._threads_by_process: dict[int, _Threads] = {}
        self._is_closed = False

    async def __aenter__(self) -> "AsyncHistory":
        await self._history()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        def close() -> None:
            self._threads().shut_down()
            if isinstance(self._location, History):
                self._location.close()

        self._is_closed = True
        await asyncio.shield(asyncio.to_thread(close))

    # Adding turns.

    async def append(
        self,
        conversation: str,
        message: Any,
        *,
        request: Request | None = None,
        expect: int | None = None,
    ) -> Turn:
        return await self._write(
            conversation, lambda h: h.append(conversation, message, request=request, expect=expect)
        )

    async def extend(
        self, conversation: str, messages: Iterable[Any], *, expect: int | None = None
    ) -> list[Turn]:
        return await self._write(
            conversation, lambda h: h.extend(conversation, messages, expect=expect)
        )

    async def record(
        self,
        conversation: str,
        source: AsyncSource,
        *,
        on_event: Callable[[Any], object] | None = None,
        request: Request | None = None,
        expect: int | None = None,
        strict: bool = False,
        max_depth: int = MAX_DEPTH,
        max_event_bytes: int = MAX_EVENT_BYTES,
        max_message_bytes: int = MAX_MESSAGE_BYTES,
    ) -> Message:
        """`on_event` may be a coroutine function."""
        limits = Limits(strict, max_depth, max_event_bytes, max_message_bytes)
        async with _RecordingBlock(self, conversation, request, expect, limits) as recording:
            take = recording.step if on_event else recording.feed
            async with aclosing(read_async(source, recording, take)) as events:
                async for event in events:
                    if on_event and isawaitable(result := on_event(event)):
                        await result
            return recording.finish()

    async def relay(
        self,
        conversation: str,
        source: AsyncSource,
        *,
        request: Request | None = None,
        expect: int | None = None,
        strict: bool = False,
        max_depth: int = MAX_DEPTH,
        max_event_bytes: int = MAX_EVENT_BYTES,
        max_message_bytes: int = MAX_MESSAGE_BYTES,
    ) -> AsyncGenerator[Any, None]:
        limits = Limits(strict, max_depth, max_event_bytes, max_message_bytes)
        block = _RecordingBlock(self, conversation, request, expect, limits)
        async with (
            block as recording,
            aclosing(read_async(source, recording, recording.step)) as events,
        ):
            async for event in events:
                if recording.accumulator.stage == "ended":  # The caller may leave here.
                    await self._release(block.lease, None)
                yield event
            recording.finish()

    def recording(
        self,
        conversation: str,
        *,
        request: Request | None = None,
        expect: int | None = None,
        strict: bool = False,
        max_depth: int = MAX_DEPTH,
        max_event_bytes: int = MAX_EVENT_BYTES,
        max_message_bytes: int = MAX_MESSAGE_BYTES,
    ) -> AbstractAsyncContextManager[Recording]:
        limits = Limits(strict, max_depth, max_event_bytes, max_message_bytes)
        return _RecordingBlock(self, conversation, request, expect, limits)

    # Changing conversations.

    async def begin_call(
        self, conversation: str, call_id: str, *, expect: int | None = None
    ) -> bool:
        return await self._write(
            conversation, lambda h: h.begin_call(conversation, call_id, expect=expect)
        )

    async def set_metadata(self, conversation: str, metadata: Mapping[str, Any]) -> None:
        await self._write(conversation, lambda h: h.set_metadata(conversation, metadata))

    async def compact(
        self, conversation: str, summary: str | None, *, through: int | None = None
    ) -> None:
        await self._write(conversation, lambda h: h.compact(conversation, summary, through=through))

    async def omit_refused(self, conversation: str, error: Exception) -> bool:
        return await self._write(conversation, lambda h: h.omit_refused(conversation, error))

    async def restore(self, conversation: str, *, turn: int | None = None) -> None:
        await self._write(conversation, lambda h: h.restore(conversation, turn=turn))

    async def fork(self, conversation: str, name: str, *, at: int | None = None) -> None:
        await self._write(conversation, lambda h: h.fork(conversation, name, at=at))

    async def delete(self, conversation: str) -> bool:
        return await self._write(conversation, lambda h: h.delete(conversation))

    # Reading.

    async def turns(
        self, conversation: str, *, after: int = 0, limit: int | None = None
    ) -> list[Turn]:
        return await self._read(lambda h: h.turns(conversation, after=after, limit=limit))

    async def running(self, conversation: str) -> list[Turn]:
        return await self._read(lambda h: h.running(conversation))

    async def follow(self, conversation: str) -> AsyncGenerator[Chunk, None]:
        follower = following.Follower(conversation)
        while True:
            sight = await self._read(lambda h: h._database.read(follower.look))
            for chunk in follower.chunks(sight):
                yield chunk
            if follower.is_over:
                return
            await asyncio.sleep(following.POLL_SECONDS)

    async def pending_calls(self, conversation: str) -> list[JSONObject]:
        return await self._read(lambda h: h.pending_calls(conversation))

    async def request(
        self,
        conversation: str,
        *,
        model: str,
        max_tokens: int,
        system: Any = None,
        tools: Any = None,
        **request: Any,
    ) -> MendedRequest:
        request |= {"model": model, "max_tokens": max_tokens, "system": system, "tools": tools}
        return await self._read(lambda h: h.request(conversation, **request))

    async def messages(
        self, conversation: str, *, system: Any = None, tools: Any = None, model: str | None = None
    ) -> list[Any]:
        return (await self.replay(conversation, system=system, tools=tools, model=model)).messages

    async def replay(
        self, conversation: str, *, system: Any = None, tools: Any = None, model: str | None = None
    ) -> Replay:
        return await self._read(
            lambda h: h.replay(conversation, system=system, tools=tools, model=model)
        )

    async def conversations(
        self,
        *,
        prefix: str = "",
        newest_first: bool = False,
        limit: int | None = None,
        after: Summary | None = None,
    ) -> list[Summary]:
        return await self._read(
            lambda h: h.conversations(
                prefix=prefix, newest_first=newest_first, limit=limit, after=after
            )
        )

    async def usage(self, conversation: str | None = None, *, by_model: bool = False) -> JSONObject:
        return await self._read(lambda h: h.usage(conversation, by_model=by_model))

    # For this package alone.

    async def _history(self) -> History:
        if isinstance(self._location, History) and not self._is_closed:
            return self._location
        return await self._read(lambda history: history)

    async def _read(self, work: Callable[[History], T]) -> T:
        return await asyncio.wrap_future(self._threads().read(self._job(work)))

    async def _write(self, conversation: str, work: Callable[[History], T]) -> T:
        job = asyncio.wrap_future(
            self._threads().write(checked_name(conversation), self._job(work))
        )
        try:
            return await asyncio.shield(job)
        except asyncio.CancelledError:
            # Whoever cancelled should find the store settled, however often they cancel. Web
            # frameworks do so by anyio, which would cancel this wait without pause. But a store
            # that is locked must not hold up a timeout, so then the write goes on without us.
            job.add_done_callback(lambda job: job.cancelled() or job.exception())
            deadline = time.monotonic() + _GRACE_SECONDS
            with CancelScope(shield=True):
                while not job.done() and (left := deadline - time.monotonic()) > 0:
                    with suppress(asyncio.CancelledError):
                        await asyncio.wait([job], timeout=left)
            raise

    async def _release(self, lease: Lease, cause: BaseException | None) -> None:
        lease.end(cause)
        if lease.is_settled:
            return
        if not self._is_closed:
            await self._write(lease.conversation, lambda _: lease.release(cause))
        elif isinstance(cause, Exception | None):  # Closing leaves a draft, which is no turn yet.
            await asyncio.to_thread(lease.release, cause)

    def _job(self, work: Callable[[History], T]) -> Callable[[], T]:
        if self._is_closed:
            raise HistoryError("the store is closed")
        return lambda: work(self._opened())

    def _threads(self) -> _Threads:
        """Each process has its own: after a fork, the child would wait for the parent's."""
        if (process := os.getpid()) not in self._threads_by_process:
            self._threads_by_process.setdefault(process, _Threads())
        return self._threads_by_process[process]

    def _opened(self) -> History:
        with self._threads().opening:
            if not isinstance(self._location, History):
                self._location = History(self._location, create=self._create)
            return self._location


class _RecordingBlock:
    """Not a generator: at its end asyncio would close one at the same time as its user does."""

    def __init__(
        self,
        store: AsyncHistory,
        conversation: str,
        request: Request | None,
        expect: int | None,
        limits: Limits,
    ) -> None:
        self._store, self._arguments = store, (conversation, request, expect, limits)

    async def __aenter__(self) -> Recording:
        recording, self.lease = await self._store._read(lambda h: h._prepare(*self._arguments))
        try:
            await self._store._write(
                self.lease.conversation, lambda h: h._begin(recording, self.lease)
            )
        except BaseException as cause:
            await self._store._release(self.lease, cause)
            raise
        return recording

    async def __aexit__(self, _: object, cause: BaseException | None, __: object) -> None:
        await self._store._release(self.lease, cause)
