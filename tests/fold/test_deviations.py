"""Streams that break the grammar but not the meaning."""

import pytest

from accumulator import InvalidStream, MessageAccumulator, accumulate
from tests.support import block, call, delta, end, message, start, stop, text

A, B = text(0, "a"), text(1, "b")

# The code, the number of the event, and events that all spell the texts "a" and "b".
DEVIATIONS = [
    ("index_gap", 5, [*A, *text(2, "b"), *end()]),
    ("index_gap", 5, [*A, *text(10**12, "b"), *end()]),
    ("index_gap", 2, [*text(1, "a"), *text(2, "b"), *end()]),
    ("index_reused", 5, [*A, *text(0, "b"), *end()]),
    ("index_reused", 4, [*A[:-1], *text(0, "b"), *end()]),
    ("repeated_message_start", 2, [start(), *A, *B, *end()]),
    ("repeated_block_start", 3, [A[0], *A, *B, *end()]),
    ("repeated_stop", 5, [*A, stop(0), *B, *end()]),
    ("repeated_stop", 10, [*A, *B, *end(), end()[1]]),
    ("stop_without_start", 8, [*A, *B, stop(2), *end()]),
    ("missing_block_stop", 8, [*A[:-1], *B, *end()]),
    ("missing_message_stop", 8, [*A, *B, end()[0]]),
    ("missing_field", 2, [block(0, "text"), *A[1:], *B, *end()]),
    ("unknown_delta", 3, [A[0], delta(0, "word_delta", text="a"), A[2], *B, *end()]),
    ("missing_index", 2, [{k: v for k, v in e.items() if k != "index"} for e in [*A, *B, *end()]]),
    ("missing_index", 6, [*A, B[0], B[1] | {"index": None}, B[2], *end()]),
    ("missing_type", 5, [*A, {}, *B, *end()]),
]


@pytest.mark.parametrize(("code", "number", "events"), DEVIATIONS)
def test_a_deviation_is_folded_and_recorded(code, number, events):
    accumulator = MessageAccumulator()
    accumulator.feed_all([start(), *events])
    assert accumulator.finish() == message(*({"type": "text", "text": word} for word in "ab"))
    assert [(one.code, one.event_number) for one in accumulator.deviations] == [(code, number)]


@pytest.mark.parametrize(("code", "number", "events"), DEVIATIONS)
def test_strict_refuses_it(code, number, events):
    with pytest.raises(InvalidStream) as caught:
        accumulate([start(), *events], strict=True)
    assert (caught.value.code, caught.value.event_number) == (code, number)


def test_the_api_itself_omits_the_stop_of_a_cut_call():
    body = accumulate([start(), *call(0, '{"a":1,"b')[:-1], *end("max_tokens")], strict=True)
    assert body["content"][0]["input"] == {"a": 1}


def test_a_call_without_its_stop_is_parsed_all_the_same():
    body = accumulate([start(), *call(0, '{"a":1}')[:-1], *end("tool_use")])
    assert body["content"][0]["input"] == {"a": 1}


@pytest.mark.parametrize("open_blocks", [[], [A[0], B[0]]])
@pytest.mark.parametrize("event", [A[1], A[2]])
def test_a_missing_index_is_a_fault_unless_one_block_is_open(open_blocks, event):
    with pytest.raises(InvalidStream, match="'index' must be an integer"):
        accumulate([start(), *open_blocks, event | {"index": None}, *end()])


@pytest.mark.parametrize(
    ("in_start", "pieces", "repeats"),
    [
        ("", ["c2ln"], 0),
        ("", ["c2", "", "ln"], 0),
        ("", ["c", "2", "l", "n"], 0),
        ("c2ln", [], 0),
        ("c2ln", [""], 0),
        ("c2ln", ["c2ln"], 1),
        ("c2ln", ["c2", "ln"], 1),
        ("placeholder", ["c2ln"], 1),
        ("", ["c2ln", "c2ln"], 1),
        ("", ["c2", "ln", "c2ln"], 1),
        ("", ["c2", "c2ln"], 1),
        ("c2ln", ["c2ln", "c2ln"], 2),
    ],
)
def test_a_signature_is_never_doubled(in_start, pieces, repeats):
    accumulator = MessageAccumulator()
    accumulator.feed_all([start(), block(0, "thinking", thinking="", signature=in_start)])
    accumulator.feed_all(delta(0, "signature_delta", signature=piece) for piece in pieces)
    accumulator.feed_all([stop(0), *end()])
    assert accumulator.finish()["content"][0]["signature"] == "c2ln"
    assert [one.code for one in accumulator.deviations] == ["repeated_signature"] * repeats


def test_a_piece_that_repeats_only_some_of_the_signature_is_appended():
    pieces = [delta(0, "signature_delta", signature=piece) for piece in ("c", "2", "c3")]
    body = accumulate(
        [start(), block(0, "thinking", thinking="", signature=""), *pieces, stop(0), *end()],
        strict=True,
    )
    assert body["content"][0]["signature"] == "c2c3"
