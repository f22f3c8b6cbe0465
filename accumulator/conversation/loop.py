"""All that a conversation decides, with no I/O: a generator of actions for a driver to carry out.

    store the prompt ─▶ ask ─▶ store the reply ─▶ for each call: mark it, run it, store its result
                         ▲                                                            │
                         └────────────────────────────────────────────────────────────┘

Each thing is stored before the next one begins. So wherever a process stops, the stored turns
show the place, and to resume is only to enter the loop there. All of it is done under one lease
on the conversation, so a second call is refused, and a deletion ends this one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import cast

from anthropic.lib.tools import ToolError

from accumulator.conversation.actions import Actions, Call, Read, Show, Sleep, Write
from accumulator.conversation.attempt import Attempt, back_off
from accumulator.conversation.errors import (
    ContextOverflow,
    ConversationBusy,
    TooManyRounds,
    naming_overflow,
)
from accumulator.conversation.request import (
    Endpoint,
    forced_choice,
    request_for,
    resumption_after,
    system_and_tools,
)
from accumulator.conversation.tools import Toolbox, error_result, log
from accumulator.fold.errors import StreamError
from accumulator.fold.grammar import CALL_TYPES, PAUSING_STOP_REASONS
from accumulator.fold.shapes import JSONObject, Message
from accumulator.history import AsyncHistory, ConversationMoved, History, Recording, Turn, replay
from accumulator.history.position import Position, position, since_prompt
from accumulator.history.recording import Limits
from accumulator.history.sending.setting import Setting
from accumulator.history.store.branch import Branch
from accumulator.history.store.lease import Lease, Occupied, once
from accumulator.history.turn import as_turn
from accumulator.live import DiscardChunk, DoneChunk, ToolResultChunk

_CALLS_ARE_ANSWERED = ("tool_use", "max_tokens", *PAUSING_STOP_REASONS)


@dataclass(frozen=True)
class Settings:
    endpoint: Endpoint
    history: History | AsyncHistory
    name: str
    toolbox: Toolbox
    approve: Callable[[JSONObject], object] | None
    max_rounds: int
    max_retries: int
    retry_delay: float
    retry_server_calls: bool
    token_budget: int | None


class Loop:
    """One `send`, `stream` or `resume`. Once its actions are done, `body` is the last reply."""

    def __init__(
        self, settings: Settings, keywords: JSONObject, prompt: Turn | None, *, is_shown: bool
    ) -> None:
        self.body: Message | None = None
        self._settings, self._keywords, self._is_shown = settings, keywords, is_shown
        self._name, self._prompt = settings.name, prompt
        self._context = system_and_tools(keywords)
        self._rounds = 0
        self._turns: list[Turn] = []  # What this call has read or stored, from the prompt at least.

    @property
    def _length(self) -> int:
        """How many turns there are, unless someone else has written."""
        return self._turns[-1].number

    def actions(self, history: History, lease: Lease) -> Actions[None]:
        """The driver ends the lease, however these end. That stores a reply that was cut short."""
        self._history, self._lease = history, lease
        at = yield from (self._begin(self._prompt) if self._prompt else self._take_up())
        if at:
            yield from self._go_on(at)

    def _begin(self, prompt: Turn) -> Actions[Position]:
        add_prompt = once(lambda branch: [branch.add(prompt, None)])
        if self._settings.token_budget is None:
            self._turns += yield from self._take_lease(add_prompt)
        else:  # Once stored, a prompt that is too long would block all that follow.
            turns = [*(yield from self._take_lease(Branch.read)), prompt]
            past = replay(turns, **self._context)
            yield from self._check_budget(request_for(self._keywords, turns, past))
            self._turns += yield Write(self._lease.write, add_prompt)
        return (yield from self._ask(is_counted=True))

    def _take_up(self) -> Actions[Position | None]:
        self._turns = yield from self._take_lease(lambda one: since_prompt(one.latest_first()))
        at = position(self._turns)
        if self._turns and (at is None or resumption_after(self._turns)):
            return (yield from self._ask())
        return at

    def _take_lease(self, work: Callable[[Branch], list[Turn]]) -> Actions[list[Turn]]:
        try:
            turns: list[Turn] = yield Write(self._lease.take, work, alone=True)
        except Occupied as error:
            raise ConversationBusy(f"{error}; `History.follow` shows its reply") from None
        return turns

    def _go_on(self, at: Position) -> Actions[None]:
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

    def _ask(self, *, is_counted: bool = False) -> Actions[Position]:
        settings, sdk_retries = self._settings, 0
        for number in count(1):
            setting = Setting.for_messages(**self._context)
            made, branch = yield Read(self._history._replay, self._name, setting)
            past, prefix = made.replay, made.prefix
            self._lease.check(branch)
            if past.length != self._length:  # Its messages may end in another writer's reply.
                raise ConversationMoved(self._name, self._length, past.length)
            request = request_for(self._keywords, self._turns, past)
            if number == 1 and not is_counted:
                yield from self._check_budget(request)
            attempt = Attempt(
                request,
                partial(settings.endpoint.open, request, sdk_retries),
                Recording(Limits(), prefix=prefix, expect=past.length),
                is_shown=self._is_shown,
                may_retry=number <= settings.max_retries,
                may_repeat_server_calls=settings.retry_server_calls,
            )
            self._lease.record(attempt.recording)
            try:
                with naming_overflow():
                    yield attempt
                break
            except StreamError as error:
                if not attempt.will_retry:
                    raise
                self._lease.stop_recording()
                if failed := (yield Write(self._lease.flush)):
                    self._turns.append(failed)
                sdk_retries += attempt.sdk_retries
                delay = back_off(settings.retry_delay, number)
                log.info("attempt %d failed; the next is in %.2f s: %s", number, delay, error)
                yield Show(DiscardChunk(str(error), number, delay))
            yield Sleep(delay)
        if _ends_the_turn(cast(Turn, self._lease.stop_recording())):
            self._lease.end()  # Now, since the caller may never come back after `done`.
        reply: Turn = yield Write(self._lease.flush)
        self._rounds += 1
        self._turns.append(reply)
        _warn_if_choice_was_ignored(request, reply)
        if self._is_shown:  # With a body of its own: a display cannot change the calls that run.
            yield Show(DoneChunk(attempt.recording.finish()))
        return Position(reply, [])

    def _check_budget(self, request: JSONObject) -> Actions[None]:
        if (budget := self._settings.token_budget) is not None:
            with naming_overflow():
                tokens = (yield Call(self._settings.endpoint.counter(request))).input_tokens
            if tokens > budget:
                raise ContextOverflow(f"the request has {tokens} tokens; the budget is {budget}")

    # The tools' part.

    def _answer_calls(self, at: Position) -> Actions[None]:
        for call in at.unanswered:
            result = self._settings.toolbox.objection(call, at) or (yield from self._decline(call))
            if result:
                add = once(partial(_add_result, result, self._length))
                [turn] = yield Write(self._lease.write, add)
            else:  # The result of a call that has run is kept, whatever happens.
                result = yield from self._run(call, at)
                self._lease.keep(_result_turn(result))
                turn = yield Write(self._lease.flush)
            if turn.number != self._length + 1:
                raise ConversationMoved(self._name, self._length, turn.number - 1)
            self._turns.append(turn)
            at.results.append(result)
            yield Show(ToolResultChunk(call["id"], call["name"], result))

    def _decline(self, call: JSONObject) -> Actions[JSONObject | None]:
        """The error result of a call that `approve` refuses, or None."""
        try:
            if (approve := self._settings.approve) and not (yield Call(approve, call)):
                raise ToolError("The user declined this call, so it was not run.")
        except ToolError as refusal:
            return error_result(call, refusal.content)
        return None

    def _run(self, call: JSONObject, at: Position) -> Actions[JSONObject]:
        def begin(branch: Branch) -> bool:
            branch.check_length(self._length)
            return branch.begin_call(at.reply.number, call["id"])

        if not (yield Write(self._lease.write, begin)):
            raise ConversationBusy(f"another process has just begun the call {call['id']!r}")
        return (yield from self._settings.toolbox.run(call))


def _ends_the_turn(reply: Turn) -> bool:
    at = Position(reply, [])
    has_calls = at.stop_reason in _CALLS_ARE_ANSWERED and at.unanswered
    return not (has_calls or at.stop_reason in PAUSING_STOP_REASONS)


def _result_turn(result: JSONObject) -> Turn:
    return as_turn({"role": "user", "content": [result]})


def _add_result(result: JSONObject, expect: int, branch: Branch) -> list[Turn]:
    return [branch.add(_result_turn(result), expect)]


def _warn_if_choice_was_ignored(request: JSONObject, reply: Turn) -> None:
    if (choice := forced_choice(request)) and reply.message["stop_reason"] != "compaction":
        called = [block.get("name") for block in reply.blocks if block["type"] in CALL_TYPES]
        if not called or choice.get("name") not in (None, *called):
            log.warning("tool_choice %r was not honoured: the reply called %r", choice, called)
