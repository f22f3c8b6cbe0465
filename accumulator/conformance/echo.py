"""Grade a framework by the assistant turn that it sends back in its next request.

A framework has message types of its own, so there is no body to compare. What matters to its
users is that the turn returns to the API as it came. Only content travels that way, so this is
an easier test: ids, usage and the stop reason go unchecked.
"""

from dataclasses import replace
from itertools import filterfalse
from typing import Any

from accumulator.conformance.cases import Case
from accumulator.conformance.judge import Verdict, judge
from accumulator.fold.grammar import DISCARDING_STOP_REASONS, SERVER_CALL_TYPES
from accumulator.fold.shapes import JSONObject

_UNKNOWN_FIELDS = "unknown/block-field"
# Leaving one of these out of a request means the same as sending it.
_DEFAULTS: list[tuple[str, Any]] = [
    ("caller", {"type": "direct"}),
    ("citations", []),
    ("is_error", False),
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


def judge_echo(case: Case, request: JSONObject) -> Verdict:
    """Grade the assistant content in the body of a follow-up request."""
    turns = [turn for turn in request.get("messages") or [] if isinstance(turn, dict)]
    sent = [block for turn in turns if turn.get("role") == "assistant" for block in _blocks(turn)]
    by_content = replace(
        case,
        message=case.message and _as_sent(_blocks(case.message)),
        also_accept=tuple(
            replace(other, message=other.message and _as_sent(_blocks(other.message)))
            for other in case.also_accept
        ),
    )
    return judge(by_content, {"message": _as_sent(sent)})


def _blocks(turn: JSONObject) -> list[Any]:
    content = turn.get("content") or []
    return content if isinstance(content, list) else [{"type": "text", "text": content}]


def _as_sent(blocks: list[Any]) -> JSONObject:
    """One spelling for the requests that mean the same."""
    kept: list[Any] = []
    for block in filterfalse(_is_blank, blocks):
        if isinstance(block, dict) and block.get("type") == "compaction":
            kept.clear()  # The summary stands for all that came before it.
        kept.append(_without_defaults(block))
    return {"content": kept}


def _is_blank(block: Any) -> bool:
    """The API refuses blank text and ignores a failed compaction, so either may be dropped."""
    match block:
        case {"type": "text"}:
            return not str(block.get("text", "")).strip()
        case {"type": "compaction"}:
            return not block.get("content")
    return False


def _without_defaults(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_defaults, value))
    if not isinstance(value, dict):
        return value
    return {
        key: member if key == "input" else _without_defaults(member)
        for key, member in value.items()
        if member is not None and key != "cache_control" and (key, member) not in _DEFAULTS
    }
