"""Messages, added one by one, in which every call has a sound id and meets its result.

A client call is answered in the user message that comes next, results first. A server call
is answered by the server, in the same response or a later one; it may wait for as long as
the user sends nothing but results.
"""

from accumulator.fold.shapes import JSONObject
from accumulator.history.sending import notices
from accumulator.history.sending.blocks import Report
from accumulator.history.sending.schema import (
    NOT_IN_TOOL_ID,
    SERVER_CALLS,
    SERVER_RESULTS,
    THINKING,
)
from accumulator.history.turn import Turn, as_blocks


class Pairing:
    """Builds `messages`. One that loses all its blocks stays in the list, with empty content."""

    def __init__(self, report: Report) -> None:
        self.messages: list[JSONObject] = []
        self._report = report
        self._uses: dict[str, int] = {}  # How often each id was wanted.
        self._sent_id: dict[str, str] = {}  # Where the latest call with a stored id got another.
        # The latest reply, while its client calls can still be answered.
        self.asking: Turn | None = None
        self._waiting: dict[str, list[tuple[JSONObject, str]]] = {}  # Calls, with ids as sent.
        self._answer: JSONObject | None = None  # The message that their results will open.
        self._results: list[JSONObject] = []
        self._running: set[str] = set()  # Calls whose latest result promised another.
        self._at_server: dict[str, int] = {}  # Server calls that wait, with their message.

    def add_reply(self, blocks: list[JSONObject], turn: Turn) -> JSONObject:
        content = []
        for block in blocks:
            kind = block["type"]
            if kind == "tool_use":
                call, block = block, self._with_sound_id(block)
                self._waiting.setdefault(call["id"], []).append((call, block["id"]))
                self.asking = turn
            elif kind in SERVER_CALLS:
                block = self._with_sound_id(block)
                self._at_server[block["id"]] = len(self.messages)
            elif kind in SERVER_RESULTS:
                sent_id = self._as_sent(block["tool_use_id"])
                if self._at_server.pop(sent_id, None) is None:
                    self._report("stray_result", f"left out a {kind} block that has no call")
                    continue
                block = block | {"tool_use_id": sent_id}
            if "caller" in block and (caller := _caller_id(block)) in self._sent_id:
                block = block | {"caller": block["caller"] | {"tool_id": self._sent_id[caller]}}
            content.append(block)
        message = {"role": "assistant", "content": content}
        self.messages.append(message)
        return message

    def add_user(self, content: str | list[JSONObject]) -> None:
        results: list[JSONObject] = []
        if not isinstance(content, str):
            results, content = self._split(content)
        if self._at_server and (content or (results and not self.asking)):
            self.abandon_server_calls()
        if self.asking:
            self._results += results
            if self._answer is None:
                self._open_answer(as_blocks(content))
                return
        elif results:
            content = results + as_blocks(content)
        self.messages.append({"role": "user", "content": content})

    def add_system(self, message: JSONObject) -> None:
        self.abandon_server_calls()
        if self.asking and self._answer is None:
            self._open_answer([])
        self.messages.append(message)

    def close_answer(self, *, is_last: bool = False) -> None:
        """No more results can come. Calls that end the conversation are left for the caller."""
        if self.asking is None or (is_last and self._answer is None):
            return
        answer = self._answer or self._open_answer([])
        for calls in self._waiting.values():
            for call, sent_id in calls:
                self._report("unanswered_call", f"gave the call {sent_id} an error result")
                result = notices.missing_result(call, self.asking)
                self._results.append(result | {"tool_use_id": sent_id})
        answer["content"] = self._results + answer["content"]
        self.asking, self._answer, self._waiting, self._results = None, None, {}, []

    def abandon_server_calls(self) -> None:
        """Leave out the server calls that wait, and the thinking that had seen them."""
        if not self._at_server:
            return
        has_changed = False
        for message in self.messages[min(self._at_server.values()) :]:
            if message["role"] != "assistant" or isinstance(message["content"], str):
                continue
            kept = []
            for block in message["content"]:
                if block["type"] in SERVER_CALLS and block["id"] in self._at_server:
                    self._report("abandoned_call", f"left out the server call {block['id']}")
                    has_changed = True
                elif has_changed and block["type"] in THINKING:
                    self._report("stale_thinking", "left out thinking after an abandoned call")
                elif _caller_id(block) in self._at_server:
                    kept.append({key: block[key] for key in block if key != "caller"})
                else:
                    kept.append(block)
            message["content"] = kept
        self._at_server.clear()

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
                if rest or (self._answer and self._answer["content"]):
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

    def _matched(self, result: JSONObject) -> JSONObject | None:
        stored_id = result["tool_use_id"]
        if calls := self._waiting.get(stored_id):
            call, sent_id = calls.pop(0)
            if "toolset_name" in call and call["toolset_name"] != result.get("toolset_name"):
                self._report("tool_result", "copied the call's toolset_name onto its result")
                result = result | {"toolset_name": call["toolset_name"]}
        elif (sent_id := self._as_sent(stored_id)) in self._running:
            self._running.remove(sent_id)
        else:
            return None
        if result.get("status") == "running":
            self._running.add(sent_id)
        return result if sent_id == stored_id else result | {"tool_use_id": sent_id}

    def _as_sent(self, stored_id: str) -> str:
        return self._sent_id.get(stored_id, stored_id)

    def _with_sound_id(self, call: JSONObject) -> JSONObject:
        """The first call keeps a shared id, so a later one never changes an earlier request."""
        stored_id = call["id"]
        sent_id = stem = NOT_IN_TOOL_ID.sub("_", stored_id)
        while sent_id in self._uses:
            self._uses[stem] += 1
            sent_id = f"{stem}_{self._uses[stem]}"
        self._uses[sent_id] = 1
        if sent_id == stored_id:
            return call
        self._report("tool_id", f"sent the id {stored_id!r} as {sent_id!r}")
        self._sent_id[stored_id] = sent_id
        return call | {"id": sent_id}


def _caller_id(block: JSONObject) -> str:
    """The id of the server call whose code made this call, or an empty string."""
    caller = block.get("caller")
    return str(caller.get("tool_id", "")) if isinstance(caller, dict) else ""
