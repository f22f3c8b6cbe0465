"""From what happened to what can be sent.

Stored turns know more than a request does: how a reply ended, which model wrote it, and what
it answered. The replayer acts on that, and hands the messages to the mender. An interrupted
reply is always quoted in a user message, never sent as the assistant's own, so that a later
request can begin with this one.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple, TypedDict

import msgspec
from msgspec.structs import replace

from accumulator.fold.grammar import DISCARDING_STOP_REASONS, PAUSING_STOP_REASONS
from accumulator.fold.shapes import JSONObject
from accumulator.fold.values import parse_plain_json
from accumulator.history.sending import rules, wording
from accumulator.history.sending.blame import blamed
from accumulator.history.sending.blocks import fit_to_be_last
from accumulator.history.sending.findings import Change, Findings, Part, Place
from accumulator.history.sending.mender import Mender
from accumulator.history.sending.ordinary import add_ordinary
from accumulator.history.sending.outbox import Path
from accumulator.history.sending.prefix import UNKNOWN, closing_quote, digest, overlaid
from accumulator.history.sending.schema import (
    SERVER_CALLS,
    THINKING,
    is_signed,
    objects,
    tool_changes,
)
from accumulator.history.sending.setting import Setting
from accumulator.history.sending.thinking import Produced
from accumulator.history.turn import CONTAINER, Fingerprint, Turn
from accumulator.wire.display import to_pointer

_SERVER_GOES_ON = (*PAUSING_STOP_REASONS, "tool_use", None)


class _Body(TypedDict, total=False):
    """All that replay reads of a response."""

    role: Any
    content: Any
    model: Any
    stop_reason: Any
    container: Any
    tool_calls: Any


_parse_body = msgspec.json.Decoder(_Body).decode


def parse_to_replay(texts: Sequence[bytes]) -> list[Any]:
    """Stored messages, without a response's `usage` and the like."""
    return [
        body
        if text[:14] != b'{"role":"user"' and "stop_reason" in (body := _parse_body(text))
        else parse_plain_json(text)
        for text in texts
    ]


class Replay(NamedTuple):
    """All that the next request needs from a conversation."""

    messages: list[Any]  # `Any`, so that it passes for the SDK's stable and beta parameter types.
    changes: list[Change]
    container: str | None  # For the request's `container`.
    length: int  # The number of turns, for a writer's `expect`.


class MendedRequest(dict[str, Any]):
    """The keywords of `messages.create`, with the `changes` and `length` of a `Replay`."""

    changes: list[Change]
    length: int


class NextRequest(NamedTuple):
    request: JSONObject  # Under `Setting.for_messages`, only its `messages` are meant.
    replay: Replay
    prefix: Fingerprint  # For the reply to keep.
    container: JSONObject  # As the latest reply that had one described it.
    withdrawn_tools: frozenset[str]
    continues_server_call: bool  # The server takes it up as soon as the request comes.
    origins: Callable[[int, Path], Place]

    def refused_by(self, error: Exception) -> dict[int, list[str]]:
        """The stored blocks that this error of the API is about: their pointers, by turn."""
        pointers: dict[int, list[str]] = {}
        for sent in blamed(error, self.replay.messages):
            number, *path = self.origins(sent.message, sent.path)
            pointers.setdefault(number, []).append(to_pointer(path))
        return pointers


class Basis(NamedTuple):
    """What must be known before the first turn. A checkpoint holds while this stays the same."""

    setting: Setting
    context: Fingerprint  # The system and the tools to send.
    first: Fingerprint  # The first that the turns know of.
    summarized: int  # How many turns a summary stands in for.


class Replayer:
    """Takes turns in order, and never changes them."""

    def __init__(self, basis: Basis) -> None:
        self.basis, self.length = basis, 0
        self.mender = Mender(basis.setting, basis.context, is_stored=True)
        self._prefix = basis.first  # Of the latest response; system and tools last until changed.
        self._container: JSONObject = {}
        self._withdrawn = frozenset[str]()
        self._nudge: tuple[int, str] | None = None  # For the last reply, if it stopped short.

    def copy(self, setting: Setting) -> "Replayer":
        """Only of a checkpoint, and for a setting that is equal to its own."""
        twin = copy(self)
        twin.mender = self.mender.copy(setting)
        return twin

    def add(self, turns: list[Turn], texts: Sequence[bytes] = ()) -> None:
        """An interrupted turn must come in the same call as the attempts that follow it."""
        mender, summarized, index = self.mender, self.basis.summarized, 0
        while index < len(turns):
            turn, number, taken = turns[index], self.length + 1, 0
            if turn.role == "assistant" and not turn.discarded:
                self._note_response(turn)
                # A body shows that a request was sent. A bare message may go on with the last.
                if "stop_reason" in turn.message or mender.pairing.answer:
                    mender.pairing.close_answer()
                if number > summarized:
                    taken = add_ordinary(mender, turns, index, number, self._produced(turn), texts)
            index, self.length = index + (taken or 1), self.length + (taken or 1)
            if taken:
                continue
            if turn.role != "user":
                self._note_tool_changes(turn)
            if number <= summarized:
                self._add_summarized(turn)
            else:
                self._add_turn(turn, turns, index)
            if CONTAINER in turn.omitted:
                mender.findings.change(
                    "omitted", number, f"left out the container: {wording.REFUSED}"
                )
                mender.pairing.abandon_server_calls()  # They would go on only in that one.
                self._container = {}

    def checkpoint(self) -> "Replayer | None":
        """A replayer that can go on from here, if the next turn is known to be a response."""
        mender = self.mender
        mender.pairing.close_answer()
        if mender.pairing.at_server:
            return None
        mender.settle()
        mender.prefix()  # So that a digest, if one is needed, goes on from here too.
        return self.copy(mender.setting)

    def result(self, *, takes_blocks: bool = False) -> NextRequest:
        """With `takes_blocks`, the turns are used up: their blocks are handed out, not copied."""
        mender, container = self.mender, self._container.get("id")
        if self._nudge and mender.setting.is_whole and self._ends_in_prefill():
            self._add_nudge(*self._nudge)
        mender.finish()
        prefix = mender.prefix()
        request = mender.request(takes_blocks=takes_blocks)
        if container and isinstance(given := request.setdefault("container", container), Mapping):
            request["container"] = {"id": container, **given}  # It names skills.
        messages, changes = request["messages"], sorted(mender.findings.changes)
        return NextRequest(
            request,
            Replay(messages, changes, container, self.length),
            replace(prefix, quote=closing_quote(messages)),
            self._container,
            self._withdrawn,
            bool(mender.pairing.at_server),
            mender.outbox.origins(),
        )

    def _ends_in_prefill(self) -> bool:
        mender = self.mender
        mender.pairing.close_answer()
        mender.settle()
        last = mender.outbox.last_run()
        return bool(last and last.role == "assistant" and not mender.is_resumed)

    def _add_nudge(self, number: int, text: str) -> None:
        self._nudge = None
        self.mender.add(self.mender.opened({"role": "user", "content": text}, number))
        self.mender.break_off("interrupted", number, "asked the model to go on from this reply")

    def _note_response(self, turn: Turn) -> None:
        own, last = turn.prefix or UNKNOWN, self._prefix
        if self._nudge and own.quote == digest(self._nudge[1]):
            self._add_nudge(*self._nudge)
        elif turn.status == "complete":
            self._nudge = None
        if own != last and (turn.prefix or last.messages or last.loaded):
            self._prefix = replace(overlaid(last, own), messages=own.messages, loaded=own.loaded)
        if type(container := turn.message.get("container")) is dict and container.get("id"):
            self._container = container

    def _note_tool_changes(self, turn: Turn) -> None:
        """A summary may leave them out of the request, but a withdrawn tool stays withdrawn."""
        for kind, tool in (change for block in turn.blocks for change in tool_changes(block)):
            if not tool.get("server_name"):
                names = {str(one.get("name")) for one in objects([tool.get("definition", tool)])}
                is_removal = kind == "tool_removal"
                self._withdrawn = self._withdrawn | names if is_removal else self._withdrawn - names

    def _produced(self, turn: Turn) -> Produced:
        return Produced(self._prefix, is_noted=turn.prefix is not None)

    def _add_summarized(self, turn: Turn) -> None:
        """Instructions and changes of tools still hold, so system messages stay."""
        mender, number = self.mender, self.length
        if turn.role == "system" and turn.message.get("clear_at") != "next_user_message":
            mender.add(mender.opened(turn.message, number))
        if turn.summary and number == self.basis.summarized:
            summary = {"role": "user", "content": wording.summary(turn.summary)}
            mender.add(mender.opened(summary, number))
            mender.break_off("summarized", number, f"sent a summary of turns 1 to {number}")

    def _add_turn(self, turn: Turn, turns: list[Turn], after: int) -> None:
        mender, number = self.mender, self.length
        stop_reason = turn.message.get("stop_reason")
        if turn.role != "assistant":
            mender.add(mender.opened(turn.message, number, turn.omitted))
        elif turn.discarded:
            mender.findings.change("replaced", number, "left out a failed attempt")
        elif stop_reason in DISCARDING_STOP_REASONS:
            detail = f"left out a reply that ended in {stop_reason}"
            mender.break_off("refusal", number, detail)
        elif turn.status == "complete":
            self._add_complete(turn, stop_reason)
        else:
            later = (turns[index] for index in range(after, len(turns)))
            self._add_interrupted(turn, next((one for one in later if not one.discarded), None))

    def _add_complete(self, turn: Turn, stop_reason: str | None) -> None:
        mender, findings, author = self.mender, self.mender.findings, turn.message.get("model")
        given = turn.message
        if "stop_reason" in given:  # Its other keys describe the response, and are never sent.
            given = {key: given[key] for key in ("content", "tool_calls") if given.get(key)}
        given = {"role": None} | given | {"role": "assistant"}  # First, for whoever prints it.
        message = mender.opened(given, self.length, turn.omitted, author)
        leave_out_declined(message, findings)
        blocks = message["content"]
        if mender.setting.is_foreign(author) and any(map(is_signed, blocks)):
            detail = f"left out the thinking of {author}, which Claude would refuse"
            findings.change(rules.FOREIGN_THINKING.change, self.length, detail)
            blocks[:] = [block for block in blocks if block["type"] not in THINKING]
        for block in blocks:
            if block["type"] == "text" and block.get("citations") == []:
                findings.change(rules.EXTRA_KEY.change, self.length, "left out empty citations")
                del block["citations"]
        if stop_reason in PAUSING_STOP_REASONS:
            fit_to_be_last(message, findings)
        mender.add(message, turn, self._produced(turn))
        if stop_reason not in _SERVER_GOES_ON:
            mender.pairing.abandon_server_calls()
        is_waiting = mender.pairing.waiting or mender.pairing.at_server
        if not is_waiting and (text := wording.nudge(turn.message)):
            self._nudge = self.length, text

    def _add_interrupted(self, turn: Turn, following: Turn | None) -> None:
        quote, number, change = wording.quote(turn), self.length, self.mender.findings.change
        # A response that was given the quote goes on from it. Any other is a retry.
        retry = following if following and following.role == "assistant" else None
        if retry and not (quote and (retry.prefix or UNKNOWN).quote == digest(quote)):
            change("replaced", number, "left out an interrupted reply that a retry replaced")
        elif quote:
            change("interrupted", number, "quoted an interrupted reply in a user message")
            self.mender.add(self.mender.opened({"role": "user", "content": quote}, number))
        else:
            change("interrupted", number, "left out an interrupted reply that had no text")


def leave_out_declined(message: Part, findings: Findings) -> None:
    """Of the output of a model that then declined, only text and finished server calls stay."""
    blocks = message["content"]
    end = max((n for n, block in enumerate(blocks) if block["type"] == "fallback"), default=0)
    answered = {str(block.get("tool_use_id")) for block in blocks} if end else set()
    for position in range(end - 1, -1, -1):
        kind = blocks[position]["type"]
        is_unpaired = kind in SERVER_CALLS and blocks[position]["id"] not in answered
        if is_unpaired or kind in THINKING or kind in ("connector_text", "tool_use"):
            detail = f"left out a {kind} block that precedes a fallback"
            findings.change("before_fallback", message.at[0], detail)
            del blocks[position]
