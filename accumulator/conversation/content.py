"""What users say and tools return, as plain JSON that can be stored and sent again."""

import os
from base64 import b64encode
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from anthropic import BaseModel
from pydantic_core import to_json

from accumulator.fold.shapes import JSONObject
from accumulator.history import Turn, check_history
from accumulator.history.sending.schema import BLOCKS, RESULT_PARTS
from accumulator.history.turn import as_turn, plain

_RESULT_BLOCKS = (*RESULT_PARTS, "tool_reference", "browser_state")
# These faults cannot be judged from one turn, or are mended whenever it is sent.
_HARMLESS = ("stray_result", "lone_surrogate")


def prompt_turn(content: Any) -> Turn:
    """Raises ValueError if the API would refuse it, so that it never enters the history."""
    turn = as_turn({"role": "user", "content": _with_files_read(content)})
    for problem in check_history([turn.message]):
        if problem.code not in _HARMLESS:
            place = problem.pointer.removeprefix("/messages/0/")
            raise ValueError(f"the API would refuse this message: {problem.reason} ({place})")
    return turn


def result_content(value: Any) -> str | list[JSONObject]:
    """Text and blocks stay as they are. Any other value becomes JSON text."""
    if value is None or isinstance(value, str):
        return value or ""
    items = list(value) if isinstance(value, (list, tuple, Iterator)) else None
    if items and all(map(_is_block, items)):
        return list(plain(_with_files_read(items)))
    return to_json(value if items is None else items, fallback=str).decode()


def _is_block(item: Any) -> bool:
    """A row of data may have the `type` "text" too. Sent as a block, it would lose its fields."""
    if isinstance(item, BaseModel):
        return getattr(item, "type", None) in _RESULT_BLOCKS
    if not isinstance(item, Mapping) or item.get("type") not in _RESULT_BLOCKS:
        return False
    if (shape := BLOCKS.get(item["type"])) is None:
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
