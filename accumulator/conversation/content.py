"""What users say and tools return, as plain JSON that can be stored and sent again."""

import os
from base64 import b64encode
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from anthropic import BaseModel
from pydantic_core import to_json

from accumulator.conversation.errors import ContextOverflow
from accumulator.fold.shapes import JSONObject
from accumulator.history import Turn, check_history
from accumulator.history.sending import rules
from accumulator.history.sending.request import repair_history
from accumulator.history.sending.schema import ATTACHMENTS, BLOCKS, RESULT_PARTS, SOURCES
from accumulator.history.turn import as_turn, plain

_RESULT_BLOCKS = (*RESULT_PARTS, "tool_reference", "browser_state")
_SOURCE_TYPES = tuple(SOURCES["document"])


def prompt_turn(content: Any) -> Turn:
    """What can be mended is, each time that it is sent. All else must never enter the history."""
    turn = as_turn({"role": "user", "content": _with_files_read(content)})
    if not (problems := check_history([turn.message])):
        return turn
    mended, changes = repair_history([turn.message])
    shapes = [BLOCKS.get(block["type"]) for block in turn.blocks]
    is_a_reply = all(shape and "user" not in shape.roles for shape in shapes)
    if is_a_reply or any(change.code == "empty_turn" for change in changes):
        place = problems[0].pointer.removeprefix("/messages/0/")
        raise ValueError(f"the API would refuse this message: {problems[0].reason} ({place})")
    if any(one.code == "request_too_large" and one.certain for one in check_history(mended)):
        raise ContextOverflow(f"the message is too long: {rules.REQUEST_SIZE.reason}")
    return turn


def result_content(value: Any) -> str | list[JSONObject]:
    """Text and blocks stay as they are. Any other value becomes JSON text."""
    if value is None or isinstance(value, str):
        return value or ""
    items = list(value) if isinstance(value, (list, tuple, Iterator)) else None
    blocks = [value] if items is None else items
    if any(map(_is_attachment, blocks)):  # As JSON text, the model would only see its base64.
        blocks = [{"type": "text", "text": one} if isinstance(one, str) else one for one in blocks]
    if (items or _is_attachment(value)) and all(map(_is_block, blocks)):
        return list(plain(_with_files_read(blocks)))
    return to_json(value if items is None else items, fallback=str).decode()


def _is_attachment(item: Any) -> bool:
    if not (isinstance(item, Mapping) and str(item.get("type")) in ATTACHMENTS):
        return False
    is_of_mcp = isinstance(item.get("data"), str) and "mimeType" in item
    source = item.get("source")
    return is_of_mcp or (isinstance(source, Mapping) and source.get("type") in _SOURCE_TYPES)


def _is_block(item: Any) -> bool:
    """A row of data may have the `type` "text" too. Sent as a block, it would lose its fields."""
    if isinstance(item, BaseModel):
        return getattr(item, "type", None) in _RESULT_BLOCKS
    if not isinstance(item, Mapping) or item.get("type") not in _RESULT_BLOCKS:
        return False
    if _is_attachment(item) or (shape := BLOCKS.get(item["type"])) is None:
        return True
    if item["type"] == "text" and item.keys() - {*shape.keys, "parsed_output"}:
        return False
    return all(isinstance(item.get(key), shape.keys[key]) for key in shape.required)


def _with_files_read(value: Any) -> Any:
    """The SDK takes a path or an open file for the `data` of a base64 source, so we do too."""
    if isinstance(value, (list, tuple, Iterator)):
        return [_with_files_read(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    data: Any = value.get("data") if value.get("type") == "base64" else None
    if isinstance(data, os.PathLike) or hasattr(data, "read"):
        raw = data.read() if hasattr(data, "read") else Path(data).read_bytes()
        return {**value, "data": b64encode(raw).decode()}
    return {key: _with_files_read(member) for key, member in value.items()}
