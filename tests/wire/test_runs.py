"""Joining a run of deltas changes no result, no fault and no place."""

import random

import pytest

from accumulator.wire import to_sse
from accumulator.wire.runs import runs
from tests.support import call, chunked, delta, end, outcome, sse, start, text

PIECES = ["a", "", 'é"}}', "\\", "\n", "😀", "b", "c", ',{"delta":{"text":"d', "e"]
EVENTS = [start(), *text(0, *PIECES), *call(1, *'{"q":"Oslo"}'), *end()]


@pytest.fixture(autouse=True)
def in_small_chunks_too(monkeypatch):
    monkeypatch.setattr("accumulator.wire.sse._ROOM_FOR_A_RUN", 0)


@pytest.mark.parametrize("encode", [sse, to_sse])
def test_the_deltas_of_each_block_are_one_run(encode):
    assert [run.events for run in runs(encode(EVENTS))] == [10, 12]


def test_signatures_are_never_joined():
    assert not list(runs(sse([start(), *[delta(0, "signature_delta", signature="c2")] * 9])))


@pytest.mark.parametrize(
    "tail",
    [
        b'"b"}},{"delta":{"text":"x"}}',
        b'"b"},"replayed":true}',
        b'"b","text":"x"}}',
        b'"b"}\n}',
        b'"b"}}\r',
        b'"b"}',
        b'"\\ud83d"}}',
        b'"\xff"}}',
        b"null}}",
        b"1}}",
        b'"b"}}\n\nevent: ping\ndata: {"type":"ping"}',
        b'"b"}}\n\n: comment',
    ],
)
def test_an_odd_delta_in_a_run(tail):
    data = to_sse(EVENTS).replace(b'"b"}}', tail)
    assert outcome(data) == outcome(chunked(data, 1))


def test_any_damage():
    draw, whole = random.Random(4), to_sse(EVENTS)
    for _ in range(300):
        at = draw.randrange(len(whole))
        junk = draw.choice([b"", b"\n", b"\r", b'"', b"}", b"1", b"\\", b" "])
        data = whole[:at] + junk + whole[at + draw.choice([0, 1, 1, 90, len(whole)]) :]
        assert outcome(data) == outcome(chunked(data, 7)), data
