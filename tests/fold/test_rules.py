"""The seven rules."""

import pytest

from accumulator import MessageAccumulator, accumulate
from tests.support import block, call, delta, end, exact, message, start, stop, text


def content(*events, reason="end_turn"):
    return accumulate([start(), *events, *end(reason)])["content"]


def input_of(*pieces, reason="tool_use"):
    accumulator = MessageAccumulator()
    accumulator.feed_all([start(), *call(0, *pieces), *end(reason)])
    return accumulator.finish()["content"][0]["input"], accumulator.invalid_inputs


def test_nothing_is_added_or_dropped():
    new = {"novel": {"null": None, "big": 10**30, "float": 1.0}}
    body = accumulate([start(**new), block(0, "hologram", **new), stop(0), *end()])
    assert exact(body) == exact(message({"type": "hologram", **new}, **new))


def test_the_keys_keep_the_order_of_the_start():
    assert list(accumulate([start(), *text(0, "a"), *end()])) == list(start()["message"])


def test_a_message_may_be_whole_in_its_start():
    body = message(call(0)[0]["content_block"], stop_reason="tool_use")
    assert accumulate([{"type": "message_start", "message": body}, end()[1]]) == body


def test_blocks_follow_those_that_the_start_held():
    held = {"type": "text", "text": "a"}
    body = accumulate([start(content=[held]), *text(1, "b"), *end()], strict=True)
    assert body["content"] == [held, {"type": "text", "text": "b"}]


def test_strings_append_to_what_the_start_held():
    assert content(
        block(0, "thinking", thinking="a", signature=""),
        *(delta(0, "thinking_delta", thinking=piece) for piece in (" b", "\r\n", " b")),
        *(delta(0, "signature_delta", signature=piece) for piece in "yz"),
        stop(0),
    ) == [{"type": "thinking", "thinking": "a b\r\n b", "signature": "yz"}]


def test_blocks_may_overlap():
    first, second = text(0, "a", "b", "c"), call(1, "{", '"q":1', "}")
    blocks = content(*(event for pair in zip(first, second, strict=True) for event in pair))
    assert (blocks[0]["text"], blocks[1]["input"]) == ("abc", {"q": 1})


@pytest.mark.parametrize("held", [{}, {"citations": None}, {"citations": []}])
def test_citations_are_pushed(held):
    cited = [delta(0, "citations_delta", citation={"n": n}) for n in (1, 1, 2)]
    [folded] = content(block(0, "text", text="", **held), *cited, stop(0))
    assert folded["citations"] == [{"n": 1}, {"n": 1}, {"n": 2}]


def test_a_compaction_delta_assigns_the_fields_that_it_has():
    assert content(
        block(0, "compaction", content="old"), delta(0, "compaction_delta", content="new"), stop(0)
    ) == [{"type": "compaction", "content": "new"}]


def test_an_unknown_delta_appends_strings_and_assigns_the_rest():
    assert content(
        block(0, "audio", data="a"),
        delta(0, "audio_delta", data="b", seconds=1),
        delta(0, "audio_delta", data="c", seconds=2),
        stop(0),
    ) == [{"type": "audio", "data": "abc", "seconds": 2}]


def test_the_markings_of_a_delta_are_not_stored():
    marked = delta(0, "thinking_delta", thinking="a", estimated_tokens=3) | {"replayed": True}
    assert content(block(0, "thinking", thinking="", signature=""), marked, marked, stop(0)) == [
        {"type": "thinking", "thinking": "aa", "signature": ""}
    ]


def test_a_split_surrogate_pair_is_rejoined_and_a_lone_half_is_kept():
    assert content(*text(0, "a\ud83d", "\ude00", "\ud83d"))[0]["text"] == "a😀\ud83d"
    assert input_of('{"a":"\ud83d', "\ude00\\ud83d", '\\ude00"}') == ({"a": "😀😀"}, {})


def test_input_is_parsed_exactly():
    value, invalid = input_of('{"n": 1234567890123456789012', '34567890, "x": 1.0}')
    assert (exact(value), invalid) == (exact({"n": 123456789012345678901234567890, "x": 1.0}), {})


@pytest.mark.parametrize("kind", ["tool_use", "server_tool_use", "mcp_tool_use", "novel_tool_use"])
def test_every_kind_of_call_gets_its_input(kind):
    assert content(*call(0, '{"q"', ":1}", kind=kind))[0]["input"] == {"q": 1}


def test_an_empty_buffer_keeps_the_input_of_the_start():
    opening = block(0, "tool_use", id="t", name="f", input={"q": 1})
    empty = delta(0, "input_json_delta", partial_json="")
    assert content(opening, empty, stop(0))[0]["input"] == {"q": 1}
    assert input_of("") == ({}, {})


@pytest.mark.parametrize(
    "raw",
    ['{"a":1', '{"a":1,}', "[1]", "null", " ", '{"a":NaN}', '{"a":1e999}', "{}{}", '{"\n":1}'],
)
def test_input_that_is_no_object_is_never_repaired(raw):
    assert input_of(raw) == ({"INVALID_JSON": raw}, {0: raw})


@pytest.mark.parametrize("reason", ["max_tokens", "model_context_window_exceeded"])
@pytest.mark.parametrize(
    ("raw", "members"),
    [
        ("", {}),
        ("{", {}),
        ('{"a"', {}),
        ('{"a":1,"mode":64', {"a": 1}),
        ('{"a":1,"mode":64.', {"a": 1}),
        ('{"a":1,"mode":64 ', {"a": 1, "mode": 64}),
        (' { "a" : "x" , "b" : true', {"a": "x", "b": True}),
        ('{"a":[1],"b":{"c":1,', {"a": [1]}),
        ('{"a":"x","b":"y', {"a": "x"}),
        ('["a"', {}),
    ],
)
def test_a_cut_call_keeps_its_whole_members(raw, members, reason):
    assert input_of(raw, reason=reason) == (members, {0: raw})


def test_the_token_limit_cuts_only_the_last_block_and_only_if_it_is_unfinished():
    assert input_of('{"a":1}', reason="max_tokens") == ({"a": 1}, {})
    blocks = content(*call(0, '{"a":1,'), *text(1, "so"), reason="max_tokens")
    assert blocks[0]["input"] == {"INVALID_JSON": '{"a":1,'}


def test_message_deltas_are_merged_and_a_null_erases_nothing():
    first = {
        "type": "message_delta",
        "delta": {"stop_reason": "end_turn", "container": {"id": "c"}, "novel": None},
        "usage": {"input_tokens": 2, "output_tokens": 5, "cache": None},
        "context_management": {"applied_edits": []},
    }
    second = {
        "type": "message_delta",
        "delta": {"stop_reason": None, "container": None},
        "usage": {"input_tokens": None, "output_tokens": 0},
    }
    assert accumulate([start(), first, second, end()[1]]) == message(
        container={"id": "c"},
        novel=None,
        context_management={"applied_edits": []},
        usage={"input_tokens": 2, "output_tokens": 0, "cache": None},
    )


def test_a_fallback_sets_the_model():
    body = accumulate([start(), block(0, "fallback", to={"model": "model-b"}), stop(0), *end()])
    assert body["model"] == "model-b"


@pytest.mark.parametrize(
    ("events", "withdrawn"),
    [
        (text(0, "Os")[:-1], [{"type": "incomplete_text", "text": "Os", "citations": None}]),
        (
            [block(0, "thinking", thinking="Hm", signature="")],
            [{"type": "incomplete_thinking", "thinking": "Hm"}],
        ),
        (
            call(0, '{"q":"Os')[:-1],
            [
                {
                    "type": "incomplete_tool_use",
                    "tool_use_id": "toolu_1",
                    "name": "find",
                    "partial_json": '{"q":"Os',
                }
            ],
        ),
        ([block(0, "redacted_thinking", data="x")], []),
    ],
)
def test_an_incomplete_stop_withdraws_its_block(events, withdrawn):
    body = accumulate([start(), *events, stop(0, incomplete=True), *end()], strict=True)
    assert body == message(incomplete_content=withdrawn)


def test_the_next_block_takes_over_the_index_of_a_withdrawn_one():
    events = [start(), *text(0, "Os")[:-1], stop(0, incomplete=True), *text(0, "Bergen"), *end()]
    expected = message({"type": "text", "text": "Bergen"}, incomplete_content=[])
    assert accumulate(events, strict=True) == expected


def test_pings_and_unknown_events_are_skipped():
    noise = [{"type": "ping"}, {"type": "vertex_event", "index": 0}]
    assert accumulate([*noise, start(), *noise, *end(), *noise], strict=True) == message()


def test_a_fallback_in_a_whole_body_leaves_its_model_alone():
    body = message({"type": "fallback", "to": {"model": "an-alias"}})
    assert accumulate(body) == body


def test_an_empty_stop_reason_erases_nothing():
    assert accumulate([start(), end()[0], *end("")]) == message()


def test_an_unknown_key_of_the_start_does_not_feed_the_input():
    opening = block(0, "tool_use", id="t", name="f", input={}, partial_json="x")
    [folded] = content(opening, *call(0, '{"q":1}')[1:])
    assert folded == opening["content_block"] | {"input": {"q": 1}}


def test_an_index_on_message_delta_is_not_stored():
    assert accumulate([start(), end()[0] | {"index": 0}, end()[1]]) == message()
