"""What the protocol knows by name, as tables. Whatever is not listed passes through."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

import msgspec

from accumulator.fold.shapes import ToolResultType

EVENT_TYPES = (
    "message_start",
    "content_block_start",
    "content_block_delta",
    "content_block_stop",
    "message_delta",
    "message_stop",
    "ping",
    "error",
)

# How far a message has come: message_start, the stop reason and message_stop each move it on.
Stage = Literal["waiting", "filling", "stopped", "ended"]

SERVER_CALL_TYPES = ("server_tool_use", "mcp_tool_use")
CALL_TYPES = ("tool_use", *SERVER_CALL_TYPES)

STOP_REASONS = (
    "end_turn",
    "stop_sequence",
    "tool_use",
    "pause_turn",
    "compaction",
    "max_tokens",
    "server_timeout",
    "model_context_window_exceeded",
    "refusal",
    "schema_enforcement_failed",
)
# Those that can fall in the middle of a tool's input.
CUTTING_STOP_REASONS = ("max_tokens", "model_context_window_exceeded")
# Those after which a reply is sent back to be continued, and those after which it is never sent.
PAUSING_STOP_REASONS = ("pause_turn", "compaction")
DISCARDING_STOP_REASONS = ("refusal", "schema_enforcement_failed")

# The deltas that carry the next piece of a string, and the field that holds the piece.
PIECE_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}

# The known blocks that each known delta may go to.
DELTA_TARGETS = {
    "text_delta": ("text",),
    "citations_delta": ("text",),
    "thinking_delta": ("thinking",),
    "signature_delta": ("thinking",),
    "input_json_delta": CALL_TYPES,
    "compaction_delta": ("compaction",),
}

# What `message_start` holds, and what the start of each known block holds.
MESSAGE_FIELDS: dict[str, type] = {
    "id": str,
    "type": str,
    "role": str,
    "model": str,
    "content": list,
    "usage": dict,
}
BLOCK_FIELDS: dict[str, dict[str, type]] = {
    "text": {"text": str},
    "thinking": {"thinking": str, "signature": str},
    "redacted_thinking": {"data": str},
    "fallback": {"to": dict},
    "compaction": {},
    "container_upload": {},
    "mcp_tool_listing": {},
    **{kind: {"id": str, "name": str, "input": dict} for kind in CALL_TYPES},
    **{kind: {"tool_use_id": str} for kind in get_args(ToolResultType)},
}


class JoinedDeltas(msgspec.Struct):
    """From a decoder: the last delta also held the pieces of this many more, which still count."""

    more: int


def kind_of(event: object) -> Any:
    """An event's type. Gateways send `{"error": ...}` without one."""
    if not isinstance(event, (dict, Mapping)):
        return None
    return event.get("type") or ("error" if event.get("error") else None)
