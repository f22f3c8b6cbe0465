"""Replay of a list of turns: all at once, or going on from where it was the last time."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from accumulator.fold.shapes import JSONObject
from accumulator.history.sending.blocks import BlockMender
from accumulator.history.sending.findings import Findings
from accumulator.history.sending.prefix import UNKNOWN, overlaid
from accumulator.history.sending.replayer import (
    Basis,
    NextRequest,
    Replay,
    Replayer,
    leave_out_declined,
)
from accumulator.history.sending.schema import THINKING
from accumulator.history.sending.setting import Setting
from accumulator.history.turn import Fingerprint, Turn, as_turns


def replay(
    turns: Iterable[Any], *, system: Any = None, tools: Any = None, model: str | None = None
) -> Replay:
    """Make the next request's messages from `Turn`s, request turns or whole bodies.

    Give the `system` and `tools` of that request, and thinking that was produced under
    others is left out. They default to the latest that the turns know of.
    """
    return next_request(turns, Setting.for_messages(system=system, tools=tools, model=model)).replay


def to_messages(
    turns: Iterable[Any], *, system: Any = None, tools: Any = None, model: str | None = None
) -> list[Any]:
    """The `messages` of `replay`."""
    return replay(turns, system=system, tools=tools, model=model).messages


def next_request(turns: Iterable[Any], setting: Setting) -> NextRequest:
    turns = as_turns(turns, copy=False)
    replayer = Replayer(_Survey().of(turns).basis(setting))
    replayer.add(turns)
    return replayer.result()


class _Survey(NamedTuple):
    """What the turns say that bears on those before them."""

    first: Fingerprint = UNKNOWN  # The first system and tools that they know of, and the last.
    latest: Fingerprint = UNKNOWN
    summarized: int = 0

    def of(self, turns: list[Turn], after: int = 0) -> "_Survey":
        """With these turns too, which follow the one of that number."""
        first, latest, summarized = self
        for number, turn in enumerate(turns, after + 1):
            if turn.summary:
                summarized = number
            prefix = turn.prefix
            if prefix is None or turn.discarded:
                continue
            if prefix.system != latest.system or prefix.tools != latest.tools:
                first, latest = overlaid(prefix, first), overlaid(latest, prefix)
        return _Survey(first, latest, summarized)

    def basis(self, setting: Setting) -> Basis:
        """Thinking from before any system or tools were known was accepted under the first."""
        context = overlaid(self.latest, setting.given)
        return Basis(setting, context, overlaid(context, self.first), self.summarized)


class Progress(NamedTuple):
    """How far the replay of one conversation has come.

    Each request begins with the one before, so only the turns since have to be read.
    """

    version: tuple[int, int] = (0, 0)  # The id and the revision of its branch.
    checkpoint: Replayer | None = None
    survey: _Survey = _Survey()
    next_created_at: str = ""  # Of the response that follows the checkpoint.
    setting: Setting | None = None  # Of the last request.

    @property
    def length(self) -> int:
        return self.checkpoint.length if self.checkpoint else 0

    @property
    def size(self) -> int:
        of_messages = self.checkpoint.mender.outbox.size if self.checkpoint else 0
        return of_messages + (self.setting.head_size if self.setting else 0)

    def advanced(
        self, turns: list[Turn], texts: Sequence[bytes], setting: Setting
    ) -> "tuple[Progress, NextRequest] | None":
        """With the turns after the checkpoint, which it uses up. None if that no longer holds."""
        checkpoint, next_created_at = self.checkpoint, self.next_created_at
        survey = self.survey.of(turns, self.length)
        basis = survey.basis(setting)
        if checkpoint is None:
            replayer = Replayer(basis)
        elif not (turns and turns[0].created_at == next_created_at):
            return None  # The store has gone back, as to a backup or a lagging replica.
        elif checkpoint.basis != basis:
            return None
        else:
            replayer = checkpoint.copy(setting)
        if settled := _settled(turns):
            replayer.add(turns[:settled], () if checkpoint else texts)
            if later := replayer.checkpoint():
                checkpoint, next_created_at = later, turns[settled].created_at
        replayer.add(turns[settled:])
        result = replayer.result(takes_blocks=True)
        return Progress(self.version, checkpoint, survey, next_created_at, setting), result


def _settled(turns: list[Turn]) -> int:
    """How many come before the last response to a user turn. Nothing more is noted on those."""
    for index in range(len(turns) - 1, 0, -1):
        turn = turns[index]
        if turn.role == "assistant" and turns[index - 1].role == "user" and not turn.discarded:
            return index
    return 0


def client_calls(message: Mapping[str, Any]) -> list[JSONObject]:
    """The `tool_use` blocks of a body that are sent back, and so need results."""
    findings = Findings()
    reply = BlockMender(findings).message(
        {"role": "assistant", "content": message.get("content")}, 1
    )
    leave_out_declined(reply, findings)
    return [dict(block) for block in reply["content"] if block["type"] == "tool_use"]


def with_prefixes(turns: list[Turn]) -> list[Turn]:
    """Give each thinking turn that was stored without its request the prefix that replay gives.

    A store only ever grows at its end, so this can wait until the turns are read, and an
    append need not read the conversation.
    """
    if all((turn.prefix or UNKNOWN).messages or not has_thinking(turn) for turn in turns):
        return turns
    replayer = Replayer(_Survey().of(turns).basis(Setting.for_messages()))
    digests = replayer.mender.digests = {}
    replayer.add(turns)
    replayer.mender.finish()
    for number, of_messages in digests.items():
        turn = turns[number - 1]
        prefix = replace(turn.prefix or UNKNOWN, messages=of_messages)
        turns[number - 1] = replace(turn, prefix=prefix)
    return turns


def has_thinking(turn: Turn) -> bool:
    return any(block["type"] in THINKING for block in turn.blocks)
