"""Messages, added one by one, in which every call has a sound id and meets its result.

A client call is answered in the user message that comes next, results first. A server call
is answered by the server, in the same response or a later one; it may wait for as long as
the user sends nothing but results.
"""

from collections.abc import Collection
from typing import NamedTuple

from accumulator.fold.shapes import JSONObject
from accumulator.history.sending import attachments, rules, wording
from accumulator.history.sending.findings import Findings, Part, part, text_part
from accumulator.history.sending.schema import (
    RESULT_PARTS,
    SERVER_CALLS,
    SERVER_ID_OPENING,
    SERVER_RESULTS,
    THINKING,
    holder,
    is_whitespace,
    sound_id,
)
from accumulator.history.turn import Turn


class _Call(NamedTuple):
    block: Part  # As it is sent.
    given_id: str
    turn: Turn


class Pairing:
    """Builds `messages`. One that loses all its blocks stays in the list, with empty content.

    Stored turns have their results joined in one message; a request keeps the form that it has.
    In a `thread` that the server holds, the first results answer calls that we cannot see.
    """

    def __init__(self, findings: Findings, *, is_stored: bool, in_thread: bool = False) -> None:
        self.messages: list[Part] = []
        self.uses: dict[str, int] = {}  # How often each id was wanted.
        self.renamed: dict[str, str] = {}  # As given, and as last sent.
        # The latest client calls, under their given ids, while they can still be answered.
        self.waiting: dict[str, list[_Call]] = {}
        self.at_server: dict[str, Part] = {}
        self.answer: Part | None = None  # The message that takes the results.
        self._findings, self._is_stored = findings, is_stored
        self._in_thread = self._has_unseen_calls = in_thread
        self._running: set[str] = set()  # Their latest result promised another.
        self._in_turn: set[str] = set()  # The ids, as sent, of the calls of this assistant turn.
        self._results = 0  # How many the answer holds.
        self._has_said_more = False  # Whether anything but results has come since the calls.

    def copy(self, findings: Findings) -> "Pairing":
        """Only while no message is open."""
        twin = Pairing(findings, is_stored=self._is_stored)
        twin.uses, twin.renamed = self.uses.copy(), self.renamed.copy()
        twin._running = self._running.copy()
        return twin

    def add_reply(self, message: Part, turn: Turn) -> None:
        content, self._has_unseen_calls = [], False
        for block in message["content"]:
            kind = block["type"]
            if kind == "tool_use":
                self.waiting.setdefault(block["id"], []).append(_Call(block, block["id"], turn))
                self._give_sound_id(block)
            elif kind in SERVER_CALLS:
                self._give_sound_id(block)
                self.at_server[block["id"]] = block
            elif kind in SERVER_RESULTS:
                given_id = block["tool_use_id"]
                block["tool_use_id"] = self.renamed.get(given_id, given_id)
                if not (self.at_server.pop(block["tool_use_id"], None) or self._in_thread):
                    detail = f"left out a {kind} block that has no call"
                    self._findings.mend(rules.STRAY_RESULT, block.at, detail, given_id)
                    continue
            if caller := _caller_id(block):
                block["caller"] = block["caller"] | {"tool_id": self.renamed.get(caller, caller)}
                self._unmark(block)
            content.append(block)
        message["content"] = content
        self.messages.append(message)

    def add_answered(self, ids: Collection[str]) -> None:
        """The ids of sound calls that have their results, and that went past us."""
        self.uses |= dict.fromkeys(ids, 1)
        self._has_unseen_calls = False
        for given_id in self.renamed.keys() & ids if self.renamed else ():
            del self.renamed[given_id]

    def add_user(self, message: Part) -> None:
        results, rest = self._split(message["content"])
        if self.at_server and (rest or (results and not self.waiting)):
            rest = self._interrupt_server(rest, is_answer=bool(results and self.waiting))
        if self.waiting and self.answer and (self._is_stored or self._has_said_more):
            self._add_results(self.answer, results)
            message["content"] = rest
        else:
            message["content"] = results + rest
            if self.waiting and (results or not self.answer):
                self.answer, self._results = message, len(results)
        self._has_said_more |= bool(self.waiting and rest)
        self._in_turn.clear()
        self.messages.append(message)

    def add_system(self, message: Part) -> None:
        if self._is_stored:
            self.abandon_server_calls()
        if self.waiting:
            self._open_answer()
            self._has_said_more = True
        self.messages.append(message)

    def close_answer(self) -> None:
        """No more results can come."""
        if not self.waiting:
            return
        missing = []
        for calls in self.waiting.values():
            for block, given_id, turn in calls:
                detail = f"gave the call {block['id']} an error result"
                self._findings.mend(rules.UNANSWERED, block.at, detail, given_id)
                result = wording.missing_result(block | {"id": given_id}, turn)
                missing.append(part(result | {"tool_use_id": block["id"]}, block.at[:1]))
        self._add_results(self._open_answer(), missing)
        self.answer, self.waiting, self._has_said_more = None, {}, False
        self._in_turn.clear()

    def abandon_server_calls(self) -> None:
        """Leave out the server calls that wait, and the thinking that had seen them."""
        if not self.at_server:
            return
        has_changed = False
        for message in self.messages:
            kept = []
            for block in message["content"]:
                if block["type"] in SERVER_CALLS and block["id"] in self.at_server:
                    detail = f"left out the server call {block['id']}"
                    self._findings.mend(rules.ABANDONED, block.at, detail)
                    has_changed = True
                elif has_changed and block["type"] in THINKING:
                    detail = "left out thinking after an abandoned call"
                    self._findings.change(rules.STALE_THINKING.change, block.at[0], detail)
                else:
                    if _caller_id(block) in self.at_server:
                        del block["caller"]
                    kept.append(block)
            message["content"] = kept
        self.at_server.clear()

    def _interrupt_server(self, said: list[Part], is_answer: bool) -> list[Part]:
        """The user's words matter more than a server call that waits, but whitespace does not."""
        blocks = (block for message in self.messages for block in message["content"])
        if said and self.waiting and any(_caller_id(one) in self.at_server for one in blocks):
            self._findings.problem(rules.ANSWER_TO_CODE, said[0].at, "results")
        if is_answer and all(map(is_whitespace, said)):
            detail = "left out whitespace, since a server call waits"
            self._findings.mend(rules.BLANK_MESSAGE, said[0].place("text"), detail)
            return []
        self.abandon_server_calls()
        return said

    def _give_sound_id(self, call: Part) -> None:
        """The first call keeps a shared id, so a later one never changes an earlier request."""
        given_id, at = call["id"], call.place("id")
        sent_id = stem = sound_id(call)
        if stem != given_id:
            form = "ASCII letters, digits, _ and -"
            if call["type"] == "server_tool_use":
                form = f"{SERVER_ID_OPENING} and ASCII letters, digits or _"
            self._findings.problem(rules.ID_FORM, at, form)
        elif stem in self.uses:
            is_twice = stem in self._in_turn or self.renamed.get(stem) in self._in_turn
            self._findings.problem(rules.ID_TWICE if is_twice else rules.ID_AGAIN, at, given_id)
            # Another vendor's id has been accepted again. Anthropic never gives one twice.
            if not (is_twice or self._is_stored or "toolu_" in stem or stem in self.at_server):
                del self.uses[stem]
        while sent_id in self.uses:
            self.uses[stem] += 1
            sent_id = f"{stem}_{self.uses[stem]}"
        self.uses[sent_id] = 1
        self._in_turn.add(sent_id)
        self.renamed.pop(given_id, None)
        if sent_id != given_id:
            self._findings.change("tool_id", at[0], f"sent the id {given_id!r} as {sent_id!r}")
            self.renamed[given_id] = call["id"] = sent_id

    def _open_answer(self) -> Part:
        if self.answer is None:
            self.answer = part({"role": "user", "content": []}, self.messages[-1].at)
            self.messages.append(self.answer)
            self._results = 0
        return self.answer

    def _add_results(self, answer: Part, results: list[Part]) -> None:
        answer["content"][self._results : self._results] = results
        self._results += len(results)

    def _split(self, blocks: list[Part]) -> tuple[list[Part], list[Part]]:
        """The results that calls are waiting for, and all else."""
        results, rest, is_late = [], [], self._has_said_more
        for block in blocks:
            if block["type"] != "tool_result":
                rest.append(block)
                is_late = True
            elif self._is_awaited(block):
                if is_late:
                    detail = "put a result ahead of the other content"
                    self._findings.mend(rules.RESULTS_FIRST, block.at, detail)
                elif rest:
                    detail = "put a result ahead of what was moved out of another"
                    self._findings.change(rules.RESULTS_FIRST.change, block.at[0], detail)
                results.append(block)
                rest += self._moved_out(block)
            else:
                given_id = block["tool_use_id"]
                rule = rules.SECOND_RESULT if given_id in self.waiting else rules.STRAY_RESULT
                detail = "sent as text a result that no call is waiting for"
                self._findings.mend(rule, block.at, detail, given_id)
                rest += _as_content(block, block.get("content") or [])
        return results, rest

    def _is_awaited(self, result: Part) -> bool:
        given_id = result["tool_use_id"]
        sent_id = self.renamed.get(given_id, given_id)
        if calls := self.waiting.get(given_id):
            call = calls.pop(0).block
            sent_id = call["id"]
            self._suit_to(call, result)
        elif sent_id not in self._running and not self._has_unseen_calls:
            return False
        self._running.discard(sent_id)
        if result.get("status") == "running":
            self._running.add(sent_id)
        result["tool_use_id"] = sent_id
        return True

    def _suit_to(self, call: Part, result: Part) -> None:
        if (toolset := call.get("toolset_name")) and toolset != result.get("toolset_name"):
            at = result.place("toolset_name") if "toolset_name" in result else result.at
            detail = "copied the call's toolset_name onto its result"
            self._findings.mend(rules.TOOLSET, at, detail, toolset)
            result["toolset_name"] = toolset
        if not _caller_id(call):
            return
        self._unmark(result)
        content: list[Part] = result["content"] if holder(result) else []
        for position, inner in enumerate(content):
            if inner["type"] != "text":
                detail = f"left a {inner['type']} block out of the answer to code"
                self._findings.mend(rules.ANSWER_TO_CODE, inner.at, detail, "text")
                self._findings.alter(inner.at[0])
                result["content"][position] = attachments.note(inner, "code can be given only text")

    def _unmark(self, block: Part) -> None:
        if block.get("cache_control") is not None:
            at, where = block.place("cache_control"), "on a call made by code, or on its result"
            self._findings.mend(rules.MARK_PLACE, at, f"left out a cache mark {where}", where)
            del block["cache_control"]

    def _moved_out(self, result: Part) -> list[Part]:
        """What this result may not hold, as ordinary content."""
        if not isinstance(content := result.get("content"), list):
            return []
        if result.get("is_error"):
            rule, kind = rules.ERROR_TEXT, "text"
        elif any(block["type"] == "tool_reference" for block in content):
            rule, kind = rules.REFERENCES_ALONE, "tool_reference"
        else:
            return []
        if not (others := [block for block in content if block["type"] != kind]):
            return []
        for block in others:
            self._findings.mend(rule, block.at, f"put a {block['type']} block after the results")
        kept = [block for block in content if block["type"] == kind]
        result["content"] = (
            wording.FAILED_WITH_ATTACHMENTS if all(map(is_whitespace, kept)) else kept
        )
        return _as_content(result, others)


def _as_content(result: Part, content: str | list[Part]) -> list[Part]:
    blocks = [text_part(content, result.at)] if isinstance(content, str) else content
    kept = [one for one in blocks if one["type"] in RESULT_PARTS and not is_whitespace(one)]
    return [text_part(wording.moved_from(result), result.at), *kept]


def _caller_id(block: JSONObject) -> str:
    """The id of the server call whose code made this call, or an empty string."""
    caller = block.get("caller")
    tool_id = caller.get("tool_id") if isinstance(caller, dict) else None
    return tool_id if isinstance(tool_id, str) else ""
