"""All that a conversation decides, with no I/O: a generator of steps for a driver to carry out.

    store the prompt ─▶ ask ─▶ store the reply ─▶ for each call: mark it, run it, store its result
                         ▲                                                            │
                         └────────────────────────────────────────────────────────────┘

Each thing is stored before the next one begins, and what comes next is read from the stored
turns alone. So there is no code for recovery: to resume is to run this loop without a prompt.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, cast

from anthropic import APIStatusError
from anthropic.lib.tools import ToolError

from accumulator.conversation import steps
from accumulator.conversation.attempt import Attempt
from accumulator.conversation.errors import ContextOverflow, ConversationBusy, TooManyRounds
from accumulator.conversation.position import Position, position
from accumulator.conversation.request import (
    Endpoint,
    forced_choice,
    next_request,
    resumption_of,
    says_too_long,
)
from accumulator.conversation.steps import Show, Sleep, Steps
from accumulator.conversation.tools import Toolbox, error_result, log
from accumulator.fold.errors import FailedStream, StreamError
from accumulator.fold.grammar import CALL_TYPES
from accumulator.fold.shapes import JSONObject, Message
from accumulator.history import ConversationMoved, Turn
from accumulator.live import DiscardChunk, DoneChunk, ToolResultChunk

_PAUSES = ("pause_turn", "compaction")
_CALLS_ARE_ANSWERED = ("tool_use", "max_tokens", *_PAUSES)
_MAX_RETRY_DELAY = 8.0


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
        self._turns: list[Turn] = []

    def steps(self, prompt: Turn | None) -> Steps[None]:
        self._turns = yield steps.call(self._history.turns, self._name)
        if prompt:
            yield from self._ask(prompt)
        elif not self._turns:
            return
        elif (at := position(self._turns)) is None:
            yield from self._ask()
        elif not (at.results or at.unanswered) and (resumption := resumption_of(at.reply.message)):
            yield from self._ask(resumption=resumption)

        was_cut = False
        for rounds in count(1 if self.body else 0):
            at = cast(Position, position(self._turns))
            self.body = cast(Message, at.reply.message)
            if at.stop_reason == "model_context_window_exceeded" and not at.results:
                raise ContextOverflow("the reply was cut off by the context window", self.body)
            if at.stop_reason in _CALLS_ARE_ANSWERED:
                yield from self._answer_calls(at)
            is_cut = at.stop_reason == "max_tokens"
            if not (at.results or at.stop_reason in _PAUSES) or (is_cut and was_cut):
                return  # The turn has ended, or a call will not fit however often it is tried.
            if rounds == self._settings.max_rounds:
                raise TooManyRounds(f"the turn has not ended after {rounds} replies", self.body)
            was_cut = is_cut
            yield from self._ask()

    # The model's part.

    def _ask(self, prompt: Turn | None = None, **keywords: Any) -> Steps[None]:
        turns = [*self._turns, prompt] if prompt else self._turns
        request = next_request(turns, self._keywords | keywords)
        try:
            yield from self._check_budget(request)
            if prompt:  # Only now: stored, a prompt past the budget would block all later ones.
                expect = len(self._turns)
                self._note(
                    (yield steps.call(self._history.append, self._name, prompt, expect=expect))
                )
            self.body = yield from self._receive(request)
        except (APIStatusError, FailedStream) as error:
            if says_too_long(error):
                raise ContextOverflow(f"the request is too long: {error}") from error
            raise
        _warn_if_choice_was_ignored(request, self.body)
        yield Show(DoneChunk(self.body))

    def _check_budget(self, request: JSONObject) -> Steps[None]:
        if (budget := self._settings.token_budget) is not None:
            count_tokens, keywords = self._settings.endpoint.counter(request)
            tokens = (yield steps.call(count_tokens, **keywords)).input_tokens
            if tokens > budget:
                raise ContextOverflow(f"the request has {tokens} tokens; the budget is {budget}")

    def _receive(self, request: JSONObject) -> Steps[Message]:
        settings, sdk_retries, failures = self._settings, 0, 0
        while True:
            attempt = Attempt(
                request,
                partial(settings.endpoint.open, request, sdk_retries),
                expect=len(self._turns),
                is_shown=self._is_shown,
                may_retry=failures < settings.max_retries,
                may_repeat_server_calls=settings.retry_server_calls,
            )
            try:
                yield attempt
            except StreamError as error:
                if not attempt.will_retry:
                    raise
                reason = str(error)
            self._note(attempt.recording.turn)
            if not attempt.will_retry:
                return attempt.recording.finish()
            sdk_retries += attempt.sdk_retries
            failures += 1
            delay = min(settings.retry_delay * 2 ** min(failures - 1, 32), _MAX_RETRY_DELAY)
            delay *= random.uniform(0.75, 1)  # Clients that were cut together part ways.
            log.info("attempt %d failed, and the next is in %.2f s: %s", failures, delay, reason)
            yield Show(DiscardChunk(reason, failures, delay))
            yield Sleep(delay)

    # The tools' part.

    def _answer_calls(self, at: Position) -> Steps[None]:
        for call in at.unanswered:
            result = self._settings.toolbox.objection(call, at) or (yield from self._run(call))
            # Without `expect`: the result of a call that has run is kept, whoever else has written.
            message, expected = {"role": "user", "content": [result]}, len(self._turns)
            turn = yield steps.call(self._history.append, self._name, message)
            if turn.number != expected + 1:
                raise ConversationMoved(self._name, expected, turn.number - 1)
            self._note(turn)
            at.results.append(result)
            yield Show(ToolResultChunk(call["id"], call["name"], result))

    def _run(self, call: JSONObject) -> Steps[JSONObject]:
        try:
            if (approve := self._settings.approve) and not (yield steps.call(approve, call)):
                raise ToolError("The user declined this call, so it was not run.")
        except ToolError as refusal:
            return error_result(call, refusal.content)
        if not (yield steps.call(self._history.begin_call, self._name, call["id"])):
            raise ConversationBusy(f"another process has just begun the call {call['id']!r}")
        return (yield from self._settings.toolbox.run(call))

    def _note(self, stored: Turn | None) -> None:
        if stored:  # A reply that repeats the one before it is stored once, under that number.
            self._turns[stored.number - 1 :] = [stored]


def _warn_if_choice_was_ignored(request: JSONObject, body: Message) -> None:
    if choice := forced_choice(request):
        blocks = cast(list[JSONObject], body.get("content") or [])
        called = [block.get("name") for block in blocks if block["type"] in CALL_TYPES]
        if not called or choice.get("name") not in (None, *called):
            log.warning(
                "tool_choice %r was not honoured: the reply called %r and ended in %r",
                choice,
                called,
                body["stop_reason"],
            )
