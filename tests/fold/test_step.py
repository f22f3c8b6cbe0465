"""`step` says what each event did."""

import pytest

from accumulator import IncompleteStream, MessageAccumulator
from accumulator.fold.effects import Added, Closed, Cut, Opened, Set, Withdrawn
from tests.support import block, call, delta, end, start, stop, text


def effects(*events):
    """Those of the last event."""
    accumulator = MessageAccumulator()
    accumulator.feed_all([start(), *events[:-1]])
    return accumulator.step(events[-1])


CALL = call(0)[0]["content_block"]


def test_a_message_from_start_to_stop():
    assert list(MessageAccumulator().step_all([start(), *text(0, "a", "", "b"), *end()])) == [
        [Set((), start()["message"])],
        [Opened(0, {"type": "text", "text": ""})],
        [Added(0, "text", "a")],
        [],
        [Added(0, "text", "b")],
        [Closed(0, {"type": "text", "text": "ab"}, True, None, False)],
        [Set(("stop_reason",), "end_turn"), Set(("usage", "output_tokens"), 7)],
        [],
    ]


def test_a_call_is_opened_as_a_snapshot_shows_it_and_closed_with_its_input():
    assert effects(call(0)[0]) == [Opened(0, CALL | {"input": {"INVALID_JSON": ""}})]
    assert effects(*call(0, "{", '"q":1}')[:-1]) == [Added(0, "partial_json", '"q":1}')]
    assert effects(*call(0, '{"q":1}')) == [
        Set(("content", 0, "input"), {"q": 1}),
        Closed(0, CALL | {"input": {"q": 1}}, True, None, False),
    ]


def test_a_call_at_the_token_limit_is_closed_and_then_cut():
    raw = '{"a":1,"b'
    told = effects(*call(0, raw)[:-1], *end("max_tokens"))
    assert [effect for effect in told if not isinstance(effect, Set)] == [
        Closed(0, CALL | {"input": {"INVALID_JSON": raw}}, False, raw, True),
        Cut(0, CALL | {"input": {"a": 1}}, raw),
    ]


def test_positions_follow_a_withdrawal():
    events = [block(0, "novel"), text(1)[0], stop(0, incomplete=True)]
    assert effects(*events) == [Withdrawn(0), Set(("incomplete_content",), [])]
    assert effects(*events, delta(1, "text_delta", text="a")) == [Added(0, "text", "a")]


def test_a_half_that_was_fed_is_joined_to_one_that_is_stepped():
    assert effects(*text(0, "a", "b\ud83d", "\ude00")[:-1]) == [Added(0, "text", "😀")]


def test_an_effect_shares_nothing_with_the_accumulator():
    accumulator = MessageAccumulator()
    [began] = accumulator.step(start())
    began.value["usage"].clear()
    assert accumulator.snapshot() == start()["message"]


def test_close_tells_what_the_end_of_the_input_did():
    accumulator = MessageAccumulator()
    accumulator.feed_all([start(), *text(0, "a")[:-1]])
    with pytest.raises(IncompleteStream):
        accumulator.close()
    accumulator.feed(end()[0])
    assert accumulator.stage == "stopped"
    assert accumulator.close() == [Closed(0, {"type": "text", "text": "a"}, False, None, False)]
    assert (accumulator.stage, accumulator.close()) == ("ended", [])
