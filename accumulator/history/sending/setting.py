"""All that bears on the next request beside the turns: its model, system, tools and limits."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import msgspec

from accumulator.fold.shapes import JSONObject
from accumulator.fold.values import encode_json
from accumulator.history.sending import rules
from accumulator.history.sending.blocks import BlockMender, encodable
from accumulator.history.sending.findings import Findings
from accumulator.history.sending.prefix import context_digests, deferred_tools, list_digest
from accumulator.history.sending.schema import objects
from accumulator.history.turn import Fingerprint, plain

_CLAUDE = re.compile(r"claude|^arn:aws|^(opus|sonnet|haiku|fable|mythos)\b", re.IGNORECASE)
_SMALL_WINDOW = re.compile(r"claude-(3|haiku-4|(opus|sonnet)-4(?![-.][6-9]\b))")  # 200k tokens.
_IN_CLOUD = re.compile(r"anthropic\.claude|^arn:aws|@")  # As Bedrock and Vertex name models.
_READ_KEYS = ("system", "tools", "tool_choice", "cache_control", "resumption", "thread")
_ROUNDING = 100_000  # So that a small key that comes and goes does not move a limit.


@dataclass(frozen=True)
class Setting:
    """Replay can go on from where it was under an equal setting."""

    model: str | None
    given: Fingerprint  # Of the system and the tools, where they are known.
    all_tools: str | None  # The digest of the tools, deferred ones included.
    room: int  # The bytes that the messages may take.
    max_image_bytes: int
    is_whole: bool  # Or else the caller sends its own head, unmended.
    head: JSONObject = field(compare=False)  # The request without its messages.
    head_size: int = field(compare=False)
    findings: Findings = field(compare=False)  # Those of the head.

    @classmethod
    def for_request(cls, request: Mapping[str, Any]) -> "Setting":
        """For a whole request, in which an absent `system` or `tools` means none."""
        head, findings = _plain_head(request), Findings()
        for key in "system", "tools":
            if head.get(key):
                head[key] = encodable(head[key], (0, key), findings)
        if isinstance(head.get("system"), list):
            head["system"] = plain(BlockMender(findings).system_prompt(head["system"]))
        return cls._of(head, findings, is_whole=True)

    @classmethod
    def for_messages(
        cls, *, system: Any = None, tools: Any = None, model: str | None = None
    ) -> "Setting":
        """For the messages alone. None means that a part is unknown."""
        head = _plain_head({"model": model, "system": system, "tools": tools})
        return cls._of(head, Findings(), is_whole=False)

    @classmethod
    def _of(cls, head: JSONObject, findings: Findings, *, is_whole: bool) -> "Setting":
        model = head["model"] if isinstance(head.get("model"), str) else None
        system, tools = head.get("system"), head.get("tools")
        if is_whole:
            system, tools = system or "", tools or []
        tools = None if tools is None else objects(tools)
        given = context_digests(system if isinstance(system, (str, list)) else None, tools)
        size = len(encode_json(msgspec.to_builtins(head, enc_hook=repr, str_keys=True)))
        in_cloud = "anthropic_version" in head or _IN_CLOUD.search(model or "")
        return cls(
            model=model,
            given=given,
            all_tools=list_digest(tools) if tools and deferred_tools(tools) else given.tools,
            room=rules.SAFE_REQUEST_BYTES - (size // _ROUNDING + 1) * _ROUNDING,
            max_image_bytes=rules.MAX_IMAGE_BYTES_IN_CLOUD if in_cloud else rules.MAX_IMAGE_BYTES,
            head=head,
            head_size=size,
            is_whole=is_whole,
            findings=findings,
        )

    @cached_property
    def max_images(self) -> int:
        is_small = _SMALL_WINDOW.search(self.model or "")
        return rules.MAX_IMAGES_IN_SMALL_WINDOW if is_small else rules.MAX_IMAGES

    def option(self, key: str, inner: str) -> Any:
        """A value inside one of the request's own keys."""
        outer = self.head.get(key)
        return outer.get(inner) if isinstance(outer, dict) else None

    def is_foreign(self, author: Any) -> bool:
        """Whether this model's thinking would go to Claude, though it is not Claude's."""
        if not (self.model and author and isinstance(author, str)):
            return False
        return _vendor(self.model) == "claude" != _vendor(author)

    def takes_unsigned(self, author: Any) -> bool:
        """A vendor that signs nothing wants its own thinking back all the same."""
        if not self.model or (vendor := _vendor(self.model)) == "claude":
            return False
        return not (author and isinstance(author, str)) or _vendor(author) == vendor


@lru_cache(maxsize=256)
def _vendor(model: str) -> str:
    """The first word of the name itself: `qwen` of `Qwen/Qwen3-8B` and of `qwen3:8b`."""
    if _CLAUDE.search(model):
        return "claude"
    return re.split(r"[^a-z]", model.lower().rpartition("/")[2])[0]


def _plain_head(request: Mapping[str, Any]) -> JSONObject:
    """Keys that no rule reads may be the SDK's own, such as `timeout`, and stay as they are."""
    head = {key: value for key, value in request.items() if key != "messages"}
    for key in _READ_KEYS:
        if value := head.get(key):
            is_iterable = isinstance(value, Iterable) and not isinstance(value, (str, Mapping))
            head[key] = plain(list(value) if is_iterable and key in ("system", "tools") else value)
    return head
