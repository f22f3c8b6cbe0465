"""What a request may hold, as tables. `check` reports by them and `blocks` mends by them."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple, get_args

from accumulator.fold.grammar import SERVER_CALL_TYPES
from accumulator.fold.shapes import JSONObject, ToolResultType

Kinds = tuple[type, ...]

NULL = type(None)
STRING, OBJECT, ARRAY, BOOLEAN = (str,), (dict,), (list,), (bool,)
USER, ASSISTANT, SYSTEM = ("user",), ("assistant",), ("system",)

SERVER_CALLS = frozenset(SERVER_CALL_TYPES)
SERVER_RESULTS = frozenset(get_args(ToolResultType))
THINKING = frozenset({"thinking", "redacted_thinking"})
RESULT_PARTS = frozenset({"text", "image", "document", "search_result"})  # Of those in `BLOCKS`.

MAX_CACHE_MARKS = 4
_NOT_IN_TOOL_ID = re.compile(r"[^A-Za-z0-9_-]")
SERVER_ID_OPENING = "srvtoolu_"
SURROGATE = re.compile("[\ud800-\udfff]")


class Shape(NamedTuple):
    roles: tuple[str, ...]
    required: tuple[str, ...]
    keys: dict[str, Kinds]


def _shape(
    roles: tuple[str, ...], required: dict[str, Kinds], *, cached: bool = True, **optional: Kinds
) -> Shape:
    mark: dict[str, Kinds] = {"cache_control": (dict, NULL)} if cached else {}
    return Shape(roles, tuple(required), {"type": STRING} | required | optional | mark)


_CALL: dict[str, Kinds] = {"id": STRING, "name": STRING, "input": OBJECT}
_RESULT: dict[str, Kinds] = {"tool_use_id": STRING, "content": (dict, list)}
_ANYONE = USER + ASSISTANT + SYSTEM

# A type that is not listed may be newer than this table, so it passes as it is.
BLOCKS = {
    "text": _shape(_ANYONE, {"text": STRING}, citations=(list, NULL)),
    "image": _shape(USER, {"source": OBJECT}, transformations=(dict, NULL)),
    "document": _shape(
        USER, {"source": OBJECT}, citations=(dict, NULL), context=(str, NULL), title=(str, NULL)
    ),
    "search_result": _shape(
        USER, {"content": ARRAY, "source": STRING, "title": STRING}, citations=OBJECT
    ),
    "thinking": _shape(ASSISTANT, {"thinking": STRING, "signature": STRING}, cached=False),
    "redacted_thinking": _shape(ASSISTANT, {"data": STRING}, cached=False),
    "tool_use": _shape(ASSISTANT, _CALL, caller=OBJECT, toolset_name=(str, NULL)),
    "server_tool_use": _shape(ASSISTANT, _CALL, caller=OBJECT),
    "mcp_tool_use": _shape(ASSISTANT, _CALL | {"server_name": STRING}),
    "tool_result": _shape(
        USER,
        {"tool_use_id": STRING},
        content=(str, list),
        is_error=BOOLEAN,
        status=STRING,
        toolset_name=(str, NULL),
    ),
    **{kind: _shape(ASSISTANT, _RESULT) for kind in SERVER_RESULTS},
    "web_search_tool_result": _shape(ASSISTANT, _RESULT, caller=OBJECT),
    "web_fetch_tool_result": _shape(ASSISTANT, _RESULT, caller=OBJECT),
    "mcp_tool_result": _shape(
        ASSISTANT, {"tool_use_id": STRING}, content=(str, list), is_error=BOOLEAN
    ),
    "mcp_tool_listing": _shape(
        ASSISTANT, {"mcp_server_name": STRING, "tools": ARRAY}, cached=False
    ),
    "container_upload": _shape(USER + ASSISTANT, {"file_id": STRING}),
    "compaction": _shape(
        USER + ASSISTANT,
        {},
        content=(str, NULL),
        encrypted_content=(str, NULL),
        signature=(str, NULL),
        tool_changes=(list, NULL),
    ),
    "fallback": _shape(
        ASSISTANT, {"from": OBJECT, "to": OBJECT}, cached=False, trigger=(dict, NULL)
    ),
    "tool_addition": _shape(SYSTEM, {"tool": OBJECT}),
    "tool_removal": _shape(SYSTEM, {"tool": OBJECT}),
}

# Required strings that may not be empty either.
NEVER_EMPTY = frozenset({"signature", "data", "id", "name", "tool_use_id"})

# Only a system message has more than a role and content.
SYSTEM_KEYS = ("clear_at", "output_config")

# A response's citation may hold this key, but a request's may not.
RESPONSE_ONLY_CITATION_KEY = "file_id"

_OTHER_PROVIDERS = frozenset(
    {"image_url", "input_text", "output_text", "reasoning", "tool_call", "tool-call", "tool-result"}
)


def is_never_sent(kind: str) -> bool:
    """Whether this type belongs to `incomplete_content`, to a delta or to another API."""
    return kind.startswith("incomplete_") or kind.endswith("_delta") or kind in _OTHER_PROVIDERS


def sound_id(call: JSONObject) -> str:
    """The nearest id that the API allows for this call, which is its own if that is allowed."""
    call_id = _NOT_IN_TOOL_ID.sub("_", call["id"])
    if call["type"] != "server_tool_use":
        return call_id
    return SERVER_ID_OPENING + (call_id.removeprefix(SERVER_ID_OPENING).replace("-", "_") or "_")


def fits_in_result(kind: str) -> bool:
    return kind in RESULT_PARTS or kind not in BLOCKS


def is_blank(text: str) -> bool:
    return not text or text.isspace()


def is_signed_summary(block: JSONObject) -> bool:
    """Whether this is a summary that was asked for, and so stands in for all before it."""
    return block.get("type") == "compaction" and bool(block.get("signature"))


def cache_marks(blocks: Any, pointer: str = "") -> Iterator[tuple[str, JSONObject]]:
    """Each block that has a `cache_control`, those inside results too, with its pointer."""
    for position, block in enumerate(blocks if isinstance(blocks, list) else ()):
        if isinstance(block, dict):
            yield from cache_marks(block.get("content"), f"{pointer}/{position}/content")
            if block.get("cache_control"):
                yield f"{pointer}/{position}", block
