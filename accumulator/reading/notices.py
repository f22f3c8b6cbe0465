"""What folds by the rules, but would crash or mislead a client. Only `check` and `explain` ask."""

import json
from collections.abc import Iterator, Mapping
from typing import Any
from weakref import WeakKeyDictionary

from accumulator.fold.effects import Closed, Cut, Effect, Opened, Set, Withdrawn
from accumulator.fold.errors import Deviation
from accumulator.fold.grammar import CALL_TYPES, PIECE_FIELDS, STOP_REASONS, kind_of
from accumulator.fold.rules import MessageAccumulator
from accumulator.fold.shapes import JSONObject
from accumulator.reading.reader import Reader

_NO_NEWS = {"type", "estimated_tokens", "amazon-bedrock-invocationMetrics"}

# What the SDK's types allow in the fields that the fold passes through unseen: a JSON type, the
# only values, or the fields of an object. Any of them may be null.
_COUNTS = "input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"
_MESSAGE: dict[str, Any] = {
    "type": ("message",),
    "role": ("assistant",),
    "id": str,
    "model": str,
    "stop_reason": STOP_REASONS,
    "stop_sequence": str,
    "stop_details": dict,
    "container": dict,
    "context_management": dict,
    "usage": {
        **dict.fromkeys(_COUNTS, int),
        "cache_creation": {"ephemeral_5m_input_tokens": int, "ephemeral_1h_input_tokens": int},
        "server_tool_use": {"web_search_requests": int, "web_fetch_requests": int},
        "output_tokens_details": {"thinking_tokens": int},
        "iterations": list,
        "service_tier": str,
        "inference_geo": str,
    },
}
_BLOCK: dict[str, Any] = {"citations": list, "caller": dict}
_TYPE_NAMES = {dict: "an object", list: "an array", str: "a string", int: "a whole number"}

Notice = tuple[str, str]  # Its code, and what was found.


class _Message:
    """What the notices need to know of one message."""

    def __init__(self) -> None:
        self.blocks: list[JSONObject] = []  # As they were opened.
        self.ids: set[str] = set()
        self.stop_reason: Deviation | None = None  # Its place, with the reason as the detail.
        self.doubtful_call: Deviation | None = None  # It is due, unless the call proves to be cut.


class Notices:
    """Looks on while a reader steps through its events."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._found: dict[str, Deviation] = {}  # By their detail, so that each is told once.
        self._messages = WeakKeyDictionary[MessageAccumulator, _Message]()

    def look(self, effects: list[Effect], *, is_end_of_input: bool = False) -> None:
        """Call this with the effects of each event, and with those of the input's end."""
        reader = self._reader
        if not (message := self._messages.get(reader.accumulator)):
            message = self._messages[reader.accumulator] = _Message()
        has_ended = reader.accumulator.stage == "ended"
        if not is_end_of_input:
            for notice in _about_event(reader.event, has_ended):
                self._note(self._here(*notice))
        for effect in effects:
            self._follow(effect, message)
        if has_ended:
            self._conclude(message)

    def finish(self) -> list[Deviation]:
        reader = self._reader
        was_asked = not reader.saved or (reader.saved.request or {}).get("stream")
        if reader.clues.is_unstreamed and was_asked and not reader.is_log:
            line = reader.line if reader.saved else 1
            self._note(Deviation("not_streamed", 1, "the input is an unstreamed body", line))
        for message in self._messages.values():
            self._note(message.doubtful_call)
        return list(self._found.values())

    def _follow(self, effect: Effect, message: _Message) -> None:
        if isinstance(effect, Opened):
            self._note(message.doubtful_call)
            message.blocks.append(effect.block)
            for notice in _about_block(effect.block, message.ids):
                self._note(self._here(*notice))
        elif isinstance(effect, Withdrawn):
            message.ids.discard(str(message.blocks.pop(effect.position).get("id")))
        elif isinstance(effect, Closed) and effect.invalid_input is not None:
            detail = f"the input of {effect.block.get('id')!r:.60} is not a JSON object"
            if effect.may_be_cut:
                message.doubtful_call = self._here("invalid_input", detail)
            else:
                self._note(self._here("invalid_input", detail))
        elif isinstance(effect, Cut):  # That is no mistake of the server's.
            message.doubtful_call = None
        elif isinstance(effect, Set) and effect.path in ((), ("stop_reason",)):
            reason = effect.value if effect.path else effect.value.get("stop_reason")
            message.stop_reason = self._here("wrong_stop_reason", reason) if reason else None

    def _conclude(self, message: _Message) -> None:
        self._note(message.doubtful_call)
        if not (stop := message.stop_reason):
            return
        kinds = [block["type"] for block in message.blocks]
        # Calls before a fallback were those of a model that then declined.
        last_word = next((kind for kind in kinds[::-1] if kind in ("tool_use", "fallback")), None)
        if stop.detail == "tool_use" and "tool_use" not in kinds:
            self._note(stop._replace(detail="the stop reason is 'tool_use', but there is no call"))
        elif stop.detail in ("end_turn", "stop_sequence") and last_word == "tool_use":
            self._note(
                stop._replace(detail=f"a call waits, but the stop reason is {stop.detail!r}")
            )
        message.stop_reason = None

    def _here(self, code: str, detail: str) -> Deviation:
        return Deviation(code, self._reader.event_number, detail, self._reader.line)

    def _note(self, notice: Deviation | None) -> None:
        if notice:
            self._found.setdefault(notice.detail, notice)


def _about_event(event: Any, has_ended: bool) -> Iterator[Notice]:
    kind = kind_of(event)
    if kind == "content_block_delta":
        delta = event["delta"]
        if delta["type"] == "citations_delta" and not delta["citation"].get("type"):
            yield "wrong_value", "a citation has no type"
        elif delta["type"] == "compaction_delta":
            yield from _wrong_values(delta, {"content": str, "encrypted_content": str})
        elif len(delta) > 2 and (field := PIECE_FIELDS.get(delta["type"])):
            yield from _ignored(delta.keys() - {field}, delta["type"])
    elif kind == "message_stop":
        yield from _ignored(event.keys(), kind)
    elif kind in ("message_delta", "error") and has_ended:
        yield "ignored_data", f"{kind} after message_stop is no part of the body"
    elif kind == "message_start":
        yield from _wrong_values(event["message"], _MESSAGE)
        if (usage := event["message"].get("usage")) is not None:  # Or else it is a deviation.
            yield from _missing_counts(usage, _COUNTS[:2], kind)
    elif kind == "message_delta":
        if event.get("delta") is None:
            yield "wrong_value", "message_delta has no delta"
        if event.get("stop_reason"):
            yield "wrong_value", "stop_reason stands beside the delta, not in it"
        yield from _wrong_values({**(event.get("delta") or {}), **event, "type": None}, _MESSAGE)
        yield from _missing_counts(event.get("usage") or {}, _COUNTS[1:2], kind)


def _about_block(block: JSONObject, ids: set[str]) -> Iterator[Notice]:
    if block["type"] == "text" or block["type"] in CALL_TYPES:
        yield from _wrong_values(block, _BLOCK)
    if block["type"] in CALL_TYPES:
        for key in "id", "name":
            if block.get(key) == "":
                yield "unusable_call", f"a call has an empty {key}"
        if (call_id := block.get("id")) in ids:
            yield "unusable_call", f"two calls have the id {call_id!r:.60}"
        elif call_id:
            ids.add(call_id)


def _ignored(keys: Any, owner: str) -> Iterator[Notice]:
    if extra := keys - _NO_NEWS:
        yield "ignored_data", f"{min(extra)!r:.60} in {owner} is no part of the body"


def _missing_counts(usage: Any, names: tuple[str, ...], owner: str) -> Iterator[Notice]:
    if missing := [f"usage.{name}" for name in names if usage.get(name) is None]:
        yield "missing_usage", f"{owner} has no {' or '.join(missing)}"


def _wrong_values(fields: Any, allowed: dict[str, Any], above: str = "") -> Iterator[Notice]:
    for key, wanted in allowed.items():
        if (value := fields.get(key)) is None or (key == "stop_reason" and value == ""):
            continue
        found = dict if isinstance(value, Mapping) else type(value)
        if isinstance(wanted, dict) and found is dict:
            yield from _wrong_values(value, wanted, f"{above}{key}.")
        elif isinstance(wanted, tuple):
            if value not in wanted:
                yield "wrong_value", f"{above}{key} is {_shown(value)}, which the API never sends"
        elif found is not wanted:
            name = _TYPE_NAMES[dict if isinstance(wanted, dict) else wanted]
            yield "wrong_value", f"{above}{key} must be {name}, but is {_shown(value)}"


def _shown(value: Any) -> str:
    return f"{json.dumps(value, default=dict):.60}"
