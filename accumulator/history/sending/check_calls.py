"""The faults that lie between blocks: the ids of calls, and their pairing with results."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from accumulator.fold.grammar import CALL_TYPES
from accumulator.fold.shapes import JSONObject
from accumulator.history.sending.schema import SERVER_ID_OPENING, SERVER_RESULTS, sound_id
from accumulator.history.turn import as_blocks

Fault = tuple[str, str, str]  # Pointer, code and reason.
Placed = list[tuple[str, JSONObject]]  # Blocks, each with its pointer.


def call_faults(messages: list[Any]) -> Iterator[Fault]:
    calls = _Calls()
    for role, blocks in _turns(messages):
        if role == "user":
            yield from calls.user_turn(blocks)
        elif role == "assistant":
            yield from calls.assistant_turn(blocks)
        else:
            yield from calls.unanswered()
    yield from calls.unanswered()


def _turns(messages: list[Any]) -> Iterator[tuple[Any, Placed]]:
    """The API joins consecutive messages of one role into a turn."""
    objects = [(index, one) for index, one in enumerate(messages) if isinstance(one, dict)]
    for role, run in groupby(objects, key=lambda pair: pair[1].get("role")):
        placed: Placed = []
        for index, message in run:
            blocks = as_blocks(message.get("content"))
            for position, block in enumerate(blocks if isinstance(blocks, list) else ()):
                if isinstance(block, dict) and isinstance(block.get("type"), str):
                    placed.append((f"/messages/{index}/content/{position}", block))
        yield role, placed


class _Calls:
    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._waiting: dict[str, Placed] = {}  # Client calls of the latest assistant turn.
        self._running: set[str] = set()
        self._at_server: dict[str, str] = {}

    def assistant_turn(self, blocks: Placed) -> Iterator[Fault]:
        for at, block in blocks:
            call_id = block.get("id" if block["type"] in CALL_TYPES else "tool_use_id")
            if not (isinstance(call_id, str) and call_id):
                continue
            if block["type"] in SERVER_RESULTS and self._at_server.pop(call_id, None) is None:
                yield at, "stray_result", f"no server call with the id {call_id!r} awaits a result"
            if block["type"] not in CALL_TYPES:
                continue
            if sound_id(block) != call_id:
                reason = "an id may hold only ASCII letters, digits, _ and -"
                if block["type"] == "server_tool_use":
                    reason = f"the id must be {SERVER_ID_OPENING} and ASCII letters, digits or _"
                yield f"{at}/id", "bad_tool_id", reason
            if call_id in self._seen:
                yield f"{at}/id", "duplicate_tool_id", f"an earlier call has the id {call_id!r}"
            self._seen.add(call_id)
            if block["type"] == "tool_use":
                self._waiting.setdefault(call_id, []).append((at, block))
            else:
                self._at_server[call_id] = at

    def user_turn(self, blocks: Placed) -> Iterator[Fault]:
        was_asked, says_more = bool(self._waiting), False
        for at, block in blocks:
            if block["type"] != "tool_result":
                says_more = True
            elif isinstance(call_id := block.get("tool_use_id"), str) and call_id:
                yield from self._result(at, block, call_id, is_late=was_asked and says_more)
        yield from self.unanswered()
        if says_more or not was_asked:
            for at in self._at_server.values():
                reason = "a server call needs its result once the conversation moves past its turn"
                yield at, "unanswered_call", reason
            self._at_server.clear()

    def unanswered(self) -> Iterator[Fault]:
        for call_id, calls in self._waiting.items():
            for at, _ in calls:
                reason = f"the call {call_id!r} needs a tool_result in the next user turn"
                yield at, "unanswered_call", reason
        self._waiting.clear()

    def _result(self, at: str, block: JSONObject, call_id: str, is_late: bool) -> Iterator[Fault]:
        if calls := self._waiting.get(call_id):
            toolset = calls.pop(0)[1].get("toolset_name")
            if toolset and block.get("toolset_name") != toolset:
                place = f"{at}/toolset_name" if "toolset_name" in block else at
                yield place, "missing_key", f"the result needs its call's toolset_name, {toolset!r}"
        elif call_id not in self._running:
            if call_id in self._waiting:
                yield at, "duplicate_result", f"the call {call_id!r} already has a result"
            else:
                yield at, "stray_result", f"the turn before has no call with the id {call_id!r}"
            return
        self._running.discard(call_id)
        if block.get("status") == "running":
            self._running.add(call_id)
        if is_late:
            yield at, "result_not_first", "results must come before all else in their turn"
