"""Grade a framework by the assistant turn that it sends back in its next request.

A framework has message types of its own, so there is no body to compare. What matters to its
users is that the turn returns to the API as it came. Only content travels that way, so this is
an easier test: ids, usage and the stop reason go unchecked.
"""

from collections.abc import Collection
from dataclasses import replace
from itertools import filterfalse
from typing import Any

from accumulator.conformance.cases import Case
from accumulator.conformance.judge import Verdict, judge
from accumulator.conformance.waivers import NO_WAIVERS, USERS_DATA, Waivers
from accumulator.fold.grammar import DISCARDING_STOP_REASONS, SERVER_CALL_TYPES
from accumulator.fold.shapes import JSONObject

NEXT_REPLY = "(The reply to a later request.)"

_UNKNOWN_FIELDS = "unknown/block-field"
# Leaving one of these out of a request means the same as sending it.
_DEFAULTS: list[tuple[str, Any]] = [
    ("caller", {"type": "direct"}),
    ("citations", []),
    ("is_error", False),
    ("type", "custom"),
]


def why_not_echoed(case: Case) -> str | None:
    """Why a framework may rightly change this turn when a user's message follows it."""
    if case.message is None:
        return None
    if case.name == _UNKNOWN_FIELDS:
        return "the API refuses a field that it does not know, so a framework may drop it"
    blocks = _as_sent(_blocks(case.message))["content"]
    if case.message.get("stop_reason") in DISCARDING_STOP_REASONS:
        return "a refused turn is not sent back"
    if any(block.get("type") == "fallback" for block in blocks):
        return "a turn with a fallback is not sent back as it came"
    if not blocks:
        return "an empty turn cannot be sent back"
    calls = {block.get("id") for block in blocks if block.get("type") in SERVER_CALL_TYPES}
    results = {block["tool_use_id"] for block in blocks if "tool_use_id" in block}
    callers = {block["caller"].get("tool_id") for block in blocks if "caller" in block}
    if calls != results or not callers <= calls:
        return "a server tool's call or result lies in another turn"
    return None


def judge_echo(case: Case, request: JSONObject, waivers: Waivers = NO_WAIVERS) -> Verdict:
    """Grade the assistant content in the body of the last request."""
    turns = [turn for turn in request.get("messages") or [] if isinstance(turn, dict)]
    replies = [turn for turn in turns if turn.get("role") == "assistant"]
    sent = [_without_next_reply(block) for turn in replies for block in _blocks(turn)]
    by_content = replace(
        case,
        message=case.message and _as_sent(_blocks(case.message)),
        also_accept=tuple(
            replace(other, message=other.message and _as_sent(_blocks(other.message)))
            for other in case.also_accept
        ),
    )
    return judge(by_content, {"message": _as_sent(sent)}, waivers)


def _without_next_reply(block: Any) -> Any:
    """A framework may resume a paused turn or run a tool by itself, and keep what it then gets."""
    match block:
        case {"type": "text", "text": str(text)}:
            return block | {"text": text.replace(NEXT_REPLY, "")}
    return block


def _blocks(turn: JSONObject) -> list[Any]:
    content = turn.get("content") or []
    return content if isinstance(content, list) else [{"type": "text", "text": content}]


def _as_sent(blocks: list[Any]) -> JSONObject:
    """What of a turn must come back."""
    kept: list[Any] = []
    for block in filterfalse(is_blank, blocks):
        if isinstance(block, dict) and block.get("type") == "compaction":
            kept.clear()  # The summary stands for all that came before it.
        kept.append(_plain(sendable(block), unsent={"cache_control"}))
    return {"content": kept}


def is_blank(block: Any) -> bool:
    """The API refuses blank text and ignores a failed compaction, so either may be dropped."""
    match block:
        case {"type": "text"}:
            return not str(block.get("text", "")).strip()
        case {"type": "compaction"}:
            return not block.get("content")
    return False


def sendable(block: Any) -> Any:
    """A response's citation may name its file, which a request's may not."""
    match block:
        case {"citations": [*citations]} if all(isinstance(one, dict) for one in citations):
            kept = [{key: one[key] for key in one if key != "file_id"} for one in citations]
            return block | {"citations": kept}
    return block


def plain_spelling(request: JSONObject) -> JSONObject:
    """One spelling for the requests that mean the same."""
    plain: JSONObject = _plain(request, unsent=())
    return plain


def _plain(value: Any, unsent: Collection[str]) -> Any:
    if isinstance(value, list):
        return [_plain(member, unsent) for member in value]
    if not isinstance(value, dict):
        return value
    is_turn = "role" in value or value.get("type") == "tool_result"
    fields = {}
    for key, member in value.items():
        if isinstance(member, str) and (key == "system" or (key == "content" and is_turn)):
            member = [{"type": "text", "text": member}]
        if member is not None and key not in unsent and (key, member) not in _DEFAULTS:
            fields[key] = member if key in USERS_DATA else _plain(member, unsent)
    return fields
