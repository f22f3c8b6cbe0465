"""From what happened to what can be sent.

The API refuses much that a conversation can hold, so replay mends it. But prompt caching
and thinking signatures need each request to begin with the one before. So every mend is
decided by the turns up to that point, and a later turn only adds messages. That is why
user turns are not joined, except to put results next to their calls, and why an
interrupted reply is always quoted in a user message, never sent as the assistant's own.

Three things must reach back all the same: a summary that replaces what it covers, a
server call that the conversation abandons, and thinking whose prefix has changed.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from accumulator.fold.shapes import JSONObject
from accumulator.history.sending import notices, schema
from accumulator.history.sending.blocks import sendable_blocks
from accumulator.history.sending.pairing import Pairing
from accumulator.history.sending.prefix import RunningDigest, digest, fingerprint
from accumulator.history.sending.schema import SURROGATE, THINKING
from accumulator.history.turn import Fingerprint, Turn, as_blocks, as_turns

_NEVER_SENT = ("refusal", "schema_enforcement_failed")
_SERVER_GOES_ON = ("pause_turn", "tool_use", "compaction", None)
_UNKNOWN = Fingerprint()


class Change(NamedTuple):
    """One way in which the messages differ from the turns."""

    turn: int  # The turn that made it necessary, counted from 1.
    code: str
    detail: str


class Replay(NamedTuple):
    """All that the next request needs from a conversation."""

    messages: list[Any]  # `Any`, so that it passes for the SDK's stable and beta parameter types.
    changes: list[Change]
    container: str | None  # For the request's `container`.
    turns: list[Turn]  # What they were made from. Its length is a writer's `expect`.


def replay(turns: Iterable[Any], *, system: Any = None, tools: Any = None) -> Replay:
    """Make the next request's messages from `Turn`s, request turns or whole bodies.

    Give the `system` and `tools` of that request, and thinking that was produced under
    others is left out. They default to the latest that the turns know of.
    """
    return Replayer(as_turns(turns), fingerprint(system=system, tools=tools)).result()


def to_messages(turns: Iterable[Any], *, system: Any = None, tools: Any = None) -> list[Any]:
    """The `messages` of `replay`."""
    return replay(turns, system=system, tools=tools).messages


def client_calls(message: Mapping[str, Any]) -> list[JSONObject]:
    """The `tool_use` blocks of a body that are sent back, and so need results."""
    blocks = sendable_blocks(as_blocks(message.get("content")), "assistant", lambda *_: None)
    return [block for block in blocks if block["type"] == "tool_use"]


class Replayer:
    """One pass over turns that nobody else holds: its messages share their blocks."""

    def __init__(self, turns: list[Turn], context: Fingerprint = _UNKNOWN) -> None:
        self._turns = turns
        self._context = context
        self._changes: list[Change] = []
        self._container: str | None = None
        self._pairing = Pairing(self._report)
        self._thinkers: dict[int, int] = {}  # Messages that hold thinking, and their turns.
        self._latest = _UNKNOWN
        self._number = 0
        for self._number, turn in enumerate(turns, 1):
            role = turn.role
            if role == "assistant":
                self._add_response(turn)
            else:
                self._add_request_turn(turn.message, role)
        self._pairing.close_answer(is_last=True)

    def result(self) -> Replay:
        messages = self._finished()[0]
        self._changes.sort(key=lambda change: change.turn)
        return Replay(messages, self._changes, self._container, self._turns)

    def prefixes(self) -> dict[int, str]:
        """The digest of the messages before each turn whose thinking is sent, by its number."""
        return self._finished(with_prefixes=True)[1]

    def _report(self, code: str, detail: str) -> None:
        self._changes.append(Change(self._number, code, detail))

    def _add_request_turn(self, message: JSONObject, role: str) -> None:
        content = message.get("content")
        if type(content) is not str or not content or content.isspace():
            content = self._sendable(as_blocks(content), role)
        if role == "user":
            self._pairing.add_user(content)
        else:
            options = {key: message[key] for key in schema.SYSTEM_KEYS if key in message}
            self._pairing.add_system({"role": role, "content": content} | options)

    def _add_response(self, turn: Turn) -> None:
        if self._pairing.asking:  # Whatever this turn holds, a request was sent before it.
            self._pairing.close_answer()
        if turn.prefix and (turn.prefix.system or turn.prefix.tools):
            self._latest = turn.prefix
        message = turn.message
        if isinstance(container := message.get("container"), dict):
            self._container = container.get("id") or self._container
        stop_reason = message.get("stop_reason")
        if turn.discarded:
            self._report("replaced", "left out a failed attempt")
        elif stop_reason in _NEVER_SENT:
            self._report("refusal", f"left out a reply that ended in {stop_reason}")
        elif turn.status != "complete":
            self._add_interrupted(turn)
        else:
            self._add_complete(turn, stop_reason)

    def _add_complete(self, turn: Turn, stop_reason: str | None) -> None:
        blocks = self._sendable(turn.blocks, "assistant")
        if stop_reason == "pause_turn" and blocks and blocks[-1]["type"] == "text":
            text = blocks[-1]["text"]
            if text[-1].isspace():
                self._report("blank_text", "trimmed the end of a paused turn, which is sent last")
                blocks[-1] = blocks[-1] | {"text": text.rstrip()}
        for block in blocks:
            if block["type"] in THINKING:
                self._thinkers[len(self._pairing.messages)] = self._number
        message = self._pairing.add_reply(blocks, turn)
        if stop_reason not in _SERVER_GOES_ON:
            self._pairing.abandon_server_calls()
        if blocks and type(turn.message["content"]) is str:
            message["content"] = blocks[0]["text"]

    def _add_interrupted(self, turn: Turn) -> None:
        quote = notices.quote(turn)
        quote = quote and SURROGATE.sub("\ufffd", quote)
        retry = self._next_attempt()
        if retry and not (quote and (retry.prefix or _UNKNOWN).quote == digest(quote)):
            self._report("replaced", "left out an interrupted reply that a retry replaced")
        elif quote:
            self._report("interrupted", "quoted an interrupted reply in a user message")
            self._pairing.add_user(quote)
        else:
            self._report("interrupted", "left out an interrupted reply that had no text")

    def _next_attempt(self) -> Turn | None:
        """The response that directly follows the current turn, if one does."""
        for index in range(self._number, len(self._turns)):
            if not (turn := self._turns[index]).discarded:
                return turn if turn.role == "assistant" else None
        return None

    def _sendable(self, blocks: list[JSONObject], role: str) -> list[JSONObject]:
        blocks = sendable_blocks(blocks, role, self._report)
        for position in range(len(blocks) - 1, -1, -1):
            if blocks[position]["type"] == "compaction" and blocks[position].get("signature"):
                self._report("compacted", "left out all that this summary stands in for")
                self._pairing, self._thinkers = Pairing(self._report), {}
                return blocks[position:]
        if not blocks and role != "system":
            self._report("empty_turn", "left out a turn that has nothing to send")
        return blocks

    def _finished(self, *, with_prefixes: bool = False) -> tuple[list[JSONObject], dict[int, str]]:
        messages = self._pairing.messages
        try:
            has_cache_marks = b'"cache_control"' in msgspec.json.encode(messages)
        except UnicodeEncodeError:
            messages, has_cache_marks = [self._encodable(message) for message in messages], True
        prefixes = self._drop_stale_thinking(messages, with_prefixes)
        if has_cache_marks:
            messages = self._with_latest_cache_marks(messages)
        return [one for one in messages if one["content"] or one.get("output_config")], prefixes

    def _encodable(self, message: JSONObject) -> JSONObject:
        """UTF-8 has no form for half of a surrogate pair, so no request can carry one."""
        if not SURROGATE.search(json.dumps(message, ensure_ascii=False)):
            return message
        self._report("lone_surrogate", "sent U+FFFD for half of a surrogate pair")
        if isinstance(blocks := message["content"], list):  # Mended thinking would be refused.
            message["content"] = [
                block
                for block in blocks
                if block["type"] not in THINKING or not SURROGATE.search(block.get("thinking", ""))
            ]
        return dict(json.loads(SURROGATE.sub("\ufffd", json.dumps(message, ensure_ascii=False))))

    def _drop_stale_thinking(self, messages: list[JSONObject], hash_all: bool) -> dict[int, str]:
        system = self._context.system or self._latest.system
        tools = self._context.tools or self._latest.tools
        running, hashed, prefixes = RunningDigest(), 0, {}
        for index, number in self._thinkers.items():
            self._number = number
            then = self._turns[number - 1].prefix or _UNKNOWN
            of_messages = None
            if then.messages or hash_all:
                for message in messages[hashed:index]:
                    running.add(message)
                hashed, of_messages = index, running.value()
            now = {"messages": of_messages, "system": system, "tools": tools}
            changed = [part for part in now if getattr(then, part) not in (None, now[part])]
            if changed:
                self._report(
                    "stale_thinking", f"left out thinking: {' and '.join(changed)} changed"
                )
                blocks = messages[index]["content"]
                messages[index]["content"] = [one for one in blocks if one["type"] not in THINKING]
            elif of_messages:
                prefixes[number] = of_messages
        return prefixes

    def _with_latest_cache_marks(self, messages: list[JSONObject]) -> list[JSONObject]:
        messages = list(msgspec.to_builtins(messages))  # A deep copy.
        marked = [block for one in messages for _, block in schema.cache_marks(one["content"])]
        self._number = len(self._turns)
        for block in marked[: -schema.MAX_CACHE_MARKS]:
            self._report("cache_control", "left out an old cache mark; a request may have four")
            del block["cache_control"]
        return messages


def with_prefixes(turns: list[Turn]) -> list[Turn]:
    """Give each thinking turn that was stored without its request the prefix that replay gives.

    A store only ever grows at its end, so this can wait until the turns are read.
    """
    lacking = [
        index
        for index, turn in enumerate(turns)
        if not (turn.prefix and turn.prefix.messages) and has_thinking(turn)
    ]
    prefixes = Replayer(turns).prefixes() if lacking else {}
    for index in lacking:
        if of_messages := prefixes.get(index + 1):
            prefix = replace(turns[index].prefix or _UNKNOWN, messages=of_messages)
            turns[index] = replace(turns[index], prefix=prefix)
    return turns


def has_thinking(turn: Turn) -> bool:
    return any(block["type"] in THINKING for block in turn.blocks)
