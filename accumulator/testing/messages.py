"""Whole bodies."""

from collections.abc import Sequence
from functools import cache
from typing import Any, cast

from hypothesis import strategies as st

from accumulator.fold.grammar import CALL_TYPES, CUTTING_STOP_REASONS
from accumulator.fold.shapes import JSONObject, Message
from accumulator.testing.blocks import BETA_BLOCK_TYPES, STABLE_BLOCK_TYPES, blocks
from accumulator.testing.values import counts, either, json_values, models, shaped, texts, tokens

_STOP_REASONS = ("end_turn", "stop_sequence", "pause_turn", "refusal", *CUTTING_STOP_REASONS)
_STREAMED_TYPES = ("text", "thinking", "tool_use")


@st.composite
def bodies(
    draw: st.DrawFn,
    *,
    block_types: Sequence[str] | None = None,
    min_blocks: int = 0,
    max_blocks: int = 5,
    anthropic_only: bool = False,
) -> Message:
    """Unstreamed bodies, with blocks of the given types, or of all.

    With `anthropic_only` they have the shapes that Anthropic documents. Without it they may
    also hold unknown keys and blocks, broken tool input, half surrogate pairs, huge integers
    and `incomplete_content`.
    """
    if block_types is None:
        unknown = () if anthropic_only else ("future_block",)
        block_types = STABLE_BLOCK_TYPES + BETA_BLOCK_TYPES + unknown
    any_block = _any_block(tuple(block_types), anthropic_only)
    content = draw(st.lists(any_block, min_size=min_blocks, max_size=max(min_blocks, max_blocks)))
    body: JSONObject = draw(_envelopes(anthropic_only)) | {"content": content}

    for position, block in enumerate(content):
        if block["type"] in CALL_TYPES:
            block["id"] += str(position)  # No two calls share an id.
        elif block["type"] == "fallback":
            body["model"] = block["to"]["model"]
    if content and content[-1]["type"] in CALL_TYPES:
        # What Anthropic's body holds for a call that was cut is unsettled, so it gets none.
        reasons = ["tool_use" if content[-1]["type"] == "tool_use" else "pause_turn"]
        reasons += [] if anthropic_only else [*CUTTING_STOP_REASONS, body["stop_reason"]]
        body["stop_reason"] = draw(st.sampled_from(reasons))
    if body["stop_reason"] == "stop_sequence":
        body["stop_sequence"] = draw(st.sampled_from(["END", "\n\n", "。"]))
    if body["stop_reason"] == "refusal":
        body["stop_details"] = {"type": "refusal", "category": "cyber", "explanation": None}
    return cast(Message, body)


@cache
def _any_block(kinds: tuple[str, ...], anthropic_only: bool) -> st.SearchStrategy[JSONObject]:
    # Blocks that come in deltas are where folds go wrong, so they are drawn most.
    weighted = [kind for kind in kinds if kind in _STREAMED_TYPES] * 6 + list(kinds)
    return st.sampled_from(weighted).flatmap(lambda kind: blocks(kind, anthropic_only))


@cache
def _envelopes(anthropic_only: bool) -> st.SearchStrategy[JSONObject]:
    """All of a body but its content."""
    usage: dict[str, Any] = {
        "input_tokens": counts,
        "output_tokens": counts,
        "cache_creation_input_tokens?": counts,
        "cache_read_input_tokens?": counts,
        "cache_creation?": {"ephemeral_5m_input_tokens": counts, "ephemeral_1h_input_tokens": 0},
        "service_tier?": "standard",
        "output_tokens_details?": {"thinking_tokens": counts},
        "server_tool_use?": {"web_search_requests": counts, "web_fetch_requests": 0},
    }
    envelope: dict[str, Any] = {
        "id": tokens.map("msg_".__add__),
        "type": "message",
        "role": "assistant",
        "model": models,
        "content": [],
        "stop_reason": st.sampled_from(_STOP_REASONS),
        "stop_sequence": None,
        "usage": usage,
        "stop_details?": None,
        "container?": {"id": tokens, "expires_at": "2027-01-01T00:00:00Z"},
        "context_management?": {"applied_edits": []},
    }
    if not anthropic_only:
        anything, text = json_values(False), texts(False)
        usage |= {"future_count?": anything, "cache_read_input_tokens?": st.none() | counts}
        call = {"tool_use_id": tokens, "name": "find", "partial_json": text}
        envelope |= {
            "stop_reason": st.sampled_from([*_STOP_REASONS, "tool_use", "future_reason"]),
            "container?": either(None, envelope["container?"]),
            "future_key?": anything,
            "incomplete_content?": either(
                None,
                [],
                [{"type": "incomplete_text", "text": text, "citations": None}],
                [{"type": "incomplete_thinking", "thinking": text}],
                [{"type": "incomplete_tool_use"} | call],
            ),
        }
    return shaped(envelope)
