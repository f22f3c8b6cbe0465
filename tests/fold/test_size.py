"""What counts against `max_message_bytes`."""

import json

import pytest

from accumulator import InvalidStream, MessageAccumulator
from accumulator.fold.grammar import JoinedDeltas
from tests.support import end, start, text

OPENING, PIECE, _ = text(0, "é")


def json_size(event):
    return len(json.dumps(event, separators=(",", ":")))


SIZES = [
    (start(), json_size(start()) + 50),
    (OPENING, json_size(OPENING) + 50 + 500),
    ({"type": "ping", "data": {1}}, 0),
    (PIECE, 2 + 50),
    (JoinedDeltas(3), 3 * 50),
    (end()[0], json_size(end()[0]) + 50),
]


def test_each_event_adds_its_size_and_is_counted():
    accumulator = MessageAccumulator()
    for event, size in SIZES:
        before = accumulator.size
        accumulator.feed(event)
        assert accumulator.size - before == size
    assert accumulator.event_number == 8


@pytest.mark.parametrize("count", [1, 2, 4, 6])
def test_a_message_may_reach_the_limit_and_not_pass_it(count):
    events, sizes = zip(*SIZES[:count], strict=True)
    MessageAccumulator(max_message_bytes=sum(sizes)).feed_all(events)
    with pytest.raises(InvalidStream, match=f"the limit of {sum(sizes) - 1:,} bytes") as caught:
        MessageAccumulator(max_message_bytes=sum(sizes) - 1).feed_all(events)
    assert caught.value.code == "too_large"
