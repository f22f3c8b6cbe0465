"""`step` says what each event did."""

import random

import pytest

from accumulator import IncompleteStream, MessageAccumulator, StreamError
from accumulator.fold.effects import Added, Closed, Cut, Opened, Set, Withdrawn
from tests.support import block, call, delta, end, exact, start, stop, text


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


def applied(body, effect, calls):
    """`body` after an effect. `calls` says of each block whether it is a call."""
    match effect:
        case Set((), value):
            return value
        case Set((*above, last), value):
            holder = body
            for key in above:
                holder = holder[key]
            if above == ["content"]:
                calls[last] = True
            if isinstance(holder, list) and last == len(holder):
                holder.append(value)
            else:
                holder[last] = value
        case Opened(position, fields):
            assert position == len(body["content"])
            body["content"].append(fields)
            calls.append(fields["type"] == "tool_use")
        case Added(position, "partial_json", piece) if calls[position]:
            body["content"][position]["input"]["INVALID_JSON"] += piece
        case Added(position, field, piece):
            assert piece != ""
            body["content"][position][field] += piece if isinstance(piece, str) else [piece]
        case Withdrawn(position):
            del body["content"][position], calls[position]
        case Closed(position, fields):
            assert exact(fields) == exact(body["content"][position])
        case _:
            assert isinstance(effect, Cut)
    return body


def any_event(draw):
    at, piece = draw.randrange(2), draw.choice(["a", "", "é\n", "{", "\ud83d", "\ude00", "b\ud800"])
    value = draw.choice([piece, piece, None, 1, 1.0, [1]])
    field = draw.choice(["text", "x", "input", "partial_json", "citations"])
    return draw.choice(
        [
            block(at, "text", text=piece),
            block(at, "novel"),
            block(at, "novel"),
            block(at, "tool_use", id="toolu_1"),
            call(at)[0],
            delta(at, "text_delta", text=piece),
            delta(at, "text_delta", text=piece),
            delta(at, "signature_delta", signature=piece),
            delta(at, "input_json_delta", partial_json=piece),
            delta(at, "citations_delta", citation={"n": 1}),
            delta(at, "novel_delta", **{field: value}),
            delta(at, "novel_delta", **{field: value}),
            stop(at, incomplete=draw.random() < 0.5),
            end(draw.choice(["max_tokens", "end_turn"]))[0] | {"x": value},
        ]
    )


def test_the_effects_add_up_to_the_snapshot_after_any_events():
    draw = random.Random(5)
    for _ in range(150):
        content = draw.choice([[], None, [{"type": "text", "text": "a"}, CALL]])
        events, accumulator, body, calls = [], MessageAccumulator(), None, []
        for event in start(content=content), *(any_event(draw) for _ in range(30)), end()[1]:
            try:
                told = accumulator.step(event)
            except StreamError:  # Go on as if it had not come.
                (accumulator := MessageAccumulator()).feed_all(events)
                continue
            events.append(event)
            for effect in told:
                body = applied(body, effect, calls)
            assert exact(body) == exact(accumulator.snapshot()), events


@pytest.mark.parametrize("replayed", [False, True])
@pytest.mark.parametrize(
    ("kind", "field", "piece", "grown"),
    [
        ("text_delta", "text", "a", "text"),
        ("input_json_delta", "partial_json", "{", "partial_json"),
        ("signature_delta", "signature", "c2", "signature"),
        ("citations_delta", "citation", {"n": 1}, "citations"),
        ("novel_delta", "x", "a", "x"),
    ],
)
def test_a_piece_says_whether_it_is_replayed(kind, field, piece, grown, replayed):
    event = delta(0, kind, **{field: piece}) | {"replayed": replayed}
    assert effects(block(0, "novel"), event)[-1] == Added(0, grown, piece, replayed)


def test_a_block_that_loses_its_index_is_closed_without_a_stop():
    closed, opened = effects(*text(0, "a")[:-1], text(0)[0])
    assert (closed.position, closed.has_stop is False, opened.position) == (0, True, 1)


def test_only_the_last_block_may_be_cut():
    assert not effects(call(0)[0], text(1)[0], stop(0))[-1].may_be_cut


def test_a_count_that_is_sent_again_changes_nothing():
    again = {"type": "message_delta", "usage": {"input_tokens": 3, "output_tokens": 1.0}}
    assert effects(again) == [Set(("usage", "output_tokens"), 1.0)]
