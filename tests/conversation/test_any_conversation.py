"""Whatever the server answers and wherever the user leaves, nothing unsafe runs or is sent."""

import random
from contextlib import suppress
from itertools import count

import pytest
from anthropic import APIError

from accumulator import StreamError, accumulate
from accumulator.conversation import ConversationError
from accumulator.serve import Reply
from tests.conversation.support import FAST, says
from tests.support import (
    block,
    call,
    delta,
    end,
    needs_shared,
    outcome,
    recorded,
    start,
    stop,
    text,
)

REASONS = [
    *["tool_use"] * 8,
    *["end_turn", "max_tokens", "pause_turn", "compaction", "refusal", "server_timeout"],
    "model_context_window_exceeded",
]
PLACES = [
    *[None] * 6,
    "text",
    "tool-call-start",
    "tool-call-ready",
    "done",
    "tool-result",
    "discard",
]


def any_reply(draw, numbers, allowed):
    """Adds to `allowed` the cities of the calls that may run. Each call has a city of its own."""
    events, whole = [start(id=f"msg_{next(numbers)}")], []
    for index in range(draw.choice([0, 1, 2, 2, 3, 3])):
        city = f"c{next(numbers)}"
        raw = f'{{"city":"{city}","hours":24}}'
        match draw.choice(["text", "thinking", *["call"] * 3, "bad call", "server call"]):
            case "text":
                events += text(index, draw.choice(["", " ", "Well, ", "Yes."]))
            case "thinking":
                signature = delta(index, "signature_delta", signature="c2ln")
                events += [
                    block(index, "thinking", thinking="", signature=""),
                    signature,
                    stop(index),
                ]
            case "call":
                events += call(index, raw[:-2], raw[-2:], id=city, name="weather")
                whole.append(city)
            case "bad call":
                events += call(index, raw[:-2], id=city, name="weather")
            case "server call":
                events += call(index, raw, id=city, name="weather", kind="server_tool_use")
    reply = Reply([*events, *end(reason := draw.choice(REASONS))])
    place = draw.randrange(len(events) + 1)
    if draw.random() < 0.3:
        busy = Reply.error(529, headers=FAST)
        return draw.choice([reply.cut(events=place), reply.fail(events=place), busy])
    allowed += whole if reason in ("tool_use", "end_turn") else []
    return reply


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 9))]
)
def test_any_replies_and_interruptions(world, seed):
    draw, numbers, allowed = random.Random(seed), count(), []
    replies = [any_reply(draw, numbers, allowed) for _ in range(300)]
    chat = world.chat(*replies, max_rounds=4)
    for _ in range(40):
        with suppress(APIError, StreamError, ConversationError):
            chat.stream(draw.choice(["Hello", None, None]), until=draw.choice(PLACES))
    assert world.runs and set(world.runs) <= set(allowed)
    assert len(world.runs) == len(set(world.runs))
    # And the fixture puts every request through `check_request`.


@needs_shared
@pytest.mark.slow
def test_every_real_reply_is_stored_as_folded_and_can_be_followed(sync_world):
    paths = [path for path in recorded("stream") if isinstance(outcome(path), dict)]
    assert len(paths) > 100
    for number, path in enumerate(paths):
        replies = [path.read_bytes(), Reply.text("Yes.")]
        chat = sync_world.chat(*replies, name=str(number), max_rounds=1)
        with suppress(ConversationError):
            chat.send()
        assert sync_world.turns(str(number))[1].message == accumulate(path), path
        assert chat.send("And then?")["content"] == [says("Yes.")], path
