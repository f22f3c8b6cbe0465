"""Where a conversation stands. Only the stored turns say so, which is why a crash loses nothing."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from accumulator.fold.grammar import CUTTING_STOP_REASONS, DISCARDING_STOP_REASONS
from accumulator.fold.shapes import JSONObject
from accumulator.history.sending.replay import client_calls
from accumulator.history.sending.wording import quote
from accumulator.history.turn import Turn
from accumulator.tool_results import invalid_input

_RUN_NOTHING = (*CUTTING_STOP_REASONS, *DISCARDING_STOP_REASONS, "server_timeout")


@dataclass(frozen=True)
class Position:
    """A whole reply that ends the conversation, but for the results stored after it."""

    reply: Turn
    results: list[JSONObject]

    @property
    def stop_reason(self) -> str | None:
        return self.reply.message.get("stop_reason")

    @property
    def unanswered(self) -> list[JSONObject]:
        answers = Counter(result.get("tool_use_id") for result in self.results)
        waiting = []
        for call in client_calls(self.reply.message):
            answers[call["id"]] -= 1  # A gateway may give two calls one id.
            if answers[call["id"]] < 0:
                waiting.append(call)
        return waiting

    @property
    def pending_calls(self) -> list[JSONObject]:
        """The unanswered calls that are whole, and so might be run."""
        calls = [] if self.stop_reason in _RUN_NOTHING else self.unanswered
        return [call for call in calls if invalid_input(call) is None]

    @cached_property
    def uses_of_ids(self) -> Counter[str]:
        return Counter(str(block.get("id")) for block in self.reply.blocks)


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


def stops_since_prompt(turns: Sequence[Turn]) -> list[str | None]:
    """The stop reason of each reply to what the user last said, the latest first."""
    latest_first = reversed(since_prompt(reversed(turns)))
    return [turn.message.get("stop_reason") for turn in latest_first if _is_reply(turn)]


def continued_reply(turns: Sequence[Turn]) -> Turn | None:
    """The reply that a request would end with, so that the model goes on from it."""
    for turn in reversed(turns):
        if _is_reply(turn):
            return None if client_calls(turn.message) else turn
        if turn.role != "assistant" or (quote(turn) and not turn.discarded):
            break
    return None


def _is_reply(turn: Turn) -> bool:
    return turn.role == "assistant" and turn.status == "complete" and not turn.discarded


def _holds_only_results(turn: Turn) -> bool:
    return turn.role == "user" and all(block["type"] == "tool_result" for block in turn.blocks)
