"""What a server draws anew for each response, known by its place in the body.

A mask hides only that two strings differ. One that is missing, null or empty on one side
is still a difference, and so is anything in a tool's input, whatever its key.
"""

from collections.abc import Mapping
from typing import Any

from accumulator.equivalence.difference import Difference, differences
from accumulator.fold.effects import ValuePath
from accumulator.fold.grammar import CALL_TYPES


def unmasked_differences(
    expected: Mapping[str, Any], actual: Mapping[str, Any]
) -> tuple[list[Difference], list[str]]:
    """The differences between two bodies that matter, and the pointers of those that do not."""
    kept, masked = [], []
    renamed = _renamed_calls(expected, actual)
    for difference in differences(expected, actual):
        path, old, new = difference
        is_masked = False
        if difference.kind == "value" and isinstance(old, str) and old and new:
            place = _place(path, expected)
            is_masked = renamed.get(old) == new if _names_call(place) else _is_drawn_anew(place)
        if is_masked:
            masked.append(difference.pointer)
        else:
            kept.append(difference)
    return kept, masked


def _place(path: ValuePath, body: Mapping[str, Any]) -> tuple[Any, ...]:
    """The path, with a block's type where its position was."""
    match path:
        case ("content", int(index), key, *rest) if isinstance(key, str):
            return "content", str(body["content"][index].get("type")), key, *rest
    return path


def _names_call(place: tuple[Any, ...]) -> bool:
    match place:
        case ("content", kind, "id"):
            return kind in CALL_TYPES
        case ("content", _, "tool_use_id") | ("content", _, "caller", "tool_id"):
            return True
    return False


def _is_drawn_anew(place: tuple[Any, ...]) -> bool:
    match place:
        case (
            ("id",)
            | ("container", "id" | "expires_at")
            | ("stop_details", "fallback_credit_token")
            | ("stop_details", "resumption", "token")
            | ("incomplete_content", _, "tool_use_id")
            | ("content", "thinking" | "compaction", "signature")
            | ("content", "redacted_thinking", "data")
            | ("content", "compaction", "encrypted_content")
            | ("content", "text", "citations", _, "encrypted_index")
            | ("content", "web_search_tool_result", "content", _, "encrypted_content")
            | ("content", "web_fetch_tool_result", "content", "retrieved_at")
            | ("content", "advisor_tool_result", "content", "encrypted_content")
            | ("content", "code_execution_tool_result", "content", "encrypted_stdout")
        ):
            return True
        case ("content", kind, "content", "content", _, "file_id"):
            return kind in ("code_execution_tool_result", "bash_code_execution_tool_result")
    return False


def _renamed_calls(expected: Mapping[str, Any], actual: Mapping[str, Any]) -> dict[str, str]:
    """Each call's new id. It is one to one, so a shared id or a result's wrong call shows."""
    renamed: dict[str, str] = {}
    taken: set[str] = set()
    for old, new in zip(_call_ids(expected), _call_ids(actual), strict=False):
        if old not in renamed and new not in taken:
            renamed[old] = new
            taken.add(new)
    return renamed


def _call_ids(body: Mapping[str, Any]) -> list[str]:
    return [str(block.get("id")) for block in blocks(body) if str(block.get("type")) in CALL_TYPES]


def blocks(body: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The blocks of a body, which a faulty server may have left without any."""
    content = body.get("content")
    return [item for item in content if isinstance(item, dict)] if isinstance(content, list) else []
