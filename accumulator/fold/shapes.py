"""The shapes of bodies and events, for editors and type checkers.

At run time these are plain dicts, which may hold keys and types not listed here.
Each `_Base` holds the keys that are always present; its subclass adds the rest.
"""

from typing import Any, Literal, TypedDict

JSONObject = dict[str, Any]


class _TextBase(TypedDict):
    type: Literal["text"]
    text: str


class TextBlock(_TextBase, total=False):
    citations: list[JSONObject] | None


class ThinkingBlock(TypedDict):
    type: Literal["thinking"]
    thinking: str
    signature: str


class RedactedThinkingBlock(TypedDict):
    type: Literal["redacted_thinking"]
    data: str


class _ToolUseBase(TypedDict):
    type: Literal["tool_use", "server_tool_use", "mcp_tool_use"]
    id: str
    name: str
    input: JSONObject


class ToolUseBlock(_ToolUseBase, total=False):
    caller: JSONObject
    server_name: str
    toolset_name: str | None


ToolResultType = Literal[
    "advisor_tool_result",
    "bash_code_execution_tool_result",
    "code_execution_tool_result",
    "mcp_tool_result",
    "text_editor_code_execution_tool_result",
    "tool_search_tool_result",
    "web_fetch_tool_result",
    "web_search_tool_result",
]


class _ToolResultBase(TypedDict):
    type: ToolResultType
    tool_use_id: str
    content: Any


class ToolResultBlock(_ToolResultBase, total=False):
    caller: JSONObject
    is_error: bool


class _CompactionBase(TypedDict):
    type: Literal["compaction"]
    content: str | None


class CompactionBlock(_CompactionBase, total=False):
    encrypted_content: str | None


class ContainerUploadBlock(TypedDict):
    type: Literal["container_upload"]
    file_id: str


class McpToolListingBlock(TypedDict):
    type: Literal["mcp_tool_listing"]
    mcp_server_name: str
    tools: list[JSONObject]


FallbackBlock = TypedDict(
    "FallbackBlock",
    {"type": Literal["fallback"], "from": JSONObject, "to": JSONObject, "trigger": JSONObject},
)

ContentBlock = (
    TextBlock
    | ThinkingBlock
    | RedactedThinkingBlock
    | ToolUseBlock
    | ToolResultBlock
    | CompactionBlock
    | ContainerUploadBlock
    | McpToolListingBlock
    | FallbackBlock
)


class Usage(TypedDict, total=False):
    input_tokens: int
    output_tokens: int
    cache_creation_input_tokens: int | None
    cache_read_input_tokens: int | None
    cache_creation: JSONObject | None
    output_tokens_details: JSONObject | None
    server_tool_use: JSONObject | None
    iterations: list[JSONObject] | None
    service_tier: str | None
    inference_geo: str | None


class _MessageBase(TypedDict):
    id: str
    type: Literal["message"]
    role: Literal["assistant"]
    model: str
    content: list[ContentBlock]
    stop_reason: str | None
    stop_sequence: str | None
    usage: Usage


class Message(_MessageBase, total=False):
    """The body of a response."""

    stop_details: JSONObject | None
    container: JSONObject | None
    context_management: JSONObject | None
    incomplete_content: list[JSONObject] | None
    input_transformations: list[JSONObject] | None


class TextDelta(TypedDict):
    type: Literal["text_delta"]
    text: str


class ThinkingDelta(TypedDict):
    type: Literal["thinking_delta"]
    thinking: str


class SignatureDelta(TypedDict):
    type: Literal["signature_delta"]
    signature: str


class InputJsonDelta(TypedDict):
    type: Literal["input_json_delta"]
    partial_json: str


class CitationsDelta(TypedDict):
    type: Literal["citations_delta"]
    citation: JSONObject


class _CompactionDeltaBase(TypedDict):
    type: Literal["compaction_delta"]
    content: str | None


class CompactionDelta(_CompactionDeltaBase, total=False):
    encrypted_content: str | None


Delta = (
    TextDelta | ThinkingDelta | SignatureDelta | InputJsonDelta | CitationsDelta | CompactionDelta
)


class MessageStartEvent(TypedDict):
    type: Literal["message_start"]
    message: Message


class ContentBlockStartEvent(TypedDict):
    type: Literal["content_block_start"]
    index: int
    content_block: ContentBlock


class ContentBlockDeltaEvent(TypedDict):
    type: Literal["content_block_delta"]
    index: int
    delta: Delta


class _ContentBlockStopBase(TypedDict):
    type: Literal["content_block_stop"]
    index: int


class ContentBlockStopEvent(_ContentBlockStopBase, total=False):
    incomplete: bool | None


class _MessageDeltaBase(TypedDict):
    type: Literal["message_delta"]
    delta: JSONObject


class MessageDeltaEvent(_MessageDeltaBase, total=False):
    usage: Usage
    context_management: JSONObject | None


class MessageStopEvent(TypedDict):
    type: Literal["message_stop"]


class PingEvent(TypedDict):
    type: Literal["ping"]


class ErrorEvent(TypedDict):
    type: Literal["error"]
    error: JSONObject


Event = (
    MessageStartEvent
    | ContentBlockStartEvent
    | ContentBlockDeltaEvent
    | ContentBlockStopEvent
    | MessageDeltaEvent
    | MessageStopEvent
    | PingEvent
    | ErrorEvent
)
