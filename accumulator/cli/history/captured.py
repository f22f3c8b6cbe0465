"""The conversations that a capture holds: the prompts and results too, not only the replies."""

import json
import re
from collections import Counter
from contextlib import suppress
from hashlib import blake2b
from typing import Any, NamedTuple

from msgspec.structs import replace

from accumulator.captures import SavedResponse
from accumulator.captures.session import Said, Session
from accumulator.cli.choosing import without_secrets
from accumulator.fold.errors import StreamError
from accumulator.history.position import finished_turn
from accumulator.history.recording import interrupted_turn
from accumulator.history.sending.prefix import fingerprint_of_request
from accumulator.history.turn import Turn, as_turn, as_turns
from accumulator.reading.log_reader import LogReader, Outcome, outcome_of
from accumulator.reading.reader import Reader

_TIME = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,6}))?Z")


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


def session_of(reader: LogReader, outcomes: list[Outcome]) -> Session:
    """Of a reader that `keeps_lines`."""
    lines = reader.claude_code and reader.claude_code.kept
    return Session(lines or [], {id(one.origin): one.message for one in outcomes if one.message})


def of_session(reader: LogReader, outcomes: list[Outcome]) -> Captured:
    session, by_reply = session_of(reader, outcomes), {id(one.origin): one for one in outcomes}
    conversations = {
        agent and f"/agent-{agent}": [_turn(said, by_reply.get(id(said.reply))) for said in turns]
        for agent, turns in session.conversations.items()
    }
    faults = [outcome.fault for outcome in outcomes if outcome.fault]
    return Captured(conversations, faults, +session.left_aside)


def _turn(said: Said, outcome: Outcome | None) -> Turn:
    try:
        turn = reply_turn(outcome) if outcome else as_turn(said.message)
    except ValueError as error:
        raise ValueError(f"line {said.at.number}: {error}") from None
    if said.why_cut and not turn.error:
        turn = replace(turn, status="interrupted", error=said.why_cut)
    elif said.answers and said.reply and said.reply.body:  # Its calls ran, whatever else was lost.
        turn = replace(turn, status="complete", error=None)
    if said.is_summary:
        turn = replace(turn, summary="\n".join(str(one.get("text", "")) for one in turn.blocks))
    time = _TIME.fullmatch(str(said.at.line.get("timestamp")))
    created_at = f"{time[1]}.{time[2] or '':0<6}Z" if time else ""
    return replace(turn, created_at=created_at)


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
