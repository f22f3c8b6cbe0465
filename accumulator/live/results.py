"""The answer to a call whose input cannot be used."""

from collections.abc import Mapping
from typing import Any

from accumulator.fold.shapes import JSONObject
from accumulator.fold.values import encode_json


def invalid_input_result(call: Mapping[str, Any], raw: str) -> JSONObject:
    """The `is_error` result that hands `raw` back to the model, so that it can try again."""
    result = {
        "type": "tool_result",
        "tool_use_id": call.get("id") or "",
        "is_error": True,
        "content": encode_json({"INVALID_JSON": raw}).decode(),
    }
    if toolset := call.get("toolset_name"):
        result["toolset_name"] = toolset
    return result
