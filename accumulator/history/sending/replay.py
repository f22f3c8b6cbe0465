"""Replay as pure functions of a list of turns."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from accumulator.fold.shapes import JSONObject
from accumulator.history.sending.blocks import sendable_blocks
from accumulator.history.sending.changes import Replay
from accumulator.history.sending.prefix import (
    UNKNOWN,
    context_of,
    first_context,
    latest_context,
    overlaid,
)
from accumulator.history.sending.replayer import Replayer
from accumulator.history.sending.schema import THINKING
from accumulator.history.turn import Turn, as_blocks, as_turns


def replay(turns: Iterable[Any], *, system: Any = None, tools: Any = None) -> Replay:
    """Make the next request's messages from `Turn`s, request turns or whole bodies.

    Give the `system` and `tools` of that request, and thinking that was produced under
    others is left out. They default to the latest that the turns know of.
    """
    turns = as_turns(turns, copy=False)
    given, cache_marks = context_of(system, tools)
    replayer = Replayer(overlaid(latest_context(turns), given), first_context(turns))
    replayer.add(turns)
    return replayer.result(cache_marks)


def to_messages(turns: Iterable[Any], *, system: Any = None, tools: Any = None) -> list[Any]:
    """The `messages` of `replay`."""
    return replay(turns, system=system, tools=tools).messages


def client_calls(message: Mapping[str, Any]) -> list[JSONObject]:
    """The `tool_use` blocks of a body that are sent back, and so need results."""
    blocks = sendable_blocks(as_blocks(message.get("content")), "assistant", lambda *_: None)
    return [block for block in blocks if block["type"] == "tool_use"]


def with_prefixes(turns: list[Turn]) -> list[Turn]:
    """Give each thinking turn that was stored without its request the prefix that replay gives.

    A store only ever grows at its end, so this can wait until the turns are read, and an
    append need not read the conversation.
    """
    if all((turn.prefix or UNKNOWN).messages or not has_thinking(turn) for turn in turns):
        return turns
    replayer = Replayer(latest_context(turns), first_context(turns), with_prefixes=True)
    replayer.add(turns)
    replayer.finish()
    for number, of_messages in replayer.prefixes.items():
        turn = turns[number - 1]
        prefix = replace(turn.prefix or UNKNOWN, messages=of_messages)
        turns[number - 1] = replace(turn, prefix=prefix)
    return turns


def has_thinking(turn: Turn) -> bool:
    return any(block["type"] in THINKING for block in turn.blocks)
