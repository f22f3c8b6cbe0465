"""Grade a framework by the assistant turn that it sends back in its next request.

A framework has message types of its own, so there is no body to compare. What matters to its
users is that the turn returns to the API as it came. Only content travels that way, so this is
an easier test: ids, usage and the stop reason go unchecked.
"""

from dataclasses import replace
from typing import Any

from accumulator.conformance.cases import Case
from accumulator.conformance.judge import Verdict, judge
from accumulator.fold.shapes import JSONObject

_DISCARDED = ("refusal", "schema_enforcement_failed")
# Leaving one of these out of a request means the same as sending it.
_DEFAULTS: list[tuple[str, Any]] = [
    ("caller", {"type": "direct"}),
    ("citations", []),
    ("is_error", False),
]


def is_echoed_whole(case: Case) -> bool:
    """False where the API tells clients not to send the turn back as it came."""
    body = case.message or {}
    has_fallback = any(block.get("type") == "fallback" for block in body.get("content", []))
    return not has_fallback and body.get("stop_reason") not in _DISCARDED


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
    return {"content": [_without_defaults(block) for block in blocks if not _is_blank(block)]}


def _is_blank(block: Any) -> bool:
    """The API refuses such a text block, so dropping it is no fault."""
    is_text = isinstance(block, dict) and block.get("type") == "text"
    return is_text and not str(block.get("text", "")).strip()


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
