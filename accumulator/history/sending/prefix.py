"""Fingerprints of requests. The API accepts thinking only after the prefix that produced it."""

import json
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any

import msgspec
from msgspec.structs import replace

from accumulator.fold.shapes import JSONObject
from accumulator.history.sending.schema import objects, tool_references
from accumulator.history.sending.wording import QUOTE_OPENING
from accumulator.history.turn import Fingerprint, as_blocks, plain

UNKNOWN = Fingerprint()

_DIGITS = 32
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def fingerprint(
    messages: Iterable[Any] | None = None, *, system: Any = None, tools: Any = None
) -> Fingerprint:
    """The fingerprint of a request. A part that is None is unknown; `""` or `[]` means none.

    What the model cannot see does not count: key order, `cache_control`, a string in place
    of one text block, where one message ends if the next has the same role, and a
    `defer_loading` tool that nothing refers to.
    """
    definitions = None if tools is None else plain(list(tools))
    context = context_digests(None if system is None else plain(system), definitions)
    if messages is None:
        return context
    sent = plain(list(messages))
    running, names = RunningDigest(), set[str]()
    for message in sent:
        running.add(message)
        for block in objects(message.get("content")):
            names.update(name for name, _ in tool_references(block))
    loaded = loaded_digest(deferred_tools(definitions), names)
    return replace(context, messages=running.value(), quote=closing_quote(sent), loaded=loaded)


def context_digests(system: Any, tools: list[Any] | None) -> Fingerprint:
    """The fingerprint of these two, which are plain JSON."""
    shown = [one for one in tools or [] if not (isinstance(one, dict) and one.get("defer_loading"))]
    return Fingerprint(
        system=None if system is None else list_digest(as_blocks(system or [])),
        tools=None if tools is None else list_digest(shown),
    )


def deferred_tools(tools: list[Any] | None) -> dict[str, JSONObject]:
    return {str(one.get("name")): one for one in objects(tools) if one.get("defer_loading")}


def loaded_digest(deferred: dict[str, JSONObject], names: set[str]) -> str | None:
    """That of the deferred tools that have been referred to, if there are any."""
    loaded = [deferred[name] for name in sorted(names) if name in deferred]
    return list_digest(loaded) if loaded else None


def fingerprint_of_request(request: Mapping[str, Any]) -> Fingerprint:
    """Here a `system` or `tools` that is absent is known: the request had none."""
    system, tools = request.get("system") or "", request.get("tools") or []
    return fingerprint(request.get("messages"), system=system, tools=tools)


def overlaid(old: Fingerprint, new: Fingerprint) -> Fingerprint:
    return Fingerprint(system=new.system or old.system, tools=new.tools or old.tools)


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


def list_digest(blocks_or_tools: list[Any]) -> str:
    return digest(_unmarked(blocks_or_tools))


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
