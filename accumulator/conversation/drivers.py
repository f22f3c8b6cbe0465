"""The two ways to carry out the loop's steps: by blocking, and by awaiting."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from contextlib import aclosing, closing
from inspect import isawaitable, iscoroutinefunction
from typing import Any, ClassVar, cast

from anthropic import NotGiven, Omit, Timeout, not_given

from accumulator.conversation.content import prompt_turn
from accumulator.conversation.errors import ConversationBusy
from accumulator.conversation.loop import Loop, Settings
from accumulator.conversation.request import Endpoint
from accumulator.conversation.steps import Call, Raised, Show, Sleep, Steps, advance
from accumulator.conversation.tools import Toolbox
from accumulator.fold.shapes import JSONObject, Message
from accumulator.history import AsyncHistory, History
from accumulator.live import Chunk
from accumulator.wire.sources import pieces, pieces_async

Content = str | Iterable[Any]  # Text, or the blocks of a user message.

_STILL_RUNNING = "another call of this conversation is still running"
_TAKEN_OVER = "a later call of this conversation interrupted this one"


class _Base:
    _is_async: ClassVar[bool]

    def __init__(
        self,
        client: Any,
        history: History | AsyncHistory,
        name: str,
        *,
        model: str,
        max_tokens: int,
        tools: Iterable[Any] = (),
        approve: Callable[[JSONObject], object] | None = None,
        stream: bool = True,
        max_rounds: int = 25,
        max_retries: int = 2,
        retry_delay: float = 0.5,
        retry_server_calls: bool = False,
        timeout: float | Timeout | NotGiven | None = not_given,
        token_budget: int | None = None,
        **request: Any,
    ) -> None:
        endpoint, toolbox = Endpoint(client), Toolbox(tools)
        if not isinstance(history, (History, AsyncHistory)):
            raise TypeError(f"a conversation needs a History, not {type(history).__name__}")
        if max_rounds < 1 or max_retries < 0 or retry_delay < 0:
            raise ValueError("max_rounds must be positive, and the retry options not negative")
        if self._is_async:
            if not endpoint.is_async:
                raise TypeError("AsyncConversation needs an async client, such as AsyncAnthropic")
            history = AsyncHistory(history) if isinstance(history, History) else history
        elif endpoint.is_async or isinstance(history, AsyncHistory):
            raise TypeError("an async client or an AsyncHistory needs AsyncConversation")
        elif any(iscoroutinefunction(tool.call) for tool in toolbox.runnable.values()):
            raise TypeError("an async tool needs AsyncConversation")
        self._settings = Settings(
            endpoint,
            history,
            name,
            toolbox,
            approve,
            max_rounds,
            max_retries,
            retry_delay,
            retry_server_calls,
            token_budget,
        )
        self._keywords = _checked(request) | {
            "model": model,
            "max_tokens": max_tokens,
            "tools": toolbox.definitions or not_given,
            "stream": stream,
            "timeout": timeout,
        }
        self._current: Any = None  # The driver of the latest call.
        self._closing = asyncio.Lock()

    def _plan(
        self, content: Content | None, request: JSONObject, *, is_shown: bool = False
    ) -> tuple[Loop, Steps[None]]:
        given = (self._keywords | _checked(request)).items()
        keywords = {key: value for key, value in given if not isinstance(value, (NotGiven, Omit))}
        loop = Loop(self._settings, keywords, is_shown=is_shown)
        return loop, loop.steps(None if content is None else prompt_turn(content))


class Conversation(_Base):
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
        return cast(Message, self._finish(*self._plan(content or "", request)))

    def resume(self, **request: Any) -> Message | None:
        """Do what is left undone, if anything. Returns the last body; None if there is no turn."""
        return self._finish(*self._plan(None, request))

    def stream(
        self, content: Content | None = None, **request: Any
    ) -> Generator[Chunk, None, None]:
        """`send`, or without content `resume`, as an iterator of chunks. Close it to interrupt."""
        return self._chunks(self._plan(content, request, is_shown=True)[1])

    def _finish(self, loop: Loop, steps: Steps[None]) -> Message | None:
        for _ in self._chunks(steps):
            pass
        return loop.body

    def _chunks(self, steps: Steps[None]) -> Generator[Chunk, None, None]:
        """One call at a time. An iterator that was left open gives way, and stores its turn."""
        if self._current:
            if self._current.gi_running:
                raise ConversationBusy(_STILL_RUNNING)
            self._current.close()
        self._current = driver = self._drive(steps)
        yield from driver
        if self._current is not driver:
            raise ConversationBusy(_TAKEN_OVER)

    def _drive(self, steps: Steps[None]) -> Generator[Chunk, None, None]:
        history, name = self._settings.history, self._settings.name
        outcome: Any = None
        while (step := advance(steps, outcome)) is not None:
            outcome = None
            try:
                if isinstance(step, Show):
                    yield step.chunk
                elif isinstance(step, Sleep):
                    time.sleep(step.seconds)
                elif isinstance(step, Call):
                    if isawaitable(outcome := step.outcome()):  # It would pass for a yes.
                        raise TypeError("an async function needs AsyncConversation")
                else:
                    with (
                        history.recording(name, expect=step.expect) as recording,
                        step.send() as response,
                        closing(pieces(response)) as stream,
                    ):
                        step.begin(recording, response)
                        for piece in stream:
                            yield from step.read(piece)
                    outcome = recording.turn
            except Exception as error:
                outcome = Raised(error)


class AsyncConversation(_Base):
    """`Conversation` for asyncio. A tool or an `approve` that is not async runs in a thread."""

    _is_async = True

    async def send(self, content: Content, **request: Any) -> Message:
        return cast(Message, await self._finish(*self._plan(content or "", request)))

    async def resume(self, **request: Any) -> Message | None:
        return await self._finish(*self._plan(None, request))

    def stream(self, content: Content | None = None, **request: Any) -> AsyncGenerator[Chunk, None]:
        return self._chunks(self._plan(content, request, is_shown=True)[1])

    async def _finish(self, loop: Loop, steps: Steps[None]) -> Message | None:
        async for _ in self._chunks(steps):
            pass
        return loop.body

    async def _chunks(self, steps: Steps[None]) -> AsyncGenerator[Chunk, None]:
        # After a `break`, asyncio closes an iterator in a task of its own, and only later.
        async with self._closing:
            if self._current:
                if self._current.ag_running:
                    raise ConversationBusy(_STILL_RUNNING)
                await self._current.aclose()
            driver: Any = self._drive(steps)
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

    async def _drive(self, steps: Steps[None]) -> AsyncGenerator[Chunk, None]:
        history, name = self._settings.history, self._settings.name
        outcome: Any = None
        while (step := advance(steps, outcome)) is not None:
            outcome = None
            try:
                if isinstance(step, Show):
                    yield step.chunk
                elif isinstance(step, Sleep):
                    await asyncio.sleep(step.seconds)
                elif isinstance(step, Call):
                    outcome = await _without_blocking(step)
                else:
                    async with (
                        history.recording(name, expect=step.expect) as recording,
                        step.send() as response,
                        aclosing(pieces_async(response)) as stream,
                    ):
                        step.begin(recording, response)
                        async for piece in stream:
                            for chunk in step.read(piece):
                                yield chunk
                    outcome = recording.turn
            except Exception as error:
                outcome = Raised(error)


async def _without_blocking(call: Call) -> Any:
    outcome = call.outcome() if call.is_async else await asyncio.to_thread(call.outcome)
    return await outcome if isawaitable(outcome) else outcome


def _checked(request: JSONObject) -> JSONObject:
    if taken := request.keys() & {"messages", "tools"}:
        raise TypeError(f"{min(taken)} cannot be given here: the conversation supplies them")
    return request
