"""Fingerprints of requests. The API accepts thinking only after the prefix that produced it."""

import json
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any

import msgspec
from msgspec.structs import replace

from accumulator.fold.shapes import JSONObject
from accumulator.history.sending.notices import QUOTE_OPENING
from accumulator.history.sending.schema import MAX_CACHE_MARKS, cache_marks
from accumulator.history.turn import Fingerprint, Turn, as_blocks, plain

UNKNOWN = Fingerprint()

_DIGITS = 32
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def fingerprint(
    messages: Iterable[Any] | None = None, *, system: Any = None, tools: Any = None
) -> Fingerprint:
    """The fingerprint of a request. A part that is None is unknown; `""` or `[]` means none.

    What the model cannot see does not count: key order, `cache_control`, a string in place
    of one text block, and where one message ends if the next has the same role.
    """
    context, _ = context_of(system, tools)
    if messages is None:
        return context
    sent = plain(list(messages))
    running = RunningDigest()
    for message in sent:
        running.add(message)
    return replace(context, messages=running.value(), quote=closing_quote(sent))


def context_of(system: Any, tools: Any) -> tuple[Fingerprint, int]:
    """The fingerprint of these two, and how many cache marks they leave for the messages."""
    blocks = [] if system is None else as_blocks(plain(system) or [])
    definitions = [] if tools is None else plain(list(tools))
    context = Fingerprint(
        system=None if system is None else digest(_unmarked(blocks)),
        tools=None if tools is None else digest(_unmarked(definitions)),
    )
    return context, max(MAX_CACHE_MARKS - len(list(cache_marks([*blocks, *definitions]))), 0)


def fingerprint_of_request(request: Mapping[str, Any]) -> Fingerprint:
    """Here a `system` or `tools` that is absent is known: the request had none."""
    system, tools = request.get("system") or "", request.get("tools") or []
    return fingerprint(request.get("messages"), system=system, tools=tools)


def first_context(turns: list[Turn], earlier: Fingerprint = UNKNOWN) -> Fingerprint:
    """The first system and tools that are known. Older thinking was accepted under these."""
    for prefix in (turn.prefix for turn in turns if turn.prefix):
        if earlier.system and earlier.tools:
            break
        if (prefix.system and not earlier.system) or (prefix.tools and not earlier.tools):
            earlier = overlaid(prefix, earlier)
    return earlier


def latest_context(turns: list[Turn], earlier: Fingerprint = UNKNOWN) -> Fingerprint:
    """The last system and the last tools that these turns know of."""
    for prefix in [turn.prefix for turn in turns if turn.prefix]:
        if prefix.system != earlier.system or prefix.tools != earlier.tools:
            earlier = overlaid(earlier, prefix)
    return earlier


def overlaid(old: Fingerprint, new: Fingerprint) -> Fingerprint:
    return Fingerprint(system=new.system or old.system, tools=new.tools or old.tools)


def first_change(then: Fingerprint, now: Fingerprint) -> str | None:
    """The name of the first part that was known then and is different now."""
    for part in "system", "tools", "messages":
        if getattr(then, part) not in (None, getattr(now, part)):
            return part
    return None


def closing_quote(messages: list[JSONObject]) -> str | None:
    """The digest of the quote of an interrupted reply, if these messages end with one."""
    last = next((one for one in reversed(messages) if one["role"] != "system"), {})
    blocks = as_blocks(last.get("content"))
    text = blocks[-1].get("text") if blocks else None
    return digest(text) if isinstance(text, str) and text.startswith(QUOTE_OPENING) else None


class RunningDigest:
    """The digest of the messages so far, so that all prefixes together take one pass."""

    def __init__(self) -> None:
        self._hash = sha256()

    def add(self, message: JSONObject) -> None:
        role = message["role"]
        for block in _unmarked(as_blocks(message.get("content"))):
            self._hash.update(canonical((role, block)))

    def copy(self) -> "RunningDigest":
        twin = RunningDigest()
        twin._hash = self._hash.copy()
        return twin

    def value(self) -> str:
        return self._hash.hexdigest()[:_DIGITS]


def digest(value: object) -> str:
    return sha256(canonical(value)).hexdigest()[:_DIGITS]


def canonical(value: object) -> bytes:
    """JSON that is the same for equal values, whatever the order of their keys."""
    try:
        return _encode_sorted(value)
    except UnicodeEncodeError:
        return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def _unmarked(blocks: list[Any]) -> list[Any]:
    unmarked = []
    for block in blocks:
        if isinstance(block, dict):
            if "cache_control" in block:
                block = {key: block[key] for key in block if key != "cache_control"}
            if block.get("type") == "tool_result" and isinstance(block.get("content"), list):
                block = block | {"content": _unmarked(block["content"])}
        unmarked.append(block)
    return unmarked
