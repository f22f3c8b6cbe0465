"""The block that answers a call."""

from collections.abc import Mapping
from typing import Any

from accumulator.fold.shapes import JSONObject
from accumulator.fold.values import encode_json


def tool_result(call: Mapping[str, Any], content: Any, *, is_error: bool = False) -> JSONObject:
    result = {"type": "tool_result", "tool_use_id": call.get("id") or "", "content": content}
    if is_error:
        result["is_error"] = True
    if toolset := call.get("toolset_name"):
        result["toolset_name"] = toolset
    return result


def invalid_input_result(call: Mapping[str, Any], raw: str) -> JSONObject:
    """The `is_error` result that hands `raw` back to the model, so that it can try again."""
    return tool_result(call, encode_json({"INVALID_JSON": raw}).decode(), is_error=True)
