"""Where a conversation stands. Only the stored turns say so, which is why a crash loses nothing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from accumulator.fold.shapes import JSONObject
from accumulator.history import Turn, client_calls
from accumulator.history.sending.notices import quote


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


def position(turns: Sequence[Turn]) -> Position | None:
    """None if the turns end with a prompt or an attempt that failed: then a reply is due."""
    results: list[JSONObject] = []
    for turn in reversed(turns):
        if not _holds_only_results(turn):
            return Position(turn, results) if _is_reply(turn) else None
        results[:0] = turn.blocks
    return None


def stops_since_prompt(turns: Sequence[Turn]) -> list[str | None]:
    """The stop reason of each reply to what the user last said, the latest first."""
    stops = []
    for turn in reversed(turns):
        if _is_reply(turn):
            stops.append(turn.message.get("stop_reason"))
        elif turn.role == "user" and not _holds_only_results(turn):
            break
    return stops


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
