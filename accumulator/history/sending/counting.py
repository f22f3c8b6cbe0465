"""The part of a request that `count_tokens` takes.

It refuses server tools other than the advisor, MCP servers, and attachments that it would have
to fetch. It also checks that thinking is bound to what it is given.
"""

from accumulator.fold.shapes import JSONObject
from accumulator.history.sending.request import repair_request
from accumulator.history.sending.schema import (
    ATTACHMENTS,
    THINKING,
    holder,
    is_whitespace,
    objects,
    runs_at_server,
    tool_references,
    within,
)

_UNCOUNTED = {"type": "text", "text": "[Not counted.]"}


def countable(request: JSONObject) -> JSONObject:
    request = {key: value for key, value in request.items() if key != "mcp_servers"}
    blocks = [block for message in request["messages"] for block in objects(message["content"])]
    given = objects(request.get("tools"))
    tools = [
        one for one in given if not runs_at_server(one) or str(one["type"]).startswith("advisor")
    ]
    if tools == given and not any(map(_is_elsewhere, within(blocks))):
        return request
    request["messages"] = [
        message | {"content": _countable(message["content"])}
        if objects(message["content"])
        else message
        for message in request["messages"]
    ]
    if tools == given:
        return request
    # Without the tools that search for them or call them from code, these are as any other.
    named = {name for block in blocks for name, _ in tool_references(block)}
    request["tools"] = [
        {
            key: value
            for key, value in tool.items()
            if key not in ("defer_loading", "allowed_callers")
        }
        for tool in tools
        if not tool.get("defer_loading") or tool.get("name") in named
    ]
    kept = {tool.get("name") for tool in request["tools"]}
    if not kept or dict(request.get("tool_choice") or {}).get("name") not in (None, *kept):
        request.pop("tool_choice", None)
    if not kept:
        del request["tools"]
    return request if named <= kept else repair_request(request).request


def _countable(blocks: list[JSONObject]) -> list[JSONObject]:
    kept = []
    for block in blocks:
        if _is_elsewhere(block):
            block = _UNCOUNTED
        elif (inner := holder(block)) and inner["content"]:
            mended = inner | {"content": _countable(inner["content"])}
            block = mended if inner is block else block | {"source": mended}
        elif block["type"] == "text":  # What it cites may be gone.
            block = {key: value for key, value in block.items() if key != "citations"}
        if block["type"] not in THINKING:
            kept.append(block)
    return [_UNCOUNTED] if all(map(is_whitespace, kept)) else kept


def _is_elsewhere(block: JSONObject) -> bool:
    return block["type"] in ATTACHMENTS and block["source"]["type"] in ("url", "file")
