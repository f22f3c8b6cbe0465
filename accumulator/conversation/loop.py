"""All that a conversation decides, with no I/O: a generator of actions for a driver to carry out.

    store the prompt ─▶ ask ─▶ store the reply ─▶ for each call: mark it, run it, store its result
                         ▲                                                            │
                         └────────────────────────────────────────────────────────────┘

Each thing is stored before the next one begins. So wherever a process stops, the stored turns
show the place, and to resume is only to enter the loop there. All of it is done under one lease
on the conversation, so a second call is refused, and a deletion ends this one.
"""

from collections.abc import Callable
from functools import partial
from typing import cast

from anthropic.lib.tools import ToolError

from accumulator.conversation.actions import Actions, Call, Raised, Show, Write
from accumulator.conversation.asking import Asker, Options
from accumulator.conversation.errors import (
    ContextOverflow,
    ConversationBusy,
    ConversationError,
    TooManyRounds,
)
from accumulator.conversation.request import forced_choice, head_for, resumption_after
from accumulator.conversation.tools import error_result, log, result_of, result_turn
from accumulator.fold.grammar import CALL_TYPES, PAUSING_STOP_REASONS
from accumulator.fold.shapes import JSONObject, Message
from accumulator.history import ConversationMoved, History, Turn
from accumulator.history.position import Position, is_stalled, position, since_prompt
from accumulator.history.store.branch import Branch
from accumulator.history.store.lease import Lease, Occupied, once
from accumulator.live import DoneChunk, ToolResultChunk

_WINDOW_FULL = "model_context_window_exceeded"
_GO_ON = ("tool_use", _WINDOW_FULL, *PAUSING_STOP_REASONS)
_CALLS_ARE_ANSWERED = (*_GO_ON, "end_turn", "max_tokens")


class Loop:
    """One `send`, `stream` or `resume`. Once its actions are done, `body` is the last reply."""

    def __init__(
        self, options: Options, keywords: JSONObject, prompt: Turn | None, *, is_shown: bool
    ) -> None:
        self.body: Message | None = None
        self._options, self._keywords, self._is_shown = options, keywords, is_shown
        self._prompt = prompt
        self._rounds = self._stalls = 0
        self._turns: list[Turn] = []

    def actions(self, history: History, lease: Lease) -> Actions[None]:
        """The driver ends the lease, however these end. That stores a reply that was cut short."""
        self._lease = lease
        self._asker = Asker(
            self._options, self._keywords, history, lease, self._turns, self._is_shown
        )
        at = yield from (self._begin(self._prompt) if self._prompt else self._take_up())
        if at:
            yield from self._go_on(at)

    def _begin(self, prompt: Turn) -> Actions[Position]:
        add_prompt = once(lambda branch: [branch.add(prompt, None)])
        if self._options.token_budget is None:
            self._turns += yield from self._take_lease(add_prompt)
        else:  # Once stored, a prompt that is too long would block all that follow.
            yield from self._take_lease(lambda _: [])
            yield from self._asker.check_prompt(prompt)
            self._turns += yield Write(self._lease.write, add_prompt)
        return (yield from self._ask(is_counted=True))

    def _take_up(self) -> Actions[Position | None]:
        self._turns += yield from self._take_lease(lambda one: since_prompt(one.latest_first()))
        at = position(self._turns)
        if self._turns and (at is None or resumption_after(self._turns)):
            return (yield from self._ask())
        if at and at.stop_reason == _WINDOW_FULL and not at.results:
            summaries = yield Write(self._lease.write, lambda one: one.annotated("summary"))
            if not (summaries or self._keywords.get("compaction")):  # It is as full as it was.
                raise cast(ConversationError, self._failure(at))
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
            if at.stop_reason in _CALLS_ARE_ANSWERED:
                yield from self._answer_calls(at)
            is_cut = at.stop_reason == "max_tokens"
            if not _goes_on(at) or (is_cut and was_cut):
                return  # The turn has ended, or a call will not fit however often it is tried.
            if self._rounds >= self._options.max_rounds:
                raise TooManyRounds(f"the turn is not over after {self._rounds} replies", self.body)
            was_cut = is_cut
            at = yield from self._ask()

    # The model's part.

    def _ask(self, *, is_counted: bool = False) -> Actions[Position]:
        """Get the next reply, and store it."""
        head = head_for(self._keywords, self._turns)
        recording = yield from self._asker.ask(is_counted=is_counted)
        at = Position(cast(Turn, self._lease.stop_recording()), [])
        if self._asker.partial_count:
            self._asker.partial_count.learn_from(at.reply)
        self._rounds += 1
        self._stalls = self._stalls + 1 if is_stalled(at.reply) else 0
        if "compaction" in head and not self._stalls:  # Or else the turn would never end.
            del self._keywords["compaction"]
        if (failure := self._failure(at)) or not _goes_on(at):
            self._lease.end()  # Now, since the caller may never come back after `done`.
        at = Position((yield Write(self._lease.flush)), [])
        self._turns.append(at.reply)
        if not failure:
            _log_oddities(head, at)
        if self._is_shown:  # With a body of its own: a display cannot change the calls that run.
            yield Show(DoneChunk(recording.finish()))
        if failure:
            raise failure
        return at

    def _failure(self, at: Position) -> ConversationError | None:
        """Why the caller has to hear of this reply before the turn goes on."""
        body = cast(Message, at.reply.message)
        if at.stop_reason == _WINDOW_FULL:
            return ContextOverflow("the reply was cut off by the context window", body)
        if self._stalls > self._options.max_retries:
            lacking = "call" if at.stop_reason == "tool_use" else "summary"
            return ConversationError(f"the reply stopped for a {lacking}, but holds none", body)
        if at.stop_reason == "end_turn" and not all(map(at.is_whole, at.calls)):
            reason = "the reply ended in end_turn, with a call whose input may have been cut off"
            return ConversationError(f"{reason}, so nothing was run", body)
        return None

    # The tools' part.

    def _answer_calls(self, at: Position) -> Actions[None]:
        for call in at.unanswered:
            made = self._asker.made or (yield from self._asker.next_request())
            objection = self._options.toolbox.objection(call, at, made.withdrawn_tools)
            result = objection or (yield from self._decline(call))
            if result:
                add = once(partial(_add_result, result, self._asker.length))
                [turn] = yield Write(self._lease.write, add)
            else:  # The result of a call that has run is kept, whatever happens.
                result = yield from self._run(call, at)
                self._lease.keep(result_turn(result))
                turn = yield Write(self._lease.flush)
            if turn.number != self._asker.length + 1:
                raise ConversationMoved(self._options.name, self._asker.length, turn.number - 1)
            self._turns.append(turn)
            at.results.append(result)
            yield Show(ToolResultChunk(call["id"], call["name"], result))

    def _decline(self, call: JSONObject) -> Actions[JSONObject | None]:
        """The error result of a call that `approve` refuses, or None."""
        try:
            if (approve := self._options.approve) and not (yield Call(approve, call)):
                raise ToolError("The user declined this call, so it was not run.")
        except ToolError as refusal:
            return error_result(call, refusal.content)
        return None

    def _run(self, call: JSONObject, at: Position) -> Actions[JSONObject]:
        def begin(branch: Branch) -> bool:
            branch.check_length(self._asker.length)
            return branch.begin_call(at.reply.number, call["id"])

        if not (yield Write(self._lease.write, begin)):
            raise ConversationBusy(f"another process has just begun the call {call['id']!r}")
        try:
            outcome = yield self._options.toolbox.run(call)
        except Exception as error:
            outcome = Raised(error)
        return result_of(call, outcome)


def _goes_on(at: Position) -> bool:
    has_calls = at.results or (at.stop_reason in _CALLS_ARE_ANSWERED and at.calls)
    return bool(has_calls) or at.stop_reason in _GO_ON


def _add_result(result: JSONObject, expect: int, branch: Branch) -> list[Turn]:
    return [branch.add(result_turn(result), expect)]


def _log_oddities(head: JSONObject, at: Position) -> None:
    if at.calls and at.stop_reason == "end_turn":
        log.warning("the reply has calls, though it ended in end_turn: they are whole, so they run")
    elif at.pending_calls and at.stop_reason not in _CALLS_ARE_ANSWERED:
        log.warning("the reply has calls, but it ended in %s, so none runs", at.stop_reason)
    elif is_stalled(at.reply):
        log.warning("the reply ended in %s, but holds nothing to go on with", at.stop_reason)
    if (choice := forced_choice(head)) and at.stop_reason != "compaction":
        called = [block.get("name") for block in at.reply.blocks if block["type"] in CALL_TYPES]
        if not called or choice.get("name") not in (None, *called):
            log.warning("tool_choice %r was not honoured: the reply called %r", choice, called)
