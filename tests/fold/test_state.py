"""The accumulator is pure state, which shares nothing with what goes in or comes out."""

import copy
import pickle

import pytest

from accumulator import FailedStream, InvalidStream, MessageAccumulator, StreamError, accumulate
from tests.support import block, call, delta, end, error, start, stop, text

CITED = [block(0, "text", text="", citations=[]), delta(0, "citations_delta", citation={"n": [1]})]
EVENTS = [start(), *CITED, *text(0, "a", "b", "c")[1:], *call(1, "{", '"q":[1]', "}"), *end()]
CONTENT = [
    {"type": "text", "text": "abc", "citations": [{"n": [1]}]},
    {"type": "tool_use", "id": "toolu_1", "name": "find", "input": {"q": [1]}},
]


def wreck(value):
    if isinstance(value, (dict, list)):
        for member in value.values() if isinstance(value, dict) else value:
            wreck(member)
        value.clear()


def nested(levels):
    value = []
    for _ in range(levels - 1):
        value = [value]
    return value


def test_events_are_not_changed():
    events = copy.deepcopy(EVENTS)
    accumulate(events)
    assert events == EVENTS


def test_changing_an_event_or_a_result_does_not_reach_the_accumulator():
    accumulator = MessageAccumulator()
    for event in copy.deepcopy(EVENTS):
        accumulator.feed(event)
        wreck(event)
        wreck(accumulator.snapshot())
    wreck(accumulator.finish())
    assert accumulator.finish()["content"] == CONTENT


@pytest.mark.parametrize("fork", [copy.deepcopy, lambda state: pickle.loads(pickle.dumps(state))])
def test_a_fork_at_any_event_goes_its_own_way(fork):
    for at in range(len(EVENTS)):
        original = MessageAccumulator()
        original.feed_all(EVENTS[:at])
        for accumulator in fork(original), original:
            accumulator.feed_all(EVENTS[at:])
            assert accumulator.finish()["content"] == CONTENT


def test_a_snapshot_holds_back_half_a_character():
    accumulator = MessageAccumulator()
    assert accumulator.snapshot() is None
    accumulator.feed_all([start(), *text(0, "a\ud83d")[:-1]])
    assert accumulator.snapshot()["content"][0]["text"] == "a"


def test_a_snapshot_holds_back_half_a_character_of_the_start():
    accumulator = MessageAccumulator()
    accumulator.feed_all([start(), block(0, "text", text="a\ud83d")])
    assert accumulator.snapshot()["content"][0]["text"] == "a"


@pytest.mark.parametrize("kind", [str, int, float])
def test_a_subclass_of_a_json_type_becomes_that_type(kind):
    body = accumulate([start(novel=type("Special", (kind,), {})(7)), *end()])
    assert (type(body["novel"]), body["novel"]) == (kind, kind(7))


def test_invalid_inputs_are_listed_by_place_in_content_not_by_index():
    accumulator = MessageAccumulator()
    withdrawn = [block(5, "text", text=""), stop(5, incomplete=True)]
    accumulator.feed_all([start(), *text(3), *withdrawn, *call(9, "{")])
    assert accumulator.invalid_inputs == {1: "{"}


@pytest.mark.parametrize("last", [error(), start(id="msg_2"), {"type": "ping"}])
def test_errors_can_cross_to_another_process(last):
    with pytest.raises(StreamError) as caught:
        accumulate([start(), last])
    copied = pickle.loads(pickle.dumps(caught.value))
    assert (str(copied), vars(copied)) == (str(caught.value), vars(caught.value))


def test_an_error_that_is_no_object_is_wrapped_in_one():
    with pytest.raises(FailedStream) as caught:
        accumulate([{"type": "error", "error": "Busy"}])
    assert caught.value.error == {"message": "Busy"}


@pytest.mark.parametrize("limit", [5, 200])
def test_nesting_is_limited_in_events_and_in_tool_input(limit):
    options = {} if limit == 200 else {"max_depth": limit}
    for events_with in (
        lambda levels: [{"type": "novel", "x": nested(levels - 1)}],
        lambda levels: [*text(0, "a")[:2], text(0, "a")[1] | {"x": nested(levels - 1)}],
        lambda levels: call(0, f'{{"a":{nested(levels - 1)}}}'),
    ):
        accumulate([start(), *events_with(limit), *end()], **options)
        with pytest.raises(InvalidStream) as caught:
            accumulate([start(), *events_with(limit + 1), *end()], **options)
        assert caught.value.code == "too_deep"
