"""The laws of docs/laws.md, by number."""

import copy
import pickle
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from accumulator import IncompleteStream, MessageAccumulator, StreamError, accumulate
from accumulator.reading.reader import Reader
from accumulator.testing import (
    DEVIATIONS,
    FAULTS,
    bodies,
    chunkings,
    deviant_streams,
    faulty_streams,
    legal_streams,
)
from accumulator.testing.values import json_values
from accumulator.wire import to_sse
from accumulator.wire.to_events import to_events
from tests.laws.settings import examples
from tests.support import exact, outcome

legal_events = legal_streams().map(lambda stream: stream.events)
any_streams = st.one_of(legal_streams(), faulty_streams(), deviant_streams())


def containers(value):
    """Every dict and list in a value."""
    if isinstance(value, (dict, list)):
        yield value
        for member in value.values() if isinstance(value, dict) else value:
            yield from containers(member)


def wreck(value):
    for container in list(containers(value)):
        container.clear()


def ending(accumulator, events):
    """Feed the rest, and return all that the accumulator then has to tell."""
    try:
        accumulator.feed_all(events)
        result = accumulator.finish()
    except StreamError as error:
        result = error.code, error.event_number, error.partial
    return exact([result, accumulator.deviations, accumulator.invalid_inputs])


@st.composite
def scrambled(draw, values):
    """A value in which members, at any depth, were dropped or replaced."""
    value = draw(values)
    for _ in range(draw(st.integers(1, 4))):
        everything = list(containers(value))
        holder = value if draw(st.booleans()) else draw(st.sampled_from(everything))
        if holder:
            keys = list(holder) if isinstance(holder, dict) else range(len(holder))
            key = draw(st.sampled_from(keys))
            if draw(st.booleans()):
                holder[key] = copy.deepcopy(draw(st.sampled_from(everything) | json_values(False)))
            else:
                del holder[key]
    return value


@st.composite
def scrambled_bytes(draw):
    data = bytearray(draw(legal_streams()).sse)
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, len(data)))
        data[at : at + draw(st.integers(0, 40))] = draw(st.binary(max_size=4))
    return bytes(data)


@examples(100)
@given(bodies(), st.integers(1, 40))
def test_1_a_body_survives_the_round_trip(body, size):
    events = to_events(body, fragment_size=size)
    assert exact(accumulate(events, strict=True)) == exact(body)
    assert exact(accumulate(to_sse(events), strict=True)) == exact(body)


@examples(60)
@given(scrambled(bodies(min_blocks=1)))
def test_1_an_odd_body_survives_it_too_or_is_refused(body):
    try:
        events = to_events(body)
    except ValueError:
        return
    assert exact(accumulate(events)) == exact(body)


@examples(150)
@given(legal_streams())
def test_2_every_legal_stream_of_a_body_folds_into_it(stream):
    for source in stream.events, stream.sse, stream.chunks:
        assert exact(accumulate(source, strict=True)) == exact(stream.body)


@examples(50)
@given(any_streams.map(lambda stream: stream.sse) | scrambled_bytes(), st.data())
def test_3_chunking_changes_nothing_not_even_an_error(data, more):
    assert exact(outcome(more.draw(chunkings(data)))) == exact(outcome(data))


@examples(50)
@given(legal_events | scrambled(legal_events))
def test_3_a_list_of_events_ends_as_the_same_events_do_one_by_one(events):
    assume(all(isinstance(event, dict) for event in events))
    assert exact(outcome(events)) == exact(outcome(iter(events)))


@examples(30)
@given(legal_streams(bodies(max_blocks=3)), st.data())
def test_4_no_prefix_passes_for_another_message(stream, more):
    data = stream.sse
    byte_cuts = more.draw(st.lists(st.integers(0, len(data)), min_size=10, max_size=10))
    prefixes = [data[:cut] for cut in {*byte_cuts, *range(len(data) - 200, len(data), 7)}]
    prefixes += [stream.events[:cut] for cut in range(len(stream.events))]
    for prefix in prefixes:
        with suppress(IncompleteStream):
            body = accumulate(prefix)
            assert exact(body["content"]) == exact(stream.body["content"])
            assert body["stop_reason"] == stream.body["stop_reason"]


@examples(60)
@given(legal_streams())
def test_5_the_text_of_a_snapshot_only_grows(stream):
    accumulator, shown = MessageAccumulator(), []
    for event in stream.events:
        accumulator.feed(event)
        content = accumulator.snapshot()["content"]
        if event.get("incomplete"):
            del shown[event["index"]]
        assert len(content) >= len(shown)
        for before, after in zip(shown, content, strict=False):
            for field in "text", "thinking":
                assert after.get(field, "").startswith(before.get(field, ""))
        shown = content
    assert exact(shown) == exact(stream.body["content"])


@examples(40)
@given(legal_streams())
def test_6_nothing_is_shared_with_events_or_results(stream):
    accumulator = MessageAccumulator()
    for event in stream.events:
        before = repr(event)
        accumulator.feed(event)
        wreck(accumulator.snapshot())
        assert repr(event) == before
        wreck(event)
    wreck(accumulator.finish())
    assert exact(accumulator.finish()) == exact(stream.body)


@examples(40)
@given(legal_events | scrambled(legal_events), st.data())
def test_7_a_fork_at_any_event_ends_as_the_original_does(events, more):
    expected = ending(MessageAccumulator(), events)
    places = sorted(more.draw(st.sets(st.integers(0, len(events)), min_size=1, max_size=4)))
    original = MessageAccumulator()
    for last_place, place in pairwise([0, *places]):
        with suppress(StreamError):
            original.feed_all(events[last_place:place])
        for fork in copy.deepcopy(original), pickle.loads(pickle.dumps(original)):
            assert ending(fork, events[place:]) == expected
    assert ending(original, events[places[-1] :]) == expected


@examples(100)
@given(scrambled(legal_events))
def test_8_any_events_give_a_body_or_a_stream_error(events):
    accumulator = MessageAccumulator()
    with suppress(StreamError):
        accumulator.feed_all(events)
        assert accumulator.finish()["stop_reason"]


@examples(60)
@given(scrambled_bytes() | st.binary())
def test_8_any_bytes_give_a_body_or_a_stream_error(data):
    with suppress(StreamError):
        assert accumulate(data)["stop_reason"]


@pytest.mark.parametrize("fault", FAULTS)
@examples(8)
@given(more=st.data())
def test_9_a_fault_is_named_and_placed(fault, more):
    stream = more.draw(faulty_streams(fault))
    assert outcome(stream.chunks)[:2] == (fault, stream.event_number)


@pytest.mark.parametrize("deviation", DEVIATIONS)
@examples(8)
@given(more=st.data())
def test_9_a_deviation_is_named_and_placed_and_leaves_the_body_alone(deviation, more):
    stream = more.draw(deviant_streams(deviation))
    reader = Reader()
    reader.feed(stream.sse)
    assert exact(reader.finish()) == exact(stream.body)
    assert [found[:2] for found in reader.deviations] == [(deviation, stream.event_number)]
    assert outcome(stream.chunks, strict=True)[:2] == (deviation, stream.event_number)
