"""Complete, incomplete, failed and invalid."""

import pytest

from accumulator import (
    FailedStream,
    IncompleteStream,
    InvalidStream,
    MessageAccumulator,
    accumulate,
)
from tests.support import block, call, delta, end, error, message, start, stop, text

STOP_REASON, MESSAGE_STOP = end()
OPEN_TEXT = [start(), *text(0, "a", "b")[:-1]]


@pytest.mark.parametrize(
    "events",
    [
        [],
        [start()],
        [start(), *text(0, "a")],
        [start(), *text(0, "a"), MESSAGE_STOP],
        [start(stop_reason="end_turn")],
        [start(), {"type": "message_delta", "delta": {"stop_reason": None}}, MESSAGE_STOP],
        [start(), STOP_REASON, *text(0, "a"), MESSAGE_STOP],
    ],
)
def test_without_a_last_stop_reason_a_stream_is_incomplete(events):
    with pytest.raises(IncompleteStream) as caught:
        accumulate(events)
    assert caught.value.event_number == len(events)
    assert (caught.value.partial is None) == (not events)


def test_a_partial_holds_all_text_and_no_call_that_looks_whole():
    with pytest.raises(IncompleteStream) as caught:
        accumulate([*OPEN_TEXT, *call(1, '{"mode": 64}')[:-1]])
    assert caught.value.partial["content"] == [
        {"type": "text", "text": "ab"},
        call(1)[0]["content_block"] | {"input": {"INVALID_JSON": '{"mode": 64}'}},
    ]


@pytest.mark.parametrize("before", [[], OPEN_TEXT, [start(), STOP_REASON]])
def test_an_error_event_fails_the_stream(before):
    with pytest.raises(FailedStream, match="'overloaded_error': 'Busy'") as caught:
        accumulate([*before, error(), MESSAGE_STOP])
    assert (caught.value.error, caught.value.event_number) == (error()["error"], len(before) + 1)


@pytest.mark.parametrize("late", [error(), end("refusal")[0], {"type": "ping"}, MESSAGE_STOP])
def test_what_follows_message_stop_changes_nothing(late):
    assert accumulate([start(), *end(), late]) == message()


@pytest.mark.parametrize(
    ("events", "code"),
    [
        (text(0)[:1], "no_message_start"),
        ([STOP_REASON], "no_message_start"),
        ([start(), start(id="msg_2")], "second_message"),
        ([*OPEN_TEXT, start()], "second_message"),
        ([start(), *end(), start()], "second_message"),
        ([start(), *end(), text(0)[0]], "content_after_stop"),
        ([*OPEN_TEXT, *end(), OPEN_TEXT[-1]], "content_after_stop"),
        ([*OPEN_TEXT, MESSAGE_STOP, OPEN_TEXT[-1]], "content_after_stop"),
        ([*OPEN_TEXT, delta(1, "text_delta", text="c")], "block_not_open"),
        ([*OPEN_TEXT, stop(0), OPEN_TEXT[-1]], "block_not_open"),
        ([*OPEN_TEXT, delta(0, "thinking_delta", thinking="c")], "wrong_delta"),
        ([*OPEN_TEXT, delta(0, "input_json_delta", partial_json="{}")], "wrong_delta"),
        ([*OPEN_TEXT, delta(0, "text_delta", text=1)], "wrong_type"),
        ([*OPEN_TEXT, delta(0, "text_delta", text=None)], "wrong_type"),
        ([*OPEN_TEXT, delta(0, "text_delta", txet="c")], "wrong_type"),
        ([*OPEN_TEXT, delta("0", "text_delta", text="c")], "wrong_type"),
        ([*OPEN_TEXT, delta(0.0, "text_delta", text="c")], "wrong_type"),
        ([*OPEN_TEXT, delta(False, "text_delta", text="c")], "wrong_type"),
        ([*OPEN_TEXT, delta(0, "citations_delta", citation="c")], "wrong_type"),
        ([*OPEN_TEXT, delta(0, "novel_delta", text=[])], "wrong_type"),
        ([start(content="a")], "wrong_type"),
        ([start(stop_reason=1)], "wrong_type"),
        ([start(), block(0, "fallback", to={"model": 1})], "wrong_type"),
        (
            [start(), block(0, "novel", citations=1), delta(0, "citations_delta", citation={})],
            "wrong_type",
        ),
        ([start(content=["a"])], "wrong_type"),
        ([start(), block(0, "text", text=1)], "wrong_type"),
        ([start(), STOP_REASON | {"usage": 7}], "wrong_type"),
        ([start(), STOP_REASON | {"delta": {"stop_reason": 1}}], "wrong_type"),
        ([start(), ["ping"]], "wrong_type"),
        ([start(novel=float("nan"))], "not_json"),
        ([start(novel={1})], "not_json"),
        ([start(novel={1: 2})], "not_json"),
    ],
)
def test_an_invalid_event_is_named_with_its_place(events, code):
    with pytest.raises(InvalidStream, match=rf"\(event {len(events)}\)$") as caught:
        MessageAccumulator().feed_all([*events, *end()])
    assert (caught.value.code, caught.value.event_number) == (code, len(events))


def test_the_first_fault_decides():
    accumulator = MessageAccumulator()
    accumulator.feed_all(OPEN_TEXT)
    for attempt in (
        lambda: accumulator.feed(error()),
        lambda: accumulator.feed(OPEN_TEXT[-1]),
        lambda: accumulator.feed(start()),
        accumulator.finish,
    ):
        with pytest.raises(FailedStream) as caught:
            attempt()
        assert caught.value.partial["content"] == [{"type": "text", "text": "ab"}]
        assert caught.value.event_number == 5


REASON_ALONE = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}
USAGE_ALONE = {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 7}}


@pytest.mark.parametrize(
    "ending",
    [
        [REASON_ALONE],
        [USAGE_ALONE, REASON_ALONE],
        [REASON_ALONE | {"usage": {}}],
        [REASON_ALONE | {"usage": {"output_tokens": None}}],
        [STOP_REASON, *text(0, "a"), REASON_ALONE],
    ],
)
def test_without_message_stop_the_usage_must_have_come_with_the_stop_reason_or_after(ending):
    with pytest.raises(IncompleteStream, match="between its stop reason and its usage"):
        accumulate([start(), *ending])
    assert accumulate([start(), *ending, USAGE_ALONE])["usage"]["output_tokens"] == 7
    assert accumulate([start(), *ending, MESSAGE_STOP])["stop_reason"] == "end_turn"
