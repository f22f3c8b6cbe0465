"""Between plain dicts and the objects of the official SDKs."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, overload

import msgspec

if TYPE_CHECKING:
    from anthropic.types import Message
    from anthropic.types.beta import BetaMessage

# `messages.stream()` follows each delta with one of these, which repeats it.
_SYNTHETIC_EVENTS = {"text", "input_json", "citation", "thinking", "signature", "compaction"}
# It also hangs its own snapshots on these events.
_SNAPSHOTS = {"content_block_stop": {"content_block"}, "message_stop": {"message"}}


def from_sdk(item: Any) -> tuple[Any, ...]:
    """The event or body that an object of the SDK was made from; none for a synthetic event."""
    if not hasattr(item, "model_dump"):
        raise TypeError(f"a source must yield bytes, text or events, not {type(item).__name__}")
    kind = getattr(item, "type", None)
    if kind in _SYNTHETIC_EVENTS:
        return ()
    fields = item.model_dump(
        exclude=_SNAPSHOTS.get(kind or ""), exclude_unset=True, by_alias=True, warnings=False
    )
    return (msgspec.to_builtins(fields),)  # Timestamps become text again.


def from_boto3(item: Mapping[str, Any]) -> bytes | None:
    """The event in an item of boto3's response stream, as a JSON line; None for any other dict."""
    chunk = item.get("chunk")
    data = chunk.get("bytes") if isinstance(chunk, dict) else None
    return data + b"\n" if isinstance(data, bytes) else None


@overload
def to_sdk_message(body: Mapping[str, Any], *, beta: Literal[False] = False) -> "Message": ...
@overload
def to_sdk_message(body: Mapping[str, Any], *, beta: Literal[True]) -> "BetaMessage": ...
def to_sdk_message(body: Mapping[str, Any], *, beta: bool = False) -> "Message | BetaMessage":
    """The body as the SDK's `Message` or `BetaMessage`, unknown keys and blocks included."""
    from anthropic.types import Message
    from anthropic.types.beta import BetaMessage

    return (BetaMessage if beta else Message).construct(**msgspec.to_builtins(body))
