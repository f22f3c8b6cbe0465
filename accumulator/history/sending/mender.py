"""The one pass that applies every rule.

Prompt caching and thinking signatures need each request to begin with the one before. So a
mend is decided by the messages up to its place, and a later message only adds. A few things
must reach back all the same: a summary, a server call that is abandoned, attachments that
give way, cache marks, the end of the request, and thinking whose prefix has changed.

A message is mended by `blocks`, and then waits in `pairing` for its calls to be answered.
Once nothing later can change it, it is settled: what it refers to is looked up, its thinking
is judged, and it takes its place in the `outbox`.
"""

from collections.abc import Collection
from copy import copy, deepcopy
from typing import Any

from msgspec.structs import replace

from accumulator.fold.shapes import JSONObject
from accumulator.history.sending import rules, wording
from accumulator.history.sending.attachments import Ledger, note
from accumulator.history.sending.blocks import BlockMender, fit_to_be_last, without_blank
from accumulator.history.sending.findings import Findings, Part, Place, part, text_part
from accumulator.history.sending.marks import mend_marks
from accumulator.history.sending.outbox import Outbox, Run, place_of
from accumulator.history.sending.pairing import Pairing
from accumulator.history.sending.references import References, uncite_documents
from accumulator.history.sending.schema import (
    ATTACHMENTS,
    SERVER_RESULTS,
    THINKING,
    holder,
    is_directive,
    is_signed,
    is_signed_summary,
    is_whitespace,
    within,
)
from accumulator.history.sending.setting import Setting
from accumulator.history.sending.thinking import Binding, Produced, keep_apart
from accumulator.history.turn import Fingerprint, Turn

_KEEP_THE_BLOCKS = ("cache_control", "empty_turn")  # Changes that a resumption token survives.


class Mender:
    """`context` holds the digests of the system and the tools that will be sent."""

    def __init__(self, setting: Setting, context: Fingerprint, *, is_stored: bool) -> None:
        self.setting, self.context, self.is_stored = setting, context, is_stored
        self.findings = Findings()
        self.digests: dict[int, str] | None = None  # If wanted: of the messages before thinking.
        self.has_passed_size = False
        self.by_the_rules = 0  # Up to this turn, none may go the short way.
        self._last_reply = 0  # Its number, while nothing else has been said since.
        self._produced: dict[int, Produced] = {}  # For the replies that are not yet settled.
        self._begin(in_thread=not is_stored and setting.option("thread", "type") == "continue")

    def _begin(self, in_thread: bool = False) -> None:
        self.pairing = Pairing(self.findings, is_stored=self.is_stored, in_thread=in_thread)
        self.outbox, self.ledger = Outbox(self.setting.room), Ledger()
        self.references = References(self.setting, in_thread)
        self.held: list[Part] = []  # System messages that wait until the user has spoken.
        self._last_sent_reply = 0

    def copy(self, setting: Setting) -> "Mender":
        """Only of one that is settled. The setting must be equal to its own."""
        twin = copy(self)
        twin.setting, twin.findings, twin._produced = setting, self.findings.copy(), {}
        twin.pairing, twin.outbox = self.pairing.copy(twin.findings), self.outbox.copy()
        twin.ledger, twin.references = self.ledger.copy(), self.references.copy()
        twin.held = self.held.copy()
        return twin

    def opened(
        self, given: Any, number: int, omitted: Collection[str] = (), author: Any = None
    ) -> Part:
        """The message, mended as far as it shows by itself. `author` is the model that wrote it."""
        max_image_bytes, takes_unsigned = self.setting.max_image_bytes, self.setting.takes_unsigned
        mender = BlockMender(self.findings, max_image_bytes, omitted, takes_unsigned(author))
        return mender.message(given, number)

    def add(
        self, message: Part, turn: Turn | None = None, produced: Produced | None = None
    ) -> None:
        role, number, blocks = message["role"], message.at[0], message["content"]
        if role == "assistant":
            self._settle_before_reply()
        for position in range(len(blocks) - 1, -1, -1):
            if blocks[position]["type"] == "compaction" and is_signed_summary(blocks[position]):
                self._begin_with_summary(message, position)
                break
        if not blocks and not is_directive(message):
            self.findings.change("empty_turn", number, "left out a turn that has nothing to send")
        self._last_reply = number if role == "assistant" else 0
        if role == "assistant":
            self._produced[number] = produced or Produced()
            self.pairing.add_reply(message, turn or Turn({}))
        elif role == "user":
            self.pairing.add_user(message)
        else:
            self.pairing.add_system(message)

    def break_off(self, code: str, number: int, detail: str) -> None:
        """The messages do not end with this reply, so no token can resume it."""
        self.findings.change(code, number, detail)
        self._last_reply = number

    def takes_runs(self) -> bool:
        """Whether ordinary exchanges may go straight to the outbox. The next turn is a reply."""
        if not self._settle_before_reply():
            return False
        before = self.outbox.last_run()
        return not (self.held or (before and before.role == "assistant"))

    def takes_thinking(self, produced: Produced, number: int, author: Any) -> bool:
        """Whether such thinking is valid as the very next message."""
        is_stale = self._why_stale(produced, number, self.references.loaded)
        return not (is_stale or self.setting.is_foreign(author))

    def add_run(
        self,
        run: Run,
        messages: list[JSONObject],
        ids: Collection[str],
        images: list[Part],
        last_reply: int,
    ) -> bool:
        """False if it would pass a limit, which must be met at the very message."""
        ledger, setting = self.ledger.copy() if images else self.ledger, self.setting
        for image in images:
            ledger.add(image, len(self.outbox.runs))
        if not ledger.fits(self.outbox.size + run.size, setting.room, setting.max_images):
            return False
        self.ledger, self._last_reply, self._last_sent_reply = ledger, 0, last_reply
        self.outbox.add_run(run, messages)
        self.pairing.add_answered(ids)
        return True

    def _settle_before_reply(self) -> bool:
        """False if calls still wait."""
        pairing = self.pairing
        if pairing.answer:
            pairing.close_answer()
        if pairing.waiting or pairing.at_server:
            return False
        self.settle()
        return True

    def settle(self) -> None:
        """The open messages can no longer change."""
        messages, self.pairing.messages = self.pairing.messages, []
        for message in messages:
            if self.held and not _goes_on_answering(message):
                self._send_held()
            if message["role"] == "system":
                self._add_system(message)
            elif message["role"] == "user":
                self._add_user(message)
            else:
                self._add_reply(message)
        self._send_held()

    def finish(self) -> None:
        """No more messages will come. Only a whole request has to end where a model can go on."""
        is_whole = self.setting.is_whole or not self.is_stored
        if is_whole or self.pairing.answer:
            self.pairing.close_answer()
        self.settle()
        if is_whole:
            self._mend_ending()
        self._mend_head()

    def _mend_ending(self) -> None:
        if not self.is_resumed:
            self.outbox.rewrite_last_reply(lambda message: fit_to_be_last(message, self.findings))
        if self.outbox.last_run() is None:
            if not self.findings.broken:  # Or else that is why none is left.
                self.findings.problem(rules.NO_MESSAGES, (0, "messages"))
            self.findings.change("empty_turn", 0, "put in a message, since there was none")
            self._send(_spoken("user", wording.NO_MESSAGE, 0))

    @property
    def is_resumed(self) -> bool:
        """Whether there is a token, and the reply that it resumes is sent exactly as given."""
        last = self._last_reply
        codes = (one.code for one in self.findings.changes if last and one.turn == last)
        has_token = self.setting.option("resumption", "token")
        return bool(has_token) and all(code in _KEEP_THE_BLOCKS for code in codes)

    def request(self, *, takes_blocks: bool = False) -> JSONObject:
        """After `finish`. With `takes_blocks`, blocks that went in unchanged are not copied."""
        messages = self.outbox.messages(takes_blocks)
        for index, message in self._marked.items():
            messages[index] = message
        return self._head | {"messages": messages}

    def _mend_head(self) -> None:
        """The rules that span the whole request."""
        setting, findings = self.setting, self.findings
        request = self._head = setting.head.copy()
        self._marked, count = self.outbox.marked()
        findings.broken += setting.findings.broken
        findings.changes += setting.findings.changes
        mend_marks(
            request, self._marked, count - 1, self.outbox.origins(), setting.is_whole, findings
        )
        if setting.option("resumption", "token") and not self.is_resumed:
            detail = "left out the resumption token, since the reply's blocks were changed"
            findings.change(rules.RESUMPTION.change, 0, detail)
            request["resumption"] = {"type": "disabled"}
        name = setting.option("tool_choice", "name")
        if isinstance(name, str) and not self.references.has_tool(name):
            detail = f"let the model choose a tool, since {name!r} is gone"
            findings.mend(rules.TOOL_GONE, (0, "tool_choice", "name"), detail, name)
            choice = request["tool_choice"] = setting.head["tool_choice"] | {"type": "auto"}
            del choice["name"]

    def _begin_with_summary(self, message: Part, position: int) -> None:
        summary = message["content"][position]
        del message["content"][:position]
        self.settle()  # For what that finds.
        if position or self.outbox.runs or self.held:
            detail = "left out all that this summary stands in for"
            self.findings.mend(rules.SUMMARY_FIRST, summary.at, detail)
        self.findings.trust_again()
        self._begin()

    def _add_reply(self, message: Part) -> None:
        number, blocks, loaded = message.at[0], message["content"], self.references.loaded
        produced = self._produced.pop(number)
        has_lost_tool = self.references.mend(message, self.findings)
        if blocks and blocks[0]["type"] in THINKING:
            self._binding.make_way_for(blocks[0])
        if any(map(is_signed, blocks)):
            changed = "tools" if has_lost_tool else self._why_stale(produced, number, loaded)
            if changed:
                self._binding.drop_stale(message, produced, changed)
        keep_apart(message, self.findings)
        if self._has_words(message):
            self._send(message)

    def _why_stale(self, produced: Produced, number: int, loaded: str | None) -> str | None:
        changed = self._binding.why_stale(produced, number, loaded)
        if self.digests is not None and not changed:
            self.digests[number] = self.outbox.digest()
        return changed

    @property
    def _binding(self) -> Binding:
        return Binding(self.context, self.setting.all_tools, self.outbox, self.findings)

    def _has_words(self, message: Part) -> bool:
        """What was left out of a message may have left it blank."""
        message["content"] = without_blank(message["content"], self.findings)
        return bool(message["content"])

    def _add_system(self, message: Part) -> None:
        """It stands after the user has spoken, or a server has answered."""
        before = self.outbox.last_run()
        if is_directive(message):
            self.outbox.add(message)
        elif before and (before.role != "assistant" or before.last_kind in SERVER_RESULTS):
            self.references.mend(message, self.findings)
            if self._has_words(message) or is_directive(message):
                self._send(message)
        elif message["content"]:
            detail = "held a system message until the user has spoken"
            self.findings.mend(rules.SYSTEM_PLACE, message.at, detail, "follow a user message")
            self.held.append(deepcopy(message))  # It may outlive the turns that it came from.

    def _add_user(self, message: Part) -> None:
        self.references.mend(message, self.findings)
        if not self._has_words(message):
            return
        before, first = self.outbox.last_run(), message["content"][0]
        follows_words = before and before.role == "user" and before.last_kind != "tool_result"
        if before and before.role == "system":
            at = place_of(before.origins[-1], ())
            self.findings.problem(rules.SYSTEM_PLACE, at, "come last, or before the assistant's")
            self._stand_in(rules.SYSTEM_PLACE, message, "after a system message")
        elif follows_words and first["type"] == "tool_result":  # A reply between was left out.
            self.findings.problem(rules.RESULTS_FIRST, first.at)
            self._stand_in(rules.RESULTS_FIRST, message, "before a result")
        self._send(message)

    def _send_held(self) -> None:
        if self.held and (before := self.outbox.last_run()) and before.role == "user":
            while self.held:
                self._add_system(deepcopy(self.held.pop(0)))

    def _stand_in(self, rule: rules.Rule, following: Part, where: str) -> None:
        self.findings.change(rule.change, following.at[0], f"put a stand-in reply {where}")
        self.outbox.add(_spoken("assistant", wording.NO_REPLY, following.at[0]))

    def _send(self, message: Part) -> None:
        run = len(self.outbox.runs)
        self.outbox.add(message)
        if message["role"] == "assistant":
            self._last_sent_reply = message.at[0]
        for block in within(message["content"]):
            if block["type"] in ATTACHMENTS:
                self.ledger.add(block, run)
            elif is_whitespace(block):
                self.findings.alter(message.at[0])
        self.has_passed_size |= self.outbox.size > self.setting.room
        while self.ledger.attached and self._make_room():
            pass

    def _make_room(self) -> bool:
        """False if no attachment needs to give way, or none can."""
        outbox, setting, findings = self.outbox, self.setting, self.findings
        going, reason = self.ledger.giving_way(
            outbox.size, setting.room, setting.max_images, self._last_sent_reply, findings
        )
        if not going:
            return False
        gone: set[Place] = {one.at for one in going}

        def replace_by_notes(parent: JSONObject) -> None:
            for position, block in enumerate(parent["content"]):
                if block.at in gone and block["type"] in ATTACHMENTS:
                    detail = f"left out the {block['type']}: {reason}"
                    findings.change(rules.REQUEST_SIZE.change, block.at[0], detail)
                    parent["content"][position] = note(block, reason)
                elif inner := holder(block):
                    replace_by_notes(inner)

        for index in sorted({one.run for one in going}):
            outbox.rewrite(index, replace_by_notes)
        if documents := [one for one in going if not one.is_image]:
            self.references.forget_documents(len(documents))
            for index in range(documents[0].run, len(outbox.runs)):
                if outbox.runs[index].role == "assistant":
                    outbox.rewrite(index, lambda message: uncite_documents(message, findings))
        if any(outbox.runs[index].last_thinker > going[0].at[0] for index in outbox.with_thinking):
            self._binding.drop_sent("attachments before it were left out")
        return True

    def prefix(self) -> Fingerprint:
        """What a reply to the messages so far needs to keep, for its thinking to be judged."""
        is_plain = not self.outbox.runs or self.findings.is_plain
        messages = None if is_plain else self.outbox.digest()
        return replace(self.setting.given, messages=messages, loaded=self.references.loaded)


def _spoken(role: str, text: str, number: int) -> Part:
    return part({"role": role, "content": [text_part(text, (number, "content"))]}, (number,))


def _goes_on_answering(message: Part) -> bool:
    """The results of one reply may come in several messages, which nothing may separate."""
    blocks = message["content"]
    return message["role"] == "user" and (not blocks or blocks[0]["type"] == "tool_result")
