"""On any stream, the chunks show the body that the fold gives, or fail as the fold does."""

import random

from accumulator import StreamError
from accumulator.reading.reader import Reader
from accumulator.wire.sources import pieces
from tests.live.support import as_shown, grown, rebuilt, until_failure
from tests.support import (
    ROOT,
    SHARED,
    block,
    call,
    delta,
    end,
    exact,
    needs_shared,
    start,
    stop,
    text,
    whole_recorded_streams,
)


def check_agreement(source):
    """Returns whether the stream was complete."""
    seen, failure = until_failure(source, server_previews=True)
    reader = Reader()
    try:
        for piece in pieces(source):
            reader.feed(piece)
        body = reader.finish()
    except StreamError as error:
        assert (str(failure), failure.partial) == (str(error), error.partial), source
        assert "done" not in [chunk.type for chunk in seen]
        return False
    assert exact(seen[-1].message) == exact(body), source
    assert rebuilt(seen) == as_shown(body, reader.accumulator.invalid_inputs), source
    previews = {}
    for chunk in seen:
        if chunk.type == "tool-call-start":
            previews[chunk.id] = None
        elif chunk.type == "tool-call-preview":
            previews[chunk.id] = grown(previews[chunk.id], chunk)
        elif chunk.type == "tool-call-ready" and previews[chunk.id] is not None:
            assert exact(previews[chunk.id]) == exact(chunk.input), source
    return True


@needs_shared
def test_every_real_recording():
    assert sum(map(check_agreement, whole_recorded_streams())) == 688


@needs_shared
def test_every_reported_stream():
    assert sum(map(check_agreement, SHARED.glob("reported/streams/*.sse")))


def test_every_fixture():
    assert sum(map(check_agreement, ROOT.glob("fixtures/*/*.sse")))


def unruly_stream(draw):
    """Blocks that overlap, share an index, lose their stops or are withdrawn."""
    blocks = []
    for number in range(draw.randint(1, 4)):
        at, id = draw.choice([number, number, draw.randrange(4)]), f"toolu_{number}"
        cited = [block(at, "text", text="a"), delta(at, "citations_delta", citation={"n": 1})]
        *events, _ = draw.choice(
            [
                text(at, "a\ud83d", "\ude00", "b"),
                [*cited, delta(at, "new_delta", text="b"), stop(at)],
                call(at, id=id),
                call(at, '{"a":', '"b"}', id=id),
                call(at, '{"a":1,', id=id),
                call(at, "{}", id=id, kind="server_tool_use"),
                [block(at, "new"), delta(at, "input_json_delta", partial_json=""), stop(at)],
            ]
        )
        stops = [[stop(at)]] * 4 + [[], [stop(at)] * 2, [stop(at, incomplete=True)]]
        blocks.append(events + draw.choice(stops))
    events = [start()]
    while blocks := [rest for rest in blocks if rest]:
        events.append(draw.choice([blocks[0], draw.choice(blocks)]).pop(0))
    ending = end(draw.choice(["tool_use", "max_tokens"]))
    return events + draw.choice([ending, ending, ending[:1], ending[1:], [*ending, stop([])]])


def test_unruly_streams():
    draw = random.Random(1)
    assert sum(check_agreement(unruly_stream(draw)) for _ in range(1500)) > 500
