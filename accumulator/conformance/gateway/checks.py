"""What is asked of a gateway: each case's stream, its turn sent back, and a few further checks.

`check_request` finds nothing in any request here, so a gateway has nothing to repair.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from accumulator.conformance.candidate import PLAINEST
from accumulator.conformance.cases import Case, Checks, load_case
from accumulator.conformance.echo import is_blank, sendable, why_not_echoed
from accumulator.fold.grammar import PAUSING_STOP_REASONS
from accumulator.fold.shapes import JSONObject
from accumulator.history import check_request

QUESTION = {"role": "user", "content": "Hello"}

# A case that opens with a block of several deltas, and the kind of those.
_ARRIVALS = {
    "text/hello": "text_delta",
    "thinking/signed": "thinking_delta",
    "tools/one-call": "input_json_delta",
}
_TEXT = {"type": "text", "text": "Hello"}
_SOURCES: dict[str, JSONObject] = {
    "document_index": {"type": "document", "source": {"type": "content", "content": [_TEXT]}},
    "search_result_index": {"type": "search_result", "source": "timetable", "content": [_TEXT]},
}
_ANY_INPUT = {"type": "object", "properties": {}}
_CODE_EXECUTION = {"type": "code_execution_20260120", "name": "code_execution"}
_SERVER_TOOLS: dict[str, JSONObject] = {
    "web_search": {"type": "web_search_20250305", "name": "web_search"},
    "web_fetch": {"type": "web_fetch_20250910", "name": "web_fetch"},
    "advisor": {"type": "advisor_20260301", "name": "advisor", "model": "claude-opus-4-8"},
    "tool_search_tool_regex": {
        "type": "tool_search_tool_regex_20251119",
        "name": "tool_search_tool_regex",
    },
    "code_execution": _CODE_EXECUTION,
    "bash_code_execution": _CODE_EXECUTION,
    "text_editor_code_execution": _CODE_EXECUTION,
}


@dataclass(frozen=True, kw_only=True)
class RequestCheck(Case):
    """`request` and the `beta` header must reach the upstream intact."""

    checks: ClassVar[Checks] = "request"
    request: JSONObject

    @property
    def subject(self) -> str:
        return "requests"


@dataclass(frozen=True, kw_only=True)
class ArrivalCheck(Case):
    """The upstream waits in its first block, until a `delta` has reached the client."""

    checks: ClassVar[Checks] = "arrival"
    delta: str

    @property
    def subject(self) -> str:
        return "arrival"

    @property
    def pause(self) -> int:
        """The offset after the last such delta. A signature would give the block's end away."""
        block = self.stream.partition(b"event: content_block_stop")[0]
        return block.index(b"\n\n", block.rindex(self.delta.encode())) + 2


def gateway_checks(cases: Iterable[Case], *, are_bundled: bool = True) -> list[Case]:
    """A check is named below the case that it comes from, so a pattern for one takes both."""
    cases = list(cases)
    requests = [check for case in cases if (check := _turn_sent_back(case))]
    # What a gateway does with a connection that is left open shows in the checks of arrival.
    responses = [
        replace(case, connection="ends") if case.connection == "stays-open" else case
        for case in cases
    ]
    return [*responses, *requests, *(_further_checks() if are_bundled else ())]


def _further_checks() -> Iterator[Case]:
    for name, written in json.loads(Path(__file__).with_name("requests.json").read_bytes()).items():
        yield _request_check(f"requests/{name}", **written)
    for name, delta in _ARRIVALS.items():
        case = load_case(name)
        yield ArrivalCheck(
            name=f"{name}/arrival",
            sse=case.sse,
            message=case.message,
            delta=delta,
            about=f"A block's {delta} events are passed on while it is still open.",
            # The API itself holds tool input back for a while.
            level="advisory" if delta == "input_json_delta" else "required",
            evidence='Docs, "Streaming messages": a response is delivered as it is generated.',
        )


def _turn_sent_back(case: Case) -> RequestCheck | None:
    is_settled = case.level == "required" and not case.also_accept and not case.needs_http
    if not (is_settled and case.message and case.message.get("content")) or why_not_echoed(case):
        return None
    blocks = [sendable(block) for block in case.message["content"] if not is_blank(block)]
    calls = [block for block in blocks if block.get("type") == "tool_use"]
    results = [
        {"type": "tool_result", "tool_use_id": call.get("id"), "content": "Done"}
        | {key: call[key] for key in call.keys() & {"toolset_name"}}
        for call in calls
    ]
    sources = list(_cited_in(blocks))
    question = QUESTION | {"content": sources} if sources else QUESTION
    messages = [question, {"role": "assistant", "content": blocks}]
    if case.message.get("stop_reason") not in PAUSING_STOP_REASONS:
        messages.append({"role": "user", "content": results or "Go on"})
    about = f"The turn of {case.name} reaches the upstream as it was sent."
    request = {"messages": messages} | _settings_for(blocks)
    if check_request(request):  # Such as a turn that cites a search which it does not hold.
        return None
    return _request_check(f"{case.name}/request", about, request, case.beta)


def _cited_in(blocks: list[Any]) -> Iterator[JSONObject]:
    """As many documents and search results as the citations count on."""
    citations = [citation for block in blocks for citation in block.get("citations") or ()]
    for key, source in _SOURCES.items():
        number = 1 + max((citation.get(key, -1) for citation in citations), default=-1)
        yield from [source | {"title": "Timetable", "citations": {"enabled": True}}] * number


def _settings_for(blocks: list[Any]) -> JSONObject:
    """What a request must declare for the API to take these blocks."""
    kinds = {block.get("type") for block in blocks}
    tools = {tool.get("name") or tool["mcp_server_name"]: tool for tool in _tools_for(blocks)}
    settings = {
        "tools": list(tools.values()),
        "mcp_servers": [
            {"type": "url", "name": name, "url": "https://mcp.invalid"}
            for name, tool in tools.items()
            if tool.get("type") == "mcp_toolset"
        ],
        "thinking": kinds & {"thinking", "redacted_thinking"} and {"type": "adaptive"},
        "context_management": "compaction" in kinds and {"edits": [{"type": "compact_20260112"}]},
    }
    return {name: value for name, value in settings.items() if value}


def _tools_for(blocks: list[Any]) -> Iterator[JSONObject]:
    for block in blocks:
        match block:
            case {"type": "tool_use", "name": name}:
                yield {"name": name, "input_schema": _ANY_INPUT}
            case {"type": "server_tool_use", "name": name} if name in _SERVER_TOOLS:
                yield _SERVER_TOOLS[name]
            case {"server_name": name} | {"mcp_server_name": name}:
                yield {"type": "mcp_toolset", "mcp_server_name": name}
            case {"content": {"tool_references": references}}:
                for reference in references:
                    yield {"name": reference["tool_name"], "input_schema": _ANY_INPUT}


def _request_check(name: str, about: str, request: JSONObject, beta: str = "") -> RequestCheck:
    return RequestCheck(
        name=name,
        sse=load_case(PLAINEST).sse,
        about=about,
        evidence="API reference: each of these fields bears on the answer or on its price.",
        beta=beta,
        request={"messages": [QUESTION]} | request,
    )
