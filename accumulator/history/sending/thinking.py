"""Which thinking may be sent.

The API binds each block to the system, the tools and all else that came before it, and to the
thinking block that it followed. So the oldest may be left out, or the newest, but none that
later thinking has seen.
"""

from typing import NamedTuple

from accumulator.history.sending import rules, wording
from accumulator.history.sending.blocks import without_blank
from accumulator.history.sending.findings import Findings, Part, text_part
from accumulator.history.sending.outbox import Outbox
from accumulator.history.sending.prefix import UNKNOWN
from accumulator.history.sending.schema import THINKING, is_signed, is_whitespace
from accumulator.history.turn import Fingerprint


class Produced(NamedTuple):
    """What is known of the request that a reply answered."""

    prefix: Fingerprint = UNKNOWN
    is_noted: bool = False  # Whether the reply has a prefix of its own, or only inherits one.


class Binding(NamedTuple):
    """What the next message of the outbox would be bound to."""

    context: Fingerprint  # The system and the tools that will be sent.
    all_tools: str | None  # As in the `Setting`.
    outbox: Outbox
    findings: Findings

    def why_stale(self, produced: Produced, number: int, loaded: str | None) -> str | None:
        """The part of a reply's prefix that is not as it was, if any.

        The digest of the messages covers earlier thinking, so what passes is an unbroken run.
        Without one, a reply is taken to follow the messages as they are made now, unless there
        is reason to doubt it: something was cut, or its request would have left a digest.
        """
        then, findings = produced.prefix, self.findings
        if changed := self._changed_context(then):
            return changed
        if self.all_tools and then.loaded not in (None, loaded):
            return "tools"
        if then.messages:
            return None if then.messages == self.outbox.digest() else "messages"
        trusted = findings.first_altered if produced.is_noted else findings.first_cut
        return None if number <= trusted else "messages"

    def drop_stale(self, message: Part, produced: Produced, changed: str) -> None:
        reason = f"its {changed} had changed"
        if self._changed_context(produced.prefix):
            self.drop_sent(reason)  # It was out of that request, and so must stay out.
        else:
            self.findings.cut(message.at[0])
        self._drop(message, reason)

    def drop_sent(self, reason: str) -> None:
        """Go back, and leave out all thinking so far."""

        def edit(message: Part) -> None:
            if any(map(is_signed, message["content"])):
                self._drop(message, reason)
                if all(map(is_whitespace, message["content"])):  # Its neighbours need it there.
                    message["content"] = [text_part(wording.NO_REPLY, message.place("content"))]

        for index in sorted(self.outbox.with_thinking):
            self.outbox.rewrite(index, edit)

    def make_way_for(self, first: Part) -> None:
        """No request can end with thinking, so the reply that begins with this saw none."""

        def edit(earlier: Part) -> None:
            if (blocks := earlier["content"])[-1]["type"] in THINKING:
                self.findings.problem(rules.JOINED_THINKING, first.at)
                detail = "left out thinking that the next reply's own would directly follow"
                self.findings.change(rules.JOINED_THINKING.change, earlier.at[0], detail)
                while blocks and blocks[-1]["type"] in THINKING:
                    blocks.pop()
                earlier["content"] = without_blank(blocks, self.findings)

        self.outbox.rewrite_last_reply(edit)

    def _changed_context(self, then: Fingerprint) -> str | None:
        """Format 1 has deferred tools in the digest of the tools, so that digest counts too."""
        if then.system not in (None, self.context.system):
            return "system"
        return None if then.tools in (None, self.context.tools, self.all_tools) else "tools"

    def _drop(self, message: Part, reason: str) -> None:
        detail = f"left out thinking, since {reason}"
        self.findings.change(rules.STALE_THINKING.change, message.at[0], detail)
        message["content"] = [one for one in message["content"] if one["type"] not in THINKING]


def keep_apart(message: Part, findings: Findings) -> None:
    """Thinking blocks that had another block between them may not come side by side."""
    blocks = message["content"]
    for position in range(len(blocks) - 1, 0, -1):
        before, block = blocks[position - 1], blocks[position]
        are_thinking = before["type"] in THINKING and block["type"] in THINKING
        if are_thinking and block.at[-1] != before.at[-1] + 1:
            detail = "put a space where a block was left out, to keep thinking apart"
            findings.change(rules.EMPTY_TEXT.change, block.at[0], detail)
            blocks.insert(position, text_part(" ", message.place("content")))
