"""Content blocks of every type."""

from functools import cache
from typing import Any

from hypothesis import strategies as st

from accumulator.fold.shapes import JSONObject
from accumulator.testing.values import (
    counts,
    either,
    json_objects,
    json_values,
    models,
    names,
    shaped,
    texts,
    tokens,
)

STABLE_BLOCK_TYPES = (
    "text",
    "thinking",
    "redacted_thinking",
    "tool_use",
    "server_tool_use",
    "container_upload",
    "web_search_tool_result",
    "web_fetch_tool_result",
    "code_execution_tool_result",
    "bash_code_execution_tool_result",
    "text_editor_code_execution_tool_result",
    "tool_search_tool_result",
)
BETA_BLOCK_TYPES = (
    "advisor_tool_result",
    "mcp_tool_use",
    "mcp_tool_result",
    "mcp_tool_listing",
    "compaction",
    "fallback",
)

_URL = "https://example.com/a?b=c&d"


@cache
def blocks(kind: str, anthropic_only: bool) -> st.SearchStrategy[JSONObject]:
    """Blocks of one type. A type that is not known gets arbitrary fields."""
    anything = json_values(anthropic_only)
    unknown = {"text?": texts(anthropic_only), "input?": anything}
    fields = _fields(anthropic_only).get(kind, unknown)
    return shaped({"type": kind} | fields | ({} if anthropic_only else {"future_key?": anything}))


@cache
def _fields(anthropic_only: bool) -> dict[str, Any]:
    text, objects = texts(anthropic_only), json_objects(anthropic_only)
    citations = st.lists(_citations(text), min_size=1, max_size=3)
    inputs = objects
    if not anthropic_only:
        citations |= either(None, [])
        broken = st.sampled_from(['{"a": 1', '{"a": }', "[1]", "null", " ", "{}{}", '{"a": NaN}'])
        inputs = either(objects, {"INVALID_JSON": broken})
    caller = {"caller?": {"type": "direct"}}
    server_tool = st.sampled_from(["web_search", "web_fetch", "code_execution"])
    return {
        "text": {"text": text, "citations?": citations},
        "thinking": {"thinking": text, "signature": tokens if anthropic_only else text},
        "redacted_thinking": {"data": tokens},
        "tool_use": {"id": _ids("toolu"), "name": names, "input": inputs} | caller,
        "server_tool_use": {"id": _ids("srvtoolu"), "name": server_tool, "input": inputs} | caller,
        "mcp_tool_use": {"id": _ids("mcptoolu"), "name": names, "input": inputs}
        | {"server_name": names},
        "container_upload": {"file_id": _ids("file")},
        "mcp_tool_result": {
            "tool_use_id": _ids("mcptoolu"),
            "is_error": st.booleans(),
            "content": [{"type": "text", "text": text}],
        },
        "mcp_tool_listing": {
            "mcp_server_name": names,
            "tools": [{"name": names, "input_schema": {"type": "object"}}],
        },
        "compaction": {"content": st.none() | text, "encrypted_content?": tokens},
        "fallback": {
            "from": {"model": models},
            "to": {"model": models},
            "trigger": {"type": "refusal", "category": either(None, "cyber")},
        },
    } | {
        f"{tool}_tool_result": {
            "tool_use_id": _ids("srvtoolu"),
            "content": either(
                result, {"type": f"{tool}_tool_result_error", "error_code": "unavailable"}
            ),
        }
        for tool, result in _server_results(text).items()
    }


def _server_results(text: st.SearchStrategy[str]) -> dict[str, Any]:
    page = {"title": text, "url": _URL, "encrypted_content": tokens, "page_age": None}
    source = {"type": "text", "media_type": "text/plain", "data": text}
    document = {"type": "document", "source": source, "title": text}
    output = {"stdout": text, "stderr": text, "return_code": st.integers(0, 2), "content": []}
    return {
        "web_search": st.lists(shaped({"type": "web_search_result"} | page), max_size=2),
        "web_fetch": {"type": "web_fetch_result", "url": _URL, "content": document},
        "code_execution": {"type": "code_execution_result"} | output,
        "bash_code_execution": {"type": "bash_code_execution_result"} | output,
        "text_editor_code_execution": {
            "type": "text_editor_code_execution_create_result",
            "is_file_update": st.booleans(),
        },
        "tool_search": {
            "type": "tool_search_tool_search_result",
            "tool_references": [{"type": "tool_reference", "tool_name": names}],
        },
        "advisor": {"type": "advisor_result", "text": text},
    }


def _citations(text: st.SearchStrategy[str]) -> st.SearchStrategy[JSONObject]:
    document = {"cited_text": text, "document_index": counts, "document_title": st.none() | text}
    page = {"cited_text": text, "url": _URL, "title": text, "encrypted_index": tokens}
    return either(
        {"type": "char_location", **document, "start_char_index": 0, "end_char_index": counts},
        {"type": "page_location", **document, "start_page_number": 1, "end_page_number": 2},
        {"type": "web_search_result_location", **page},
    )


def _ids(prefix: str) -> st.SearchStrategy[str]:
    return tokens.map(f"{prefix}_".__add__)
