"""Where a conversation stands. Only the stored turns say so, which is why a crash loses nothing."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from accumulator.fold.grammar import CUTTING_STOP_REASONS, DISCARDING_STOP_REASONS
from accumulator.fold.rules import MessageAccumulator
from accumulator.fold.shapes import JSONObject
from accumulator.fold.tool_input import invalid_input
from accumulator.fold.values import encode_json
from accumulator.history.sending.replay import client_calls
from accumulator.history.sending.schema import lacks_its_summary
from accumulator.history.sending.wording import quote
from accumulator.history.turn import Turn

_RUN_NOTHING = (*CUTTING_STOP_REASONS, *DISCARDING_STOP_REASONS, "server_timeout")
_NO_STOP = ("missing_block_stop", "index_reused")


@dataclass(frozen=True)
class Position:
    """A whole reply that ends the conversation, but for the results stored after it."""

    reply: Turn
    results: list[JSONObject]

    @property
    def stop_reason(self) -> str | None:
        return self.reply.message.get("stop_reason")

    @cached_property
    def calls(self) -> list[JSONObject]:
        return client_calls(self.reply.message)

    @property
    def unanswered(self) -> list[JSONObject]:
        answers = Counter(result.get("tool_use_id") for result in self.results)
        waiting = []
        for call in self.calls:
            answers[call["id"]] -= 1  # A gateway may give two calls one id.
            if answers[call["id"]] < 0:
                waiting.append(call)
        return waiting

    def is_whole(self, call: JSONObject) -> bool:
        """Some servers end a call with `end_turn`, even one that was cut. Then only it can tell."""
        is_doubtful = not call["input"] or call["id"] in self._unfinished
        return invalid_input(call) is None and not (is_doubtful and self.stop_reason == "end_turn")

    @cached_property
    def _unfinished(self) -> set[str]:
        blocks = enumerate(self.reply.blocks)
        return {str(one.get("id")) for n, one in blocks if n in self.reply.invalid_inputs}

    @property
    def pending_calls(self) -> list[JSONObject]:
        """The unanswered calls that are whole, and so might be run."""
        calls = [] if self.stop_reason in _RUN_NOTHING else self.unanswered
        return [call for call in calls if self.is_whole(call)]

    @cached_property
    def uses_of_ids(self) -> Counter[str]:
        return Counter(str(block.get("id")) for block in self.reply.blocks)


def finished_turn(fold: MessageAccumulator) -> Turn:
    """The turn of a whole response. Under `end_turn`, only their stops show calls to be whole."""
    turn = Turn(dict(fold.finish()), "complete", invalid_inputs=fold.invalid_inputs)
    lacks_a_stop = any(deviation.code in _NO_STOP for deviation in fold.deviations)
    if lacks_a_stop and turn.message["stop_reason"] == "end_turn":
        for position, block in enumerate(turn.blocks):
            if block["type"] == "tool_use":
                turn.invalid_inputs.setdefault(position, encode_json(block.get("input")).decode())
    return turn


def is_stalled(reply: Turn) -> bool:
    """Whether it stopped for a call or a summary that it does not hold."""
    is_for_call = reply.message.get("stop_reason") == "tool_use"
    return (is_for_call and not client_calls(reply.message)) or lacks_its_summary(reply.message)


def since_prompt(latest_first: Iterable[Turn]) -> list[Turn]:
    """What the user last said and all after it, in order. That is all that this module reads."""
    turns = []
    for turn in latest_first:
        turns.append(turn)
        if turn.role == "user" and not _holds_only_results(turn):
            break
    return turns[::-1]


def position(turns: Sequence[Turn]) -> Position | None:
    """None if the turns end with a prompt or an attempt that failed: then a reply is due."""
    results: list[JSONObject] = []
    for turn in reversed(turns):
        if turn.discarded:
            continue
        if not _holds_only_results(turn):
            return Position(turn, results[::-1]) if _is_reply(turn) else None
        results += reversed(turn.blocks)
    return None


def stops_since_prompt(turns: Sequence[Turn]) -> set[str | None]:
    """The stop reason of each reply to what the user last said, but for those that stalled."""
    replies = (turn for turn in since_prompt(reversed(turns)) if _is_reply(turn))
    return {turn.message.get("stop_reason") for turn in replies if not is_stalled(turn)}


def continued_reply(turns: Sequence[Turn]) -> Turn | None:
    """The reply that a request would end with, so that the model goes on from it."""
    for turn in reversed(turns):
        if _is_reply(turn):
            is_left_out = turn.message.get("stop_reason") in DISCARDING_STOP_REASONS
            return None if is_left_out or client_calls(turn.message) else turn
        if turn.role != "assistant" or (quote(turn) and not turn.discarded):
            break
    return None


def _is_reply(turn: Turn) -> bool:
    return turn.role == "assistant" and turn.status == "complete" and not turn.discarded


def _holds_only_results(turn: Turn) -> bool:
    return turn.role == "user" and all(block["type"] == "tool_result" for block in turn.blocks)
