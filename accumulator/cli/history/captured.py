"""The conversations that a capture holds: the prompts and results too, not only the replies."""

import json
import re
from collections import Counter
from contextlib import suppress
from hashlib import blake2b
from typing import Any, NamedTuple

from msgspec.structs import replace

from accumulator.captures import SavedResponse
from accumulator.captures.session import Said
from accumulator.cli.choosing import without_secrets
from accumulator.fold.errors import StreamError
from accumulator.fold.values import encode_json
from accumulator.history.position import finished_turn
from accumulator.history.recording import interrupted_turn
from accumulator.history.sending.prefix import fingerprint_of_request
from accumulator.history.turn import Turn, as_turn, as_turns
from accumulator.reading.log_reader import Outcome, outcome_of
from accumulator.reading.reader import Reader
from accumulator.reading.whole_log import WholeLog

_TIME = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,6}))?Z")
# A summary loses the results that it stands for, so it takes their place only to make room. This is
# about a quarter of the smallest context window.
_WORTH_SUMMARIZING_BYTES = 200_000


class Captured(NamedTuple):
    conversations: dict[str, list[Turn]]  # By what is added to the name; the main one has "".
    faults: list[StreamError]
    left_aside: Counter[str]


def reply_turn(outcome: Outcome) -> Turn:
    if outcome.fault:
        return interrupted_turn(outcome.fault)
    if outcome.accumulator and outcome.message.get("stop_reason"):
        return finished_turn(outcome.accumulator)
    return Turn(dict(outcome.message), "complete")


# Claude Code.


def of_session(log: WholeLog) -> Captured:
    conversations = {}
    for agent, all_said in log.conversations.items():
        turns, first_sent = list[Turn](), 0
        for said in all_said:
            turn = _turn(said, log.outcome_of[said.reply] if said.reply else None)
            if said.is_summary and _size(turns[first_sent:]) > _WORTH_SUMMARIZING_BYTES:
                text = "\n".join(str(block.get("text", "")) for block in turn.blocks)
                turn, first_sent = replace(turn, summary=text), len(turns)
            turns.append(turn)
        log.left_aside["turns that are stored, but sent as a summary"] += first_sent
        conversations[agent and f"/agent-{agent}"] = turns
    faults = [outcome.fault for outcome in log.outcomes if outcome.fault]
    return Captured(conversations, faults, +log.left_aside)


def _turn(said: Said, outcome: Outcome | None) -> Turn:
    try:
        if not outcome:
            turn = as_turn(said.message)
        elif outcome.fault and said.answers and said.reply and said.reply.blocks:
            turn = replace(as_turn(said.message), status="complete")  # Its calls ran.
        else:
            turn = reply_turn(outcome)
    except ValueError as error:
        raise ValueError(f"line {said.at.number}: {error}") from None
    if said.why_cut and not turn.error:
        turn = replace(turn, status="interrupted", error=said.why_cut)
    time = _TIME.fullmatch(str(said.at.time))
    return replace(turn, created_at=f"{time[1]}.{time[2] or '':0<6}Z" if time else "")


def _size(turns: list[Turn]) -> int:
    return sum(len(encode_json(turn.blocks)) for turn in turns)


# Cassettes and HAR files.


def of_exchanges(responses: list[SavedResponse]) -> Captured:
    """A request that sends the last one back, with its reply, goes on with its conversation."""
    threads: list[list[Turn]] = []
    waiting: dict[bytes, list[Turn]] = {}  # By what the next request would begin with.
    faults, left_aside = [], Counter[str]()
    for saved in map(without_secrets, responses):
        outcome, asked = outcome_of(saved, Reader()), _asked(saved)
        if outcome.fault:
            faults.append(outcome.fault)
        if outcome.message is None:
            continue
        left_aside["requests that cannot be read"] += not asked
        known = max((n for n, turn in enumerate(asked, 1) if turn.role == "assistant"), default=0)
        if thread := waiting.pop(b"retry" + _digest(asked), None):
            thread[-1] = replace(thread[-1], discarded=True)
        elif thread := waiting.pop(_digest(asked[:known]), None):
            thread += asked[known:]
        else:
            threads.append(thread := list(asked))
        reply = reply_turn(outcome)
        if saved.request and asked:
            reply = replace(reply, prefix=fingerprint_of_request(saved.request))
        thread.append(reply)
        waiting[b"retry" + _digest(asked) if outcome.fault else _digest([*asked, reply])] = thread
    names = ("" if number == 1 else f"/{number}" for number in range(1, len(threads) + 1))
    return Captured(dict(zip(names, threads, strict=True)), faults, +left_aside)


def _asked(saved: SavedResponse) -> list[Turn]:
    with suppress(ValueError):
        if isinstance(messages := (saved.request or {}).get("messages"), list):
            return as_turns(messages)
    return []


def _digest(turns: list[Turn]) -> bytes:
    """Clients move their cache marks, and send a reply back with more or less than it had."""
    gists: list[Any] = []
    for turn in turns:
        if turn.role == "assistant":
            text = "".join(str(block.get("text") or "") for block in turn.blocks)
            calls = [block.get("id") for block in turn.blocks if block["type"] == "tool_use"]
            gists.append(calls or "".join(text.split()))
        else:
            gists.append([block | {"cache_control": None} for block in turn.blocks])
    return blake2b(json.dumps(gists, sort_keys=True).encode(), digest_size=16).digest()
