"""Corners of the fold that mutation testing (`make mutate`) found no other test for."""

import pickle

import pytest

from accumulator import (
    FailedStream,
    IncompleteStream,
    InvalidStream,
    MessageAccumulator,
    StreamError,
    accumulate,
)
from accumulator.fold.tool_input import whole_members
from accumulator.fold.values import encode_json, parse_json
from tests.support import block, call, delta, end, error, start, stop, text

TEXT = block(0, "text", text="")
CALL = call(0)[0]
WHOLE = [start(), *end()]
CITATION = {"cited_text": "Oslo"}
TOO_DEEP = "the JSON is nested more deeply than the limit, max_depth"


def fed(*events, **options):
    accumulator = MessageAccumulator(**options)
    accumulator.feed_all(events)
    return accumulator


def nested(levels):
    value = []
    for _ in range(levels - 1):
        value = [value]
    return value


def test_deltas_after_the_first_take_the_quick_route(monkeypatch):
    """The slow route gives the same body, so only this would notice the quick one breaking."""
    accumulator = fed(start(), *text(0, "a")[:-1])
    monkeypatch.setattr(accumulator, "_fold", lambda event: pytest.fail("the slow route"))
    accumulator.feed(delta(0, "text_delta", text="b"))
    assert accumulator.snapshot()["content"] == [{"type": "text", "text": "ab"}]


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([], "the stream ended before message_start"),
        ([start()], "the stream ended before a stop reason (event 1)"),
        ([[1]], "an event must be an object, not [1] (event 1)"),
        ([TEXT], "content_block_start came before any message_start (event 1)"),
        ([start(), start(id="msg_2")], "a message started inside another (event 2)"),
        ([*WHOLE, start()], "another message follows the first (event 4)"),
        ([*WHOLE, TEXT], "content_block_start came after message_stop (event 4)"),
        ([start(), delta(3, "x")], "a delta came for block 3, which is not open (event 2)"),
        ([start(), CALL, text(0, "a")[1]], "text_delta came for a tool_use block (event 3)"),
        ([start(), stop("0")], "'index' must be an integer, but is \"0\" (event 2)"),
        ([{"type": "message_start"}], "'message' must be an object, but is missing (event 1)"),
        ([start(content="Hi")], "'content' must be an array, but is \"Hi\" (event 1)"),
        ([start(id=1)], "'id' must be a string, but is 1 (event 1)"),
        ([start(content=[1])], "a block must be an object, not 1 (event 1)"),
        ([start(id=b"1")], "b'1' is not a JSON value (event 1)"),
        ([start(usage={1: 2})], "the key 1 is not a string (event 1)"),
        ([start(nest=nested(200))], f"{TOO_DEEP} (event 1)"),
    ],
)
def test_a_fault_says_what_is_wrong_and_where(events, expected):
    with pytest.raises(StreamError) as caught:
        fed(*events).finish()
    assert str(caught.value) == expected


@pytest.mark.parametrize(
    ("events", "code", "detail"),
    [
        ([start(), end()[0]], "missing_message_stop", "the stream ended without message_stop"),
        ([{}, *WHOLE], "missing_type", "the event has no type"),
        ([*WHOLE, {}], "missing_type", "the event has no type"),
        ([*WHOLE, "junk"], "missing_type", "the event has no type"),
        ([start(), *WHOLE], "repeated_message_start", "message_start came twice"),
        ([start(id=None, role=None), *end()], "missing_field", "message_start has no id or role"),
        ([*WHOLE, stop(0)], "repeated_stop", "content_block_stop came after message_stop"),
    ]
    + [
        ([start(), *blocks, *end()], code, detail)
        for blocks, code, detail in [
            ([block(0, "text"), stop(0)], "missing_field", "the text block has no text"),
            ([TEXT, *text(0)], "repeated_block_start", "block 0 started twice"),
            ([*call(0, "{}")[:-1], *text(0)], "index_reused", "index 0 was already used"),
            (text(2), "index_gap", "block 2 started where 0 was due"),
            ([stop(1)], "stop_without_start", "block 1 stopped but never started"),
            ([*text(0), stop(0)], "repeated_stop", "block 0 stopped twice"),
            ([TEXT], "missing_block_stop", "block 0 never stopped"),
            (
                [TEXT, delta(0, "new"), delta(0, "new"), stop(0)],
                "unknown_delta",
                "'new' is not a known kind of delta",
            ),
        ]
    ],
)
def test_a_deviation_is_told_once_and_in_the_same_words_when_strict(events, code, detail):
    accumulator = fed(*events)
    accumulator.finish()
    assert [(found.code, found.detail) for found in accumulator.deviations] == [(code, detail)]
    with pytest.raises(InvalidStream) as caught:
        fed(*events, strict=True).finish()
    assert (caught.value.code, caught.value.detail) == (code, detail)


def test_more_detail_follows_the_first_and_leaves_the_code():
    incomplete, invalid = IncompleteStream("cut"), InvalidStream("not_json", "cut")
    incomplete.add_detail("why")
    invalid.add_detail("why")
    assert (incomplete.args, invalid.args) == (("cut; why",), ("not_json", "cut; why"))


def test_an_error_in_text_gives_its_line_and_survives_pickling():
    with pytest.raises(InvalidStream) as caught:
        accumulate('\ndata: {"type": "ping", "n": 1e999}\n\n')
    copy = pickle.loads(pickle.dumps(caught.value))
    detail = "the data is not JSON: 1e999 is not a number that JSON can hold"
    assert (str(copy), copy.args) == (f"{detail} (event 1, line 2)", ("not_json", detail))


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (error(), error()["error"]),
        ({"error": {"code": 502}}, {"code": 502}),
        ({"type": "error", "message": "Busy"}, {"type": "error", "message": "Busy"}),
    ],
)
def test_an_error_event_fails_the_stream_however_it_is_laid_out(event, expected):
    with pytest.raises(FailedStream) as caught:
        fed(start(), event)
    assert (caught.value.error, caught.value.args) == (expected, (expected,))


def test_an_unknown_event_is_skipped_even_if_it_has_an_error_key():
    assert accumulate([start(), {"type": "note", "error": "mild"}, *end()]) == accumulate(WHOLE)


def test_a_limit_beyond_the_depth_of_the_stack_still_gives_a_stream_error():
    with pytest.raises(InvalidStream, match=TOO_DEEP):
        fed(start(nest=nested(500_000)), max_depth=10**6)


def test_content_is_neither_invented_nor_taken_from_message_delta():
    ending = {"type": "message_delta", "delta": {"stop_reason": "end_turn", "content": ["x"]}}
    bare = {"type": "message_start", "message": {}}
    assert accumulate([bare, ending, end()[1]]) == {"stop_reason": "end_turn"}


def test_a_block_after_the_stop_reason_takes_it_back():
    assert fed(start(), end()[0], TEXT).snapshot() == fed(start(), TEXT).snapshot() | {
        "usage": {"input_tokens": 3, "output_tokens": 7}
    }


def test_message_stop_without_a_stop_reason_leaves_a_call_open():
    accumulator = fed(start(), *call(0, "{}")[:-1], end()[1])
    assert accumulator.snapshot()["content"][0]["input"] == {"INVALID_JSON": "{}"}


def test_a_call_with_no_delta_yet_does_not_look_whole():
    assert fed(start(), CALL).snapshot()["content"][0]["input"] == {"INVALID_JSON": ""}


def test_the_token_limit_excuses_the_missing_stop_of_the_last_call_only():
    accumulator = fed(start(), TEXT, call(1)[0], *end("max_tokens"))
    assert [found.detail for found in accumulator.deviations] == ["block 0 never stopped"]
    assert accumulator.invalid_inputs == {1: ""}


def test_input_that_came_whole_in_the_start_is_not_cut_by_the_token_limit():
    whole = block(0, "tool_use", id="toolu_1", name="find", input={"q": 1})
    accumulator = fed(start(), whole, stop(0), *end("max_tokens"))
    assert accumulator.finish()["content"] == [whole["content_block"]]
    assert accumulator.invalid_inputs == {}


@pytest.mark.parametrize(("raw", "expected"), [('{"a":6', {}), ('{"a":"6"', {"a": "6"})])
def test_only_a_last_number_may_have_been_cut(raw, expected):
    assert whole_members(raw, 200) == expected


def test_an_unknown_block_that_took_input_stays_a_call():
    pieces = delta(0, "input_json_delta", partial_json="{}"), delta(0, "text_delta", text="a")
    body = accumulate([start(), block(0, "new"), *pieces, stop(0), *end()])
    assert body["content"] == [{"type": "new", "input": {}, "text": "a"}]


def test_an_assigned_field_forgets_what_was_appended_to_it():
    a, b = delta(0, "text_delta", text="a"), delta(0, "text_delta", text="b")
    events = [start(), block(0, "new"), a, delta(0, "reset", text=None), b, stop(0), *end()]
    assert accumulate(events)["content"] == [{"type": "new", "text": "b"}]


@pytest.mark.parametrize("half", ["\ud800", "\udbff"])
def test_a_snapshot_holds_back_any_first_half_of_a_pair_and_no_more(half):
    accumulator = fed(start(), *text(0, "abc" + half)[:-1])
    assert accumulator.snapshot()["content"][0]["text"] == "abc"


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        (
            [TEXT, delta(0, "citations_delta", citation=CITATION)],
            {"type": "incomplete_text", "text": "", "citations": [CITATION]},
        ),
        ([block(0, "thinking", thinking="")], {"type": "incomplete_thinking", "thinking": ""}),
        (
            [block(0, "tool_use", id="toolu_1")],
            {"type": "incomplete_tool_use", "tool_use_id": "toolu_1", "partial_json": ""},
        ),
    ],
)
def test_a_withdrawn_block_keeps_what_it_had(events, expected):
    body = accumulate([start(), *events, stop(0, incomplete=True), *end()])
    assert body["incomplete_content"] == [expected]


def test_overlapping_blocks_that_are_both_withdrawn_are_both_kept():
    stops = stop(0, incomplete=True), stop(1, incomplete=True)
    events = [start(), block(0, "text", text="a"), block(1, "text", text="b"), *stops, *end()]
    assert [item["text"] for item in accumulate(events)["incomplete_content"]] == ["a", "b"]


@pytest.mark.parametrize(
    ("value", "written"),
    [({"a": ["é", 1]}, '{"a":["é",1]}'.encode()), ({"a": ["\ud83d", 1]}, rb'{"a":["\ud83d",1]}')],
)
def test_json_is_written_compactly_and_read_back(value, written):
    assert encode_json(value) == written
    assert parse_json(written) == value


def test_half_a_pair_is_read_even_where_it_was_not_escaped():
    assert parse_json(b'"\xed\xa0\xbd"') == "\ud83d"


# mutmut leaves the tables of grammar.py alone, so these walk through them by name.


@pytest.mark.parametrize("kind", ["tool_use", "server_tool_use", "mcp_tool_use"])
def test_each_kind_of_call_is_known_to_be_one_from_its_start(kind):
    accumulator = fed(start(), call(0, kind=kind)[0])
    assert accumulator.snapshot()["content"][0]["input"] == {"INVALID_JSON": ""}


@pytest.mark.parametrize(
    ("kind", "stray"),
    [
        ("text", "signature_delta"),
        ("text", "compaction_delta"),
        ("thinking", "citations_delta"),
        ("redacted_thinking", "thinking_delta"),
        ("fallback", "text_delta"),
        ("compaction", "text_delta"),
        ("container_upload", "text_delta"),
        ("mcp_tool_listing", "input_json_delta"),
    ],
)
def test_a_known_block_refuses_the_deltas_of_another(kind, stray):
    with pytest.raises(InvalidStream, match=f"{stray} came for a {kind} block"):
        fed(start(), block(0, kind), delta(0, stray))


@pytest.mark.parametrize(
    ("kind", "field"), [("fallback", "to"), ("mcp_tool_result", "tool_use_id")]
)
def test_a_known_block_must_start_with_its_fields(kind, field):
    assert fed(start(), block(0, kind)).deviations[0].detail == f"the {kind} block has no {field}"


def test_a_signature_delta_is_no_deviation():
    opening = block(0, "thinking", thinking="", signature="")
    assert fed(start(), opening, delta(0, "signature_delta", signature="c2ln")).deviations == []
