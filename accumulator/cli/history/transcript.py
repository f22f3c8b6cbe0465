"""A conversation as text. Only headings start at the margin, so content cannot forge one."""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from accumulator.fold.grammar import CALL_TYPES
from accumulator.fold.shapes import JSONObject
from accumulator.history import Change, Turn

_SHORTENED_TO = 600


def transcript(turns: list[Turn], changes: list[Change], *, full: bool) -> Iterator[str]:
    """One paragraph a turn."""
    notes: dict[int, list[str]] = defaultdict(list)
    for change in changes:
        notes[change.turn].append(f"(when sent: {change.detail})")
    for turn in turns:
        parts = [*_content(turn, full), *filter(None, [turn.error and f"({turn.error})"])]
        lines = "\n".join([*parts, *dict.fromkeys(notes[turn.number])]).split("\n")
        yield "\n".join([_heading(turn), *(f"    {line}".rstrip() for line in lines)]).rstrip()


def _heading(turn: Turn) -> str:
    message = turn.message
    ending = message.get("stop_reason") if turn.status == "complete" else turn.status.upper()
    facts = [
        turn.number or "-",
        turn.role,
        turn.created_at[:19] + "Z",
        message.get("model"),
        ending,
    ]
    return "  ".join(str(fact).replace("\n", " ") for fact in facts if fact)


def _content(turn: Turn, full: bool) -> Iterator[str]:
    # Citations split a sentence into several text blocks.
    for is_text, run in groupby(enumerate(turn.blocks), key=lambda one: one[1]["type"] == "text"):
        if is_text:
            joint = "" if turn.role == "assistant" else "\n"
            yield joint.join(_text(block) for _, block in run)
            continue
        for position, block in run:
            raw = turn.invalid_inputs.get(position)
            text = _block(block) if raw is None else f"[unfinished call {_call(block)}] {raw}"
            if not full and len(text) > _SHORTENED_TO and block["type"] != "thinking":
                text = f"{text[:_SHORTENED_TO]}… ({len(text) - _SHORTENED_TO} more characters)"
            yield text


def _text(block: JSONObject) -> str:
    citations = block.get("citations")
    sources = dict.fromkeys(
        f" [{one.get('url') or one.get('source') or one.get('document_title') or 'cited'}]"
        for one in (citations if isinstance(citations, list) else ())
        if isinstance(one, dict)
    )
    return f"{block.get('text') or ''}{''.join(sources)}"


def _block(block: JSONObject) -> str:
    kind = str(block.get("type", "object"))
    if kind == "text":
        return _text(block)
    if kind == "thinking":
        return f"[thinking] {block.get('thinking') or ''}"
    if kind in CALL_TYPES:
        return f"[call {_call(block)}] {_json(block.get('input'))}"
    if kind.endswith("tool_result"):
        outcome = "error" if block.get("is_error") else "result"
        return f"[{outcome} {block.get('tool_use_id')}] {_result(block.get('content'))}"
    if kind == "compaction":
        return f"[summary] {block.get('content') or ''}"
    if kind in ("image", "document", "redacted_thinking", "web_search_result", "search_result"):
        return f"[{kind}] {block.get('title') or ''} {block.get('url') or ''}".rstrip()
    return f"[{kind}] {_json({key: block[key] for key in block if key != 'type'})}"


def _call(block: JSONObject) -> str:
    return f"{block.get('name')} {block.get('id')}"


def _result(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(map(_result, content))
    return _block(content) if isinstance(content, dict) else str(content or "")


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
