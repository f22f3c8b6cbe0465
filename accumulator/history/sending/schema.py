"""The shapes of blocks, as the SDK's request types give them."""

import re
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
TOOL_CHANGES = ("tool_addition", "tool_removal")
ATTACHMENTS = frozenset({"image", "document"})
RESULT_PARTS = ATTACHMENTS | {"text", "search_result"}  # Of those in `BLOCKS`.

NOT_IN_TOOL_ID = re.compile(r"[^A-Za-z0-9_-]")
SERVER_ID_OPENING = "srvtoolu_"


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
        content=(str, list, NULL),  # The SDK's tool runner sends null for a tool's None.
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

# The keys of each kind of source, beside its type.
_SOURCES = {"base64": ("data", "media_type"), "url": ("url",), "file": ("file_id",)}
SOURCES = {
    "image": _SOURCES,
    "document": _SOURCES | {"text": ("data", "media_type"), "content": ("content",)},
}

# Required strings that may not be empty either.
NEVER_EMPTY = frozenset({"signature", "data", "id", "name", "tool_use_id"})

# Only a system message has more than a role and content.
SYSTEM_KEYS = ("clear_at", "output_config")

# A response's citation may hold this key, but a request's may not.
RESPONSE_ONLY_CITATION_KEY = "file_id"

_CLIENT_TOOLS = ("custom", "bash_2", "browser_", "computer_", "memory_", "text_editor_2", "wait_")
_OF_OTHER_APIS = frozenset(
    {"image_url", "input_text", "output_text", "reasoning", "tool_call", "tool-call", "tool-result"}
    | {"input_image", "input_file", "input_audio"}
    | {"audio", "resource", "resource_link"}  # MCP's.
)


def is_never_sent(kind: str) -> bool:
    """Whether this type belongs to `incomplete_content`, to a delta or to another API."""
    return kind.startswith("incomplete_") or kind.endswith("_delta") or kind in _OF_OTHER_APIS


def sound_id(call: JSONObject) -> str:
    """The nearest id that the API allows for this call, which is its own if that is allowed."""
    call_id = NOT_IN_TOOL_ID.sub("_", call["id"])
    if call["type"] != "server_tool_use":
        return call_id
    return SERVER_ID_OPENING + (call_id.removeprefix(SERVER_ID_OPENING).replace("-", "_") or "_")


def fits_in_result(value: Any) -> bool:
    kind = value.get("type") if isinstance(value, dict) else None
    return isinstance(kind, str) and (kind in RESULT_PARTS or kind not in BLOCKS)


def runs_at_server(tool: JSONObject) -> bool:
    """A tool of a type that is not known may do so too."""
    return not str(tool.get("type") or "custom").startswith(_CLIENT_TOOLS)


def is_directive(message: JSONObject) -> bool:
    """Whether this system message only sets options, and so may stand anywhere."""
    is_system = message["role"] == "system"
    return is_system and not message.get("content") and bool(message.get("output_config"))


def is_signed(block: JSONObject) -> bool:
    """Whether this is thinking that is bound to what came before it."""
    return block["type"] in THINKING and bool(block.get("signature") or block.get("data"))


def is_blank(text: str) -> bool:
    return not text or text.isspace()


def is_signed_summary(block: JSONObject) -> bool:
    """Whether this is a summary that was asked for, and so stands in for all before it."""
    return block.get("type") == "compaction" and bool(block.get("signature"))


def lacks_its_summary(body: JSONObject) -> bool:
    """Whether this reply stopped for a compaction that came back empty."""
    if body.get("stop_reason") != "compaction":
        return False
    summaries = (one for one in objects(body.get("content")) if one["type"] == "compaction")
    return not any(one.get("content") or one.get("encrypted_content") for one in summaries)


def is_whitespace(block: JSONObject) -> bool:
    return block["type"] == "text" and is_blank(block["text"])


def objects(value: Any) -> list[JSONObject]:
    """The objects in what should be an array of them."""
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def holder(block: JSONObject) -> JSONObject | None:
    """The object whose `content` is the blocks inside this one, if it has any."""
    kind = block["type"]
    if kind == "document" and block["source"].get("type") == "content":
        block = block["source"]
    elif kind != "tool_result" and kind != "search_result":
        return None
    return block if type(block.get("content")) is list else None


def within(blocks: list[Any]) -> list[Any]:
    """These blocks and those inside them, each before the one that holds it."""
    found = []
    for block in blocks:
        if inner := holder(block):
            found += within(inner["content"])
        found.append(block)
    return found


def tool_references(block: JSONObject) -> list[tuple[str, JSONObject]]:
    """Each tool that this block names, with the object that names it."""
    found: Any = block.get("content")
    key = "tool_name"
    if block.get("type") == "tool_search_tool_result" and isinstance(found, dict):
        found = found.get("tool_references")
    elif block.get("type") in TOOL_CHANGES:
        found, key = [block.get("tool")], "name"
    elif block.get("type") != "tool_result":
        return []
    return [
        (str(one.get(key)), one) for one in objects(found) if one.get("type") == "tool_reference"
    ]


def tool_changes(block: JSONObject) -> list[tuple[str, JSONObject]]:
    """The type and the tool of each `tool_addition` or `tool_removal` that a block is or holds."""
    changes = objects(block.get("tool_changes")) if block["type"] == "compaction" else [block]
    return [
        (change["type"], change["tool"])
        for change in changes
        if change.get("type") in TOOL_CHANGES and isinstance(change.get("tool"), dict)
    ]
