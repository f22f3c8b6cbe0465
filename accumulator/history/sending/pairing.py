"""Messages, added one by one, in which every call has a sound id and meets its result.

A client call is answered in the user message that comes next, results first. A server call
is answered by the server, in the same response or a later one; it may wait for as long as
the user sends nothing but results.
"""

from collections.abc import Callable

from accumulator.fold.shapes import JSONObject
from accumulator.history.sending import notices
from accumulator.history.sending.ids import Ids
from accumulator.history.sending.schema import (
    SERVER_CALLS,
    SERVER_RESULTS,
    THINKING,
)
from accumulator.history.turn import Turn, as_blocks

_Call = tuple[JSONObject, str, Turn, int]  # As stored, its id as sent, its turn and its number.


class Pairing:
    """Builds `messages`. One that loses all its blocks stays in the list, with empty content."""

    def __init__(self, ids: Ids, report: Callable[..., None]) -> None:
        """`report` takes a code, a detail and, unless it is the latest, the turn's number."""
        self.ids = ids
        self.messages: list[JSONObject] = []
        self._report = report
        # The latest client calls, while they can still be answered. Each is under its stored id.
        self.waiting: dict[str, list[_Call]] = {}
        self._answer: JSONObject | None = None  # The message that their results will open.
        self._results: list[JSONObject] = []
        self.at_server: dict[str, int] = {}  # Server calls that wait, with their message.

    @property
    def is_answering(self) -> bool:
        return self._answer is not None

    def add_reply(self, blocks: list[JSONObject], turn: Turn, number: int) -> JSONObject:
        content = []
        for block in blocks:
            kind = block["type"]
            if kind == "tool_use":
                call, block = block, self.ids.sound(block, self._report)
                self.waiting.setdefault(call["id"], []).append((call, block["id"], turn, number))
            elif kind in SERVER_CALLS:
                block = self.ids.sound(block, self._report)
                self.at_server[block["id"]] = len(self.messages)
            elif kind in SERVER_RESULTS:
                sent_id = self.ids.as_sent(block["tool_use_id"])
                if self.at_server.pop(sent_id, None) is None:
                    self._report("stray_result", f"left out a {kind} block that has no call")
                    continue
                block = block | {"tool_use_id": sent_id}
            if "caller" in block and (caller := _caller_id(block)) in self.ids.changed:
                block = block | {"caller": block["caller"] | {"tool_id": self.ids.as_sent(caller)}}
            content.append(block)
        message = {"role": "assistant", "content": content}
        self.messages.append(message)
        return message

    def add_user(self, content: str | list[JSONObject]) -> None:
        results: list[JSONObject] = []
        if not isinstance(content, str):
            results, content = self._split(content)
        if self.at_server and (content or (results and not self.waiting)):
            self.abandon_server_calls()
        if self.waiting:
            self._results += results
            if self._answer is None:
                self._open_answer(as_blocks(content))
                return
        elif results:
            content = results + as_blocks(content)
        self.messages.append({"role": "user", "content": content})

    def add_system(self, message: JSONObject) -> None:
        self.abandon_server_calls()
        if self.waiting and self._answer is None:
            self._open_answer([])
        self.messages.append(message)

    def close_answer(self, *, is_last: bool = False) -> None:
        """No more results can come. Calls that end the conversation are left for the caller."""
        if not self.waiting or (is_last and self._answer is None):
            return
        answer = self._answer or self._open_answer([])
        for calls in self.waiting.values():
            for call, sent_id, turn, number in calls:
                detail = f"gave the call {sent_id} an error result"
                self._report("unanswered_call", detail, number)
                result = notices.missing_result(call, turn)
                self._results.append(result | {"tool_use_id": sent_id})
        answer["content"] = self._results + answer["content"]
        self._answer, self.waiting, self._results = None, {}, []

    def abandon_server_calls(self) -> None:
        """Leave out the server calls that wait, and the thinking that had seen them."""
        if not self.at_server:
            return
        has_changed = False
        for message in self.messages[min(self.at_server.values()) :]:
            if message["role"] != "assistant" or isinstance(message["content"], str):
                continue
            kept = []
            for block in message["content"]:
                if block["type"] in SERVER_CALLS and block["id"] in self.at_server:
                    self._report("abandoned_call", f"left out the server call {block['id']}")
                    has_changed = True
                elif has_changed and block["type"] in THINKING:
                    self._report("stale_thinking", "left out thinking after an abandoned call")
                elif _caller_id(block) in self.at_server:
                    kept.append({key: block[key] for key in block if key != "caller"})
                else:
                    kept.append(block)
            message["content"] = kept
        self.at_server.clear()

    def _open_answer(self, content: list[JSONObject]) -> JSONObject:
        self._answer = {"role": "user", "content": content}
        self.messages.append(self._answer)
        return self._answer

    def _split(self, blocks: list[JSONObject]) -> tuple[list[JSONObject], list[JSONObject]]:
        """The results that calls are waiting for, and all else."""
        results: list[JSONObject] = []
        rest = []
        for block in blocks:
            if block["type"] != "tool_result":
                rest.append(block)
            elif result := self._matched(block):
                if rest or self._has_said_more():
                    self._report("result_moved", "put a result ahead of the other content")
                if result.get("is_error") and isinstance(result.get("content"), list):
                    result, attached = notices.text_only(result)
                    if attached:
                        self._report("tool_result", "put an error's attachments after the results")
                        rest += attached
                results.append(result)
            else:
                self._report("stray_result", "sent as text a result that no call is waiting for")
                rest += notices.stray_result(block)
        return results, rest

    def _has_said_more(self) -> bool:
        """Whether anything but results has come since the calls."""
        return self._answer is not None and bool(
            self._answer["content"] or self.messages[-1]["content"]
        )

    def _matched(self, result: JSONObject) -> JSONObject | None:
        stored_id = result["tool_use_id"]
        if calls := self.waiting.get(stored_id):
            call, sent_id, _, _ = calls.pop(0)
            if "toolset_name" in call and call["toolset_name"] != result.get("toolset_name"):
                self._report("tool_result", "copied the call's toolset_name onto its result")
                result = result | {"toolset_name": call["toolset_name"]}
        elif (sent_id := self.ids.as_sent(stored_id)) in self.ids.running:
            self.ids.running.remove(sent_id)
        else:
            return None
        if result.get("status") == "running":
            self.ids.running.add(sent_id)
        return result if sent_id == stored_id else result | {"tool_use_id": sent_id}


def _caller_id(block: JSONObject) -> str:
    """The id of the server call whose code made this call, or an empty string."""
    caller = block.get("caller")
    return str(caller.get("tool_id", "")) if isinstance(caller, dict) else ""
