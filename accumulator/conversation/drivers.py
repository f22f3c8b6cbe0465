"""The two ways to carry out the loop's actions: by blocking, and by awaiting."""

import asyncio
import time
from collections.abc import AsyncGenerator, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import aclosing
from contextvars import copy_context
from inspect import isawaitable
from threading import Thread
from typing import Any, cast

from accumulator.conversation.actions import (
    Call,
    Raised,
    Read,
    Show,
    Sleep,
    ToolRun,
    Write,
    advance,
)
from accumulator.conversation.base import BaseConversation, Content
from accumulator.conversation.errors import ConversationBusy
from accumulator.conversation.loop import Loop
from accumulator.conversation.tools import log
from accumulator.fold.shapes import Message
from accumulator.history import AsyncHistory, ConversationDeleted, History
from accumulator.history.store.lease import Lease
from accumulator.live import Chunk
from accumulator.sources import read, read_async

_STILL_RUNNING = "another call of this conversation is still running"
_TAKEN_OVER = "a later call of this conversation interrupted this one"


class Conversation(BaseConversation):
    """A conversation with a model, kept in `history` under `name`.

    `tools` are the SDK's tool objects, which are run, and plain dicts, which are only passed on.
    `approve(call)` says whether a call may run. `max_rounds` caps the replies to one prompt.
    A response that breaks off is asked for again `max_retries` times, first after `retry_delay`
    seconds, but not once it has used a server tool, unless `retry_server_calls`. `timeout` is
    the longest silence, in seconds. `token_budget` caps the input tokens of a request.
    Other keywords, here or in one call, go into the request.
    """

    _is_async = False

    def send(self, content: Content, **request: Any) -> Message:
        """Say something, and run tools until the turn ends. Returns the last body."""
        return cast(Message, self._finish(self._plan(content or "", request)))

    def resume(self, **request: Any) -> Message | None:
        """Do what is left undone, if anything. Returns the last body; None if there is no turn."""
        return self._finish(self._plan(None, request))

    def stream(
        self, content: Content | None = None, **request: Any
    ) -> Generator[Chunk, None, None]:
        """`send`, or without content `resume`, as an iterator of chunks. Close it to interrupt."""
        return self._chunks(self._plan(content, request, is_shown=True))

    def _finish(self, loop: Loop) -> Message | None:
        for _ in self._chunks(loop):
            pass
        return loop.body

    def _chunks(self, loop: Loop) -> Generator[Chunk, None, None]:
        """One call at a time. An iterator that was left open gives way, and stores its turn."""
        if self._current:
            if self._current.gi_running:
                raise ConversationBusy(_STILL_RUNNING)
            self._current.close()
        self._current = driver = self._drive(loop)
        yield from driver
        if self._current is not driver:
            raise ConversationBusy(_TAKEN_OVER)

    def _drive(self, loop: Loop) -> Generator[Chunk, None, None]:
        history = cast(History, self._options.history)
        lease = history._lease(self._options.name)
        actions = loop.actions(history, lease)
        outcome: Any = None
        try:
            while (action := advance(actions, outcome)) is not None:
                outcome = None
                try:
                    if isinstance(action, Show):
                        yield action.chunk
                    elif isinstance(action, Sleep):
                        time.sleep(action.seconds)
                    elif isinstance(action, Call):
                        if isawaitable(outcome := action.outcome()):  # It would pass for a yes.
                            raise TypeError("an async function needs AsyncConversation")
                    else:
                        with action.send() as response:
                            action.begin(response)
                            yield from read(response, action.recording, action.read)
                except Exception as error:
                    outcome = Raised(error)
            lease.release(None)
        except BaseException as cause:
            lease.release(cause)
            raise


class AsyncConversation(BaseConversation):
    """`Conversation` for asyncio. A tool or an `approve` that is not async runs in a thread."""

    _is_async = True

    async def send(self, content: Content, **request: Any) -> Message:
        return cast(Message, await self._finish(self._plan(content or "", request)))

    async def resume(self, **request: Any) -> Message | None:
        return await self._finish(self._plan(None, request))

    def stream(self, content: Content | None = None, **request: Any) -> AsyncGenerator[Chunk, None]:
        return self._chunks(self._plan(content, request, is_shown=True))

    async def _finish(self, loop: Loop) -> Message | None:
        async for _ in self._chunks(loop):
            pass
        return loop.body

    async def _chunks(self, loop: Loop) -> AsyncGenerator[Chunk, None]:
        # After a `break`, asyncio closes an iterator in a task of its own, and only later.
        async with self._closing:
            if self._current:
                if self._current.ag_running:
                    raise ConversationBusy(_STILL_RUNNING)
                await self._current.aclose()
            driver: Any = self._drive(loop)
            self._current = driver
        try:
            async for chunk in driver:
                yield chunk
        except GeneratorExit:
            async with self._closing:
                if not driver.ag_running:  # An event loop that ends closes both at once.
                    await driver.aclose()
            raise
        if self._current is not driver:
            raise ConversationBusy(_TAKEN_OVER)

    async def _drive(self, loop: Loop) -> AsyncGenerator[Chunk, None]:
        store = cast(AsyncHistory, self._options.history)
        history = await store._history()
        lease = history._lease(self._options.name)
        actions = loop.actions(history, lease)
        outcome: Any = None
        try:
            while (action := advance(actions, outcome)) is not None:
                outcome = None
                try:
                    if isinstance(action, Show):
                        yield action.chunk
                    elif isinstance(action, Sleep):
                        await asyncio.sleep(action.seconds)
                    elif isinstance(action, Call):
                        outcome = await _without_blocking(action, store, lease)
                    else:
                        async with (
                            action.send() as response,
                            aclosing(read_async(response, action.recording, action.read)) as chunks,
                        ):
                            action.begin(response)
                            async for chunk in chunks:
                                yield chunk
                except Exception as error:
                    outcome = Raised(error)
        except BaseException as cause:
            await store._release(lease, cause)
            raise
        await store._release(lease, None)


async def _without_blocking(call: Call, store: AsyncHistory, lease: Lease) -> Any:
    if isinstance(call, Read):
        return await store._read(lambda _: call.outcome())
    if isinstance(call, Write):
        return await store._write(lease.conversation, lambda _: call.outcome())
    outcome = call.outcome() if call.is_async else await _in_own_thread(call, lease)
    return await outcome if isawaitable(outcome) else outcome


async def _in_own_thread(call: Call, lease: Lease) -> Any:
    """The loop has few threads and needs them to connect. Slow tools would take them all."""
    executor = ThreadPoolExecutor(1, "conversation")
    job = executor.submit(copy_context().run, call.outcome)
    executor.shutdown(wait=False)
    try:
        return await asyncio.wrap_future(job)
    except asyncio.CancelledError:
        if isinstance(call, ToolRun) and not job.cancel():  # A thread cannot be stopped.
            Thread(target=_store_late, args=(call, job, lease), name="conversation").start()
        raise


def _store_late(run: ToolRun, job: Future[Any], lease: Lease) -> None:
    """The lease does not wait for this: a tool that hangs must not keep the conversation busy."""
    try:
        if not isawaitable(outcome := job.result()):
            lease.add_when_idle(run.as_turn(outcome))
    except ConversationDeleted:
        pass
    except Exception as error:
        log.warning("could not store the result of a tool whose task was cancelled: %s", error)
