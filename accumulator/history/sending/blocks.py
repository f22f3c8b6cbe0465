"""The blocks of one turn, mended so that the API takes each of them."""

import json
from collections.abc import Callable
from typing import Any

from accumulator.fold.grammar import CALL_TYPES
from accumulator.fold.shapes import JSONObject
from accumulator.history.sending import schema
from accumulator.history.sending.notices import FAILED_SILENTLY
from accumulator.history.sending.schema import BLOCKS, SERVER_CALLS, THINKING

Report = Callable[[str, str], None]  # Takes the code and the detail of a change.


def sendable_blocks(blocks: list[JSONObject], role: str, report: Report) -> list[JSONObject]:
    """The blocks to send. Those that need a change are copied first."""
    kept: list[JSONObject] = []
    gap = ""
    for original in blocks:
        kind = original["type"]
        if kind == "text":
            text = original.get("text")
            if type(text) is str and (not text or text.isspace()):
                report("blank_text", "left out a text block that holds no words")
                gap += text
                continue
            if gap and kept and kept[-1]["type"] == "text":  # Or two words would run together.
                kept[-1] = kept[-1] | {"text": kept[-1]["text"] + gap}
            if type(text) is str and len(original) == 2:
                kept.append(original)
                gap = ""
                continue
        elif kind == "fallback":
            kept = _without_declined(kept, blocks, report)
        if block := _mended(original, kind, role, report):
            kept.append(block)
            gap = ""
    return kept


def fit_to_be_last(blocks: list[JSONObject], report: Report) -> list[JSONObject]:
    """A paused turn ends its request, and the model cannot go on from thinking or whitespace."""
    while blocks and blocks[-1]["type"] == "thinking":
        report("bad_ending", "left out the thinking that ends a paused turn")
        blocks.pop()
    if blocks and blocks[-1]["type"] == "text" and blocks[-1]["text"][-1].isspace():
        report("bad_ending", "left out the whitespace that ends a paused turn")
        blocks[-1] = blocks[-1] | {"text": blocks[-1]["text"].rstrip()}
    return blocks


def _without_declined(
    before: list[JSONObject], blocks: list[JSONObject], report: Report
) -> list[JSONObject]:
    """What stays of the output of a model that then declined."""
    answered = {str(block.get("tool_use_id")) for block in blocks}
    kept = []
    for block in before:
        kind = block["type"]
        is_unpaired = kind in SERVER_CALLS and block["id"] not in answered
        if is_unpaired or kind in THINKING or kind in ("connector_text", "tool_use"):
            report("before_fallback", f"left out a {kind} block that precedes a fallback")
        else:
            kept.append(block)
    return kept


def _mended(block: JSONObject, kind: str, role: str, report: Report) -> JSONObject | None:
    shape = BLOCKS.get(kind)
    if shape is None and not schema.is_never_sent(kind):
        return block
    if shape is None or role not in shape.roles:
        report("misplaced_block", f"left out a {kind} block, which no {role} message may hold")
        return None
    if kind in CALL_TYPES:
        block = _call(block, report)
    elif kind == "tool_result":
        block = _result(block, report)
    elif kind == "text" and block.get("citations") is not None:
        block = _cited(block, role, report)
    elif kind == "compaction" and block.get("content") == "":
        report("blank_text", "left out a compaction block whose summary is empty")
        return None

    keys = shape.keys
    for key, value in block.items():
        if type(value) not in keys.get(key, ()):
            report("refused_key", f"left {key!r} out of a {kind} block")
            block = _without(block, key)
    for key in shape.required:
        if not block.get(key) and (key not in block or key in schema.NEVER_EMPTY):
            code = "unsigned_thinking" if kind in THINKING else "malformed_block"
            report(code, f"left out a {kind} block that has no {key}")
            return None
    return block


def _call(block: JSONObject, report: Report) -> JSONObject:
    if not block.get("id"):
        report("tool_id", "gave an id to a call that had none")
        block = block | {"id": "call"}
    if not isinstance(value := block.get("input"), dict):
        report("tool_input", "made an object of a call's input")
        block = block | {"input": {"INVALID_JSON": _as_text(value)} if value else {}}
    return block


def _result(block: JSONObject, report: Report) -> JSONObject:
    content = block.get("content")
    if type(content) is list and all(map(_is_result_part, content)):
        block = block | {"content": sendable_blocks(content, "user", report)}
    elif content is not None and type(content) is not str:
        report("tool_result", "wrote a result as JSON text, since no result may hold it as it was")
        block = block | {"content": _as_text(content)}
    if block.get("is_error") and not block.get("content"):
        report("tool_result", "gave a message to an error result that had none")
        block = block | {"content": FAILED_SILENTLY}
    if "status" in block and "is_error" in block:
        report("tool_result", "kept one of status and is_error, which exclude each other")
        block = _without(block, "status" if block["is_error"] else "is_error")
    return block


def _cited(block: JSONObject, role: str, report: Report) -> JSONObject:
    citations = block["citations"]
    if not citations or role != "assistant" or not isinstance(citations, list):
        report("refused_key", "left out citations that are empty or not the assistant's")
        return _without(block, "citations")
    key = schema.RESPONSE_ONLY_CITATION_KEY
    mended = [_without(one, key) for one in citations if isinstance(one, dict)]
    if mended != citations:
        report("refused_key", f"left {key!r} out of a citation")
    return block | {"citations": mended}


def _is_result_part(value: Any) -> bool:
    kind = value.get("type") if isinstance(value, dict) else None
    return isinstance(kind, str) and schema.fits_in_result(kind)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _without(fields: JSONObject, unwanted: str) -> JSONObject:
    return {key: value for key, value in fields.items() if key != unwanted}
