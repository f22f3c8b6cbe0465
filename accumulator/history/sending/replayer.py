"""From what happened to what can be sent.

The API refuses much that a conversation can hold, so replay mends it. But prompt caching
and thinking signatures need each request to begin with the one before. So every mend is
decided by the turns up to that point, and a later turn only adds messages. That is why
user turns are not joined, except to put results next to their calls, and why an
interrupted reply is always quoted in a user message, never sent as the assistant's own.

Three things must reach back all the same: a summary that replaces what it covers, a
server call that the conversation abandons, and thinking whose prefix has changed.

A turn's blocks are mended by `blocks`, and put into messages by `pairing`. Once nothing
later can change those, they move to the `outbox`, leaving stale thinking behind.
"""

from bisect import bisect_right
from copy import copy
from functools import partial
from typing import Any, TypedDict

import msgspec
from msgspec.structs import replace

from accumulator.fold.grammar import DISCARDING_STOP_REASONS, PAUSING_STOP_REASONS
from accumulator.fold.shapes import JSONObject
from accumulator.history.sending import notices
from accumulator.history.sending.blocks import fit_to_be_last, sendable_blocks
from accumulator.history.sending.changes import Change, ChangeLog, Replay
from accumulator.history.sending.ids import Ids
from accumulator.history.sending.outbox import Outbox
from accumulator.history.sending.pairing import Pairing
from accumulator.history.sending.prefix import UNKNOWN, digest, first_change, overlaid
from accumulator.history.sending.schema import SYSTEM_KEYS, THINKING, is_signed_summary
from accumulator.history.turn import Fingerprint, Turn, as_blocks

_SERVER_GOES_ON = (*PAUSING_STOP_REASONS, "tool_use", None)


class _Replayed(TypedDict, total=False):
    """All that replay reads of a message."""

    role: Any
    content: Any
    stop_reason: Any
    container: Any
    clear_at: Any
    output_config: Any


parse_to_replay = msgspec.json.Decoder(_Replayed).decode  # It skips `usage` and the like.


class Replayer:
    """Takes turns in order, and never changes them.

    `context` is the system and tools to send, and `first` the first that the turns know of.
    """

    def __init__(
        self, context: Fingerprint, first: Fingerprint, *, with_prefixes: bool = False
    ) -> None:
        self.context, self.first = context, first
        self.length = 0
        self.prefixes: dict[int, str] = {}  # The digest of the messages before a thinking turn.
        self.outbox = Outbox()
        self._with_prefixes = with_prefixes
        self._begin_changes([])
        self._container: str | None = None
        self._prefix = first  # Of the latest response; system and tools last until they change.
        self._begin_messages(Ids())

    def add(self, turns: list[Turn]) -> None:
        """An interrupted turn must come in the same call as the attempts that follow it."""
        for index, turn in enumerate(turns):
            self.length = self._changes.turn = self.length + 1
            role, pairing = turn.role, self._pairing
            if role == "assistant":
                # A body shows that a request was sent. A bare message may go on with the last.
                if pairing.waiting and ("stop_reason" in turn.message or pairing.is_answering):
                    pairing.close_answer()
                self._starts.append(len(pairing.messages))
                self._add_response(turns, index)
            else:
                self._starts.append(len(pairing.messages))
                self._add_request_turn(turn.message, role)

    def checkpoint(self) -> "Replayer | None":
        """A replayer that can go on from here, if the next turn is known to be a response."""
        self._pairing.close_answer()
        if self._pairing.at_server:
            return None
        self._settle()
        return self.copy()

    def copy(self) -> "Replayer":
        """Only of a replayer whose messages are all in its outbox, as a checkpoint's are."""
        twin = copy(self)
        twin.outbox, twin.prefixes = self.outbox.copy(), {}
        twin._begin_changes(self._changes.made.copy())
        twin._begin_messages(self._pairing.ids.copy())
        return twin

    def finish(self) -> None:
        """No more turns will come."""
        self._pairing.close_answer(is_last=True)
        self._settle()

    def result(self, cache_marks: int, *, takes_blocks: bool = False) -> Replay:
        """With `takes_blocks`, the turns are used up: their blocks are handed out, not copied."""
        self.finish()
        messages, unmarked = self.outbox.messages(cache_marks, takes_blocks)
        for _ in range(unmarked):
            self._report("cache_control", "left out an old cache mark: a request may have four")
        return Replay(messages, sorted(self._changes.made), self._container, self.length)

    def _begin_messages(self, ids: Ids) -> None:
        self._pairing = Pairing(ids, self._report)
        self._starts: list[int] = []  # For each turn since, the place of its first message.
        self._thinkers: dict[int, tuple[int, Fingerprint]] = {}  # By place: a turn and its prefix.

    def _begin_changes(self, made: list[Change]) -> None:
        self._changes = ChangeLog(made, self.length)
        self._report = self._changes.report

    def _add_request_turn(self, message: JSONObject, role: str) -> None:
        content = message.get("content")
        if type(content) is not str or not content or content.isspace():
            content = self._sendable(as_blocks(content), role)
        if role == "user":
            self._pairing.add_user(content)
        else:
            options = {key: message[key] for key in SYSTEM_KEYS if key in message}
            self._pairing.add_system({"role": role, "content": content} | options)

    def _add_response(self, turns: list[Turn], index: int) -> None:
        turn = turns[index]
        if (turn.prefix or self._prefix.messages) and turn.prefix != self._prefix:
            prefix = turn.prefix or UNKNOWN
            self._prefix = replace(overlaid(self._prefix, prefix), messages=prefix.messages)
        if type(container := turn.message.get("container")) is dict:
            self._container = container.get("id") or self._container
        stop_reason = turn.message.get("stop_reason")
        if turn.discarded:
            self._report("replaced", "left out a failed attempt")
        elif stop_reason in DISCARDING_STOP_REASONS:
            self._report("refusal", f"left out a reply that ended in {stop_reason}")
        elif turn.status == "complete":
            self._add_complete(turn, stop_reason)
        else:
            later = (turns[after] for after in range(index + 1, len(turns)))
            self._add_interrupted(turn, next((one for one in later if not one.discarded), None))

    def _add_complete(self, turn: Turn, stop_reason: str | None) -> None:
        content = turn.message.get("content")
        blocks = self._sendable(as_blocks(content), "assistant")
        if stop_reason in PAUSING_STOP_REASONS:
            blocks = fit_to_be_last(blocks, self._report)
        for block in blocks:
            if block["type"] in THINKING:
                self._thinkers[len(self._pairing.messages)] = self.length, self._prefix
        message = self._pairing.add_reply(blocks, turn, self.length)
        if self._pairing.at_server and stop_reason not in _SERVER_GOES_ON:
            self._pairing.abandon_server_calls()
        if blocks and type(content) is str:
            message["content"] = blocks[0]["text"]

    def _add_interrupted(self, turn: Turn, following: Turn | None) -> None:
        quote = notices.quote(turn)
        # A response that was given the quote goes on from it. Any other is a retry.
        retry = following if following and following.role == "assistant" else None
        if retry and not (quote and (retry.prefix or UNKNOWN).quote == digest(quote)):
            self._report("replaced", "left out an interrupted reply that a retry replaced")
        elif quote:
            self._report("interrupted", "quoted an interrupted reply in a user message")
            self._pairing.add_user(quote)
        else:
            self._report("interrupted", "left out an interrupted reply that had no text")

    def _sendable(self, blocks: list[JSONObject], role: str) -> list[JSONObject]:
        blocks = sendable_blocks(blocks, role, self._report)
        summary = None
        for block in blocks:
            if block["type"] == "compaction" and is_signed_summary(block):
                summary = block
        if summary:
            self._settle()  # For what that reports.
            self._report("compacted", "left out all that this summary stands in for")
            self.outbox = Outbox()
            self._begin_messages(Ids())
            self._starts.append(0)
            return blocks[max(at for at, block in enumerate(blocks) if block is summary) :]
        if not blocks and role != "system":
            self._report("empty_turn", "left out a turn that has nothing to send")
        return blocks

    def _settle(self) -> None:
        messages, moved = self._pairing.messages, 0
        for index, (number, then) in self._thinkers.items():
            of_messages = None
            if then.messages or self._with_prefixes:
                self.outbox.add(messages[moved:index], partial(self._report_at, moved))
                moved, of_messages = index, self.outbox.digest()
            elif then in (UNKNOWN, self.context):
                continue
            if changed := first_change(then, replace(self.context, messages=of_messages)):
                detail = f"left out thinking, since its {changed} had changed"
                self._report("stale_thinking", detail, number)
                blocks = messages[index]["content"]
                messages[index]["content"] = [one for one in blocks if one["type"] not in THINKING]
            elif of_messages:
                self.prefixes[number] = of_messages
        self.outbox.add(messages[moved:], partial(self._report_at, moved))
        self._begin_messages(self._pairing.ids)

    def _report_at(self, offset: int, index: int, code: str, detail: str) -> None:
        turn = self.length - len(self._starts) + bisect_right(self._starts, offset + index)
        self._report(code, detail, turn)
