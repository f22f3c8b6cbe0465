"""All that a conversation decides, with no I/O: a generator of steps for a driver to carry out.

    store the prompt ─▶ ask ─▶ store the reply ─▶ for each call: mark it, run it, store its result
                         ▲                                                            │
                         └────────────────────────────────────────────────────────────┘

Each thing is stored before the next one begins. So wherever a process stops, the stored turns
show the place, and to resume is only to enter the loop there.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, cast

from anthropic.lib.tools import ToolError

from accumulator.conversation.attempt import Attempt, back_off
from accumulator.conversation.errors import (
    ContextOverflow,
    ConversationBusy,
    TooManyRounds,
    naming_overflow,
)
from accumulator.conversation.position import Position, position
from accumulator.conversation.request import (
    Endpoint,
    context_of,
    forced_choice,
    request_for,
    resumption_after,
)
from accumulator.conversation.steps import Call, Show, Sleep, Steps
from accumulator.conversation.tools import Toolbox, error_result, log
from accumulator.fold.errors import StreamError
from accumulator.fold.grammar import CALL_TYPES, PAUSING_STOP_REASONS
from accumulator.fold.shapes import JSONObject, Message
from accumulator.history import ConversationMoved, Turn, replay
from accumulator.live import DiscardChunk, DoneChunk, ToolResultChunk

_CALLS_ARE_ANSWERED = ("tool_use", "max_tokens", *PAUSING_STOP_REASONS)


@dataclass(frozen=True)
class Settings:
    endpoint: Endpoint
    history: Any
    name: str
    toolbox: Toolbox
    approve: Callable[[JSONObject], object] | None
    max_rounds: int
    max_retries: int
    retry_delay: float
    retry_server_calls: bool
    token_budget: int | None


class Loop:
    """One `send`, `stream` or `resume`. Once its steps are done, `body` is the last reply."""

    def __init__(self, settings: Settings, keywords: JSONObject, *, is_shown: bool) -> None:
        self.body: Message | None = None
        self._settings, self._keywords, self._is_shown = settings, keywords, is_shown
        self._history, self._name = settings.history, settings.name
        self._context = context_of(keywords)
        self._rounds = 0
        self._turns: list[Turn] = []  # What this call has read or stored, from the prompt at least.

    @property
    def _length(self) -> int:
        """How many turns there are, unless someone else has written."""
        return self._turns[-1].number

    def steps(self, prompt: Turn | None) -> Steps[None]:
        at = yield from (self._begin(prompt) if prompt else self._take_up())
        if at:
            yield from self._go_on(at)

    def _begin(self, prompt: Turn) -> Steps[Position]:
        if self._settings.token_budget is not None:  # Once stored, it would block all that follow.
            turns = [*(yield Call(self._history.turns, self._name)), prompt]
            past = replay(turns, **self._context)
            yield from self._check_budget(request_for(self._keywords, turns, past))
        self._turns.append((yield Call(self._history.append, self._name, prompt)))
        return (yield from self._ask(is_counted=True))

    def _take_up(self) -> Steps[Position | None]:
        self._turns = yield Call(self._history.turns, self._name)
        at = position(self._turns)
        if self._turns and (at is None or resumption_after(self._turns)):
            return (yield from self._ask())
        return at

    def _go_on(self, at: Position) -> Steps[None]:
        was_cut = False
        while True:
            self.body = cast(Message, at.reply.message)
            if at.stop_reason == "model_context_window_exceeded" and not at.results:
                raise ContextOverflow("the reply was cut off by the context window", self.body)
            if at.stop_reason in _CALLS_ARE_ANSWERED:
                yield from self._answer_calls(at)
            is_cut = at.stop_reason == "max_tokens"
            if not (at.results or at.stop_reason in PAUSING_STOP_REASONS) or (is_cut and was_cut):
                return  # The turn has ended, or a call will not fit however often it is tried.
            if self._rounds >= self._settings.max_rounds:
                raise TooManyRounds(f"the turn is not over after {self._rounds} replies", self.body)
            was_cut = is_cut
            at = yield from self._ask()

    # The model's part.

    def _ask(self, *, is_counted: bool = False) -> Steps[Position]:
        settings, sdk_retries = self._settings, 0
        for number in count(1):
            past = yield Call(self._history.replay, self._name, **self._context)
            if past.length != self._length:  # Its messages may end in another writer's reply.
                raise ConversationMoved(self._name, self._length, past.length)
            request = request_for(self._keywords, self._turns, past)
            if number == 1 and not is_counted:
                yield from self._check_budget(request)
            attempt = Attempt(
                request,
                partial(settings.endpoint.open, request, sdk_retries),
                expect=past.length,
                is_shown=self._is_shown,
                may_retry=number <= settings.max_retries,
                may_repeat_server_calls=settings.retry_server_calls,
            )
            try:
                with naming_overflow():
                    reply: Turn = yield attempt
                break
            except StreamError as error:
                if not attempt.will_retry:
                    raise
                if attempt.recording.turn:
                    self._turns.append(attempt.recording.turn)
                sdk_retries += attempt.sdk_retries
                delay = back_off(settings.retry_delay, number)
                log.info("attempt %d failed; the next is in %.2f s: %s", number, delay, error)
                yield Show(DiscardChunk(str(error), number, delay))
            yield Sleep(delay)
        self._rounds += 1
        self._turns.append(reply)
        _warn_if_choice_was_ignored(request, reply)
        if self._is_shown:  # With a body of its own: a display cannot change the calls that run.
            yield Show(DoneChunk(attempt.recording.finish()))
        return Position(reply, [])

    def _check_budget(self, request: JSONObject) -> Steps[None]:
        if (budget := self._settings.token_budget) is not None:
            with naming_overflow():
                tokens = (yield Call(self._settings.endpoint.counter(request))).input_tokens
            if tokens > budget:
                raise ContextOverflow(f"the request has {tokens} tokens; the budget is {budget}")

    # The tools' part.

    def _answer_calls(self, at: Position) -> Steps[None]:
        for call in at.unanswered:
            result = self._settings.toolbox.objection(call, at) or (yield from self._decline(call))
            # The result of a call that has run is kept, whoever else has written. No other is.
            expect = self._length if result else None
            result = result or (yield from self._run(call))
            message = {"role": "user", "content": [result]}
            turn = yield Call(self._history.append, self._name, message, expect=expect)
            if turn.number != self._length + 1:
                raise ConversationMoved(self._name, self._length, turn.number - 1)
            self._turns.append(turn)
            at.results.append(result)
            yield Show(ToolResultChunk(call["id"], call["name"], result))

    def _decline(self, call: JSONObject) -> Steps[JSONObject | None]:
        """The error result of a call that `approve` refuses, or None."""
        try:
            if (approve := self._settings.approve) and not (yield Call(approve, call)):
                raise ToolError("The user declined this call, so it was not run.")
        except ToolError as refusal:
            return error_result(call, refusal.content)
        return None

    def _run(self, call: JSONObject) -> Steps[JSONObject]:
        if not (yield Call(self._history.begin_call, self._name, call["id"], expect=self._length)):
            raise ConversationBusy(f"another process has just begun the call {call['id']!r}")
        return (yield from self._settings.toolbox.run(call))


def _warn_if_choice_was_ignored(request: JSONObject, reply: Turn) -> None:
    if (choice := forced_choice(request)) and reply.message["stop_reason"] != "compaction":
        called = [block.get("name") for block in reply.blocks if block["type"] in CALL_TYPES]
        if not called or choice.get("name") not in (None, *called):
            log.warning("tool_choice %r was not honoured: the reply called %r", choice, called)
