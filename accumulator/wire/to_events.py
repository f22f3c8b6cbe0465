"""The inverse of the fold: a body, taken apart as the API would have streamed it."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, cast

from accumulator.fold.errors import InvalidStream
from accumulator.fold.grammar import CALL_TYPES, CUTTING_STOP_REASONS
from accumulator.fold.rules import MessageAccumulator
from accumulator.fold.shapes import Event, JSONObject
from accumulator.fold.tool_input import invalid_input, parse_input
from accumulator.fold.values import MAX_DEPTH, checked_copy
from accumulator.wire.base import slices

FRAGMENT_SIZE = 16

# Where the API sends what it knows only at the end. All else is in `message_start`.
_NULL_UNTIL_THE_END = ("stop_reason", "stop_sequence", "stop_details")
_LATE_USAGE = ("output_tokens_details", "server_tool_use", "iterations", "fallback_credit")
_REPEATED_USAGE = (
    "input_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
    "output_tokens",
)


def to_events(body: Mapping[str, Any], *, fragment_size: int = FRAGMENT_SIZE) -> list[Event]:
    """The events of a stream that folds into `body`. They share nothing with it.

    Text, thinking and tool input come in pieces of at most `fragment_size` characters.
    Raises a ValueError if `body` is not a finished message.
    """
    if fragment_size < 1:
        raise ValueError(f"fragment_size must be at least 1, not {fragment_size}")
    message = _finished_message(body)
    content = message["content"]
    withdrawn = _withdrawn_block(message.get("incomplete_content"))
    last_is_cut = message["stop_reason"] in CUTTING_STOP_REASONS and not withdrawn

    events: list[JSONObject] = [{"type": "message_start", "message": message}]
    for index, block in enumerate(content):
        is_cut = last_is_cut and index == len(content) - 1
        events += _block_events(index, block, _input_text(block, is_cut), fragment_size)
    if withdrawn:
        del message["incomplete_content"]
        events += _block_events(len(content), *withdrawn, fragment_size)
        events[-1]["incomplete"] = True
    events.insert(2, {"type": "ping"})  # Where the API sends its first.
    return cast(list[Event], [*events, _take_ending(message), {"type": "message_stop"}])


def _finished_message(body: Mapping[str, Any]) -> JSONObject:
    """A copy of `body` for us to take apart, once the fold has found its types right."""
    if not isinstance(body, Mapping):
        raise ValueError(f"a body must be a JSON object, not {type(body).__name__}")
    if (kind := body.get("type", "message")) != "message":
        raise ValueError(f"a body must have the type 'message', not {kind!r:.60}")
    if not isinstance(body.get("content"), list):
        raise ValueError("a body must have a list as its 'content'")
    if not body.get("stop_reason"):
        raise ValueError("the body has no stop reason, and must not be streamed as a whole one")
    try:
        MessageAccumulator().feed({"type": "message_start", "message": body})
    except InvalidStream as error:
        raise ValueError(f"the body is not a message: {error.detail}") from None
    return cast(JSONObject, checked_copy(body, MAX_DEPTH))


def _block_events(index: int, block: JSONObject, input_text: str, size: int) -> list[JSONObject]:
    deltas = list(_take_deltas(block, input_text, size))
    return [
        {"type": "content_block_start", "index": index, "content_block": block},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def _take_deltas(block: JSONObject, input_text: str, size: int) -> Iterator[JSONObject]:
    """Empty the fields that stream, into deltas. What is left of the block is its start."""

    def take(field: str, empty: Any) -> Any:
        if not block.get(field):  # Null stays null, and absent stays absent.
            return empty
        value, block[field] = block[field], empty
        return value

    kind = block["type"]
    if kind == "text":
        if isinstance(cited := block.get("citations"), list) and set(map(type, cited)) == {dict}:
            for citation in take("citations", []):
                yield {"type": "citations_delta", "citation": citation}
        for piece in slices(take("text", ""), size):
            yield {"type": "text_delta", "text": piece}
    elif kind == "thinking":
        for piece in slices(take("thinking", ""), size):
            yield {"type": "thinking_delta", "thinking": piece}
        if signature := take("signature", ""):  # In one piece: most SDKs replace, not append.
            yield {"type": "signature_delta", "signature": signature}
    elif kind in CALL_TYPES:
        take("input", {})
        for piece in ["", *slices(input_text, size)]:
            yield {"type": "input_json_delta", "partial_json": piece}
    elif kind == "compaction" and "content" in block:
        fields = {key: block[key] for key in ("content", "encrypted_content") if key in block}
        block.update(dict.fromkeys(fields))
        yield {"type": "compaction_delta"} | fields


def _input_text(block: JSONObject, is_cut: bool) -> str:
    """A call's input as a model would have written it."""
    if block["type"] not in CALL_TYPES:
        return ""
    if (value := block.get("input")) is None:
        raise ValueError(f"the call {block.get('id')!r:.60} has no input")
    # Input that came broken goes out broken, or a client would take it for sound and run it.
    if (raw := invalid_input(block)) and not is_cut and _is_no_object(raw):
        return raw
    return json.dumps(value, ensure_ascii=False) if value else ""


def _is_no_object(raw: str) -> bool:
    try:
        return parse_input(raw, MAX_DEPTH) is None
    except InvalidStream:  # Nested too deeply to be streamed as input at all.
        return False


def _withdrawn_block(incomplete_content: Any) -> tuple[JSONObject, str] | None:
    """The block, and its input so far, whose `incomplete` stop leaves just this behind."""
    match incomplete_content:
        case [{"type": "incomplete_text", "text": str(), "citations": None | [_, *_]} as item]:
            block = item | {"type": "text"}
            if block["citations"] is None:
                del block["citations"]
            return block, ""
        case [{"type": "incomplete_thinking", "thinking": str()} as item]:
            if "signature" not in item:
                return item | {"type": "thinking", "signature": ""}, ""
        case [{"type": str(kind), "tool_use_id": str(id), "partial_json": str(raw), **rest}]:
            call_type = kind.removeprefix("incomplete_")
            is_call = call_type != kind and call_type in CALL_TYPES
            if is_call and isinstance(rest.get("name"), str) and not rest.keys() & {"id", "input"}:
                return {"type": call_type, "id": id, **cast(JSONObject, rest), "input": {}}, raw
    return None


def _take_ending(message: JSONObject) -> JSONObject:
    """Move what comes last into a `message_delta`. What is left of the message is its start."""
    delta = {key: message[key] for key in _NULL_UNTIL_THE_END if key in message}
    message.update(dict.fromkeys(delta))
    delta |= _take(message, "container")
    if message.get("incomplete_content"):  # No stop leaves this, and a block's start would.
        delta |= _take(message, "incomplete_content")
    delta |= _take_model(message)
    message["content"] = []

    event = {"type": "message_delta", "delta": delta}
    if (usage := message.get("usage")) is not None:
        totals = {
            key: checked_copy(usage[key], MAX_DEPTH) for key in _REPEATED_USAGE if key in usage
        }
        event["usage"] = totals | _take(usage, *_LATE_USAGE)
        if usage.get("output_tokens"):
            usage["output_tokens"] = 1
    return event | _take(message, "context_management")


def _take_model(message: JSONObject) -> JSONObject:
    """A `fallback` block renames the model. Where the body has another name, it is sent again."""
    hops = [block.get("to") for block in message["content"] if block["type"] == "fallback"]
    models = [hop["model"] for hop in hops if hop and hop.get("model") is not None]
    if not models:
        return {}
    if not all(isinstance(model, str) for model in [*models, message.get("model")]):
        raise ValueError("with a fallback block, its 'model' and the body's must be strings")
    return {} if models[-1] == message["model"] else {"model": message["model"]}


def _take(holder: JSONObject, *keys: str) -> JSONObject:
    return {key: holder.pop(key) for key in keys if key in holder}
