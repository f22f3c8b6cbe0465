import json

import pytest

from accumulator.equivalence import compare
from accumulator.wire.to_events import to_events
from tests.equivalence.support import HELLO, called, said, thought
from tests.support import RECORDINGS, message, needs_shared, recording_rows, sse, start, text


def pointers(result):
    return [difference.pointer for difference in result.differences]


def searched(call_id, answered_id, sealed="x"):
    page = {"type": "web_search_result", "url": "u", "encrypted_content": sealed}
    result = {"type": "web_search_tool_result", "tool_use_id": answered_id, "content": [page]}
    return called({}, call_id, "server_tool_use"), result


def usage(**counts):
    return {"input_tokens": 3, "output_tokens": 7} | counts


def cached(plain, read):
    return HELLO | {"usage": usage(input_tokens=plain, cache_read_input_tokens=read)}


@needs_shared
def test_all_real_pairs_are_equal():
    verdicts = [
        compare(RECORDINGS / row["stream"], json.loads((RECORDINGS / row["body"]).read_bytes()))
        for row in recording_rows("pairs")
    ]
    assert [result.verdict for result in verdicts] == ["equal"] * 116


def test_what_is_drawn_anew_is_masked_and_listed():
    body = message(thought("a"), *searched("a", "a", "a"), id="a", container={"id": "a"})
    stream = message(thought("b"), *searched("b", "b", "b"), id="b", container={"id": "b"})
    result = compare(stream, body)
    assert result.verdict == "equal"
    assert result.masked == [
        "/container/id",
        "/content/0/signature",
        "/content/1/id",
        "/content/2/content/0/encrypted_content",
        "/content/2/tool_use_id",
        "/id",
    ]


@pytest.mark.parametrize(
    ("in_body", "in_stream", "pointer"),
    [
        ([called({"id": "a"})], [called({"id": "b"})], "/content/0/input/id"),
        (
            [called({"x": thought("a")})],
            [called({"x": thought("b")})],
            "/content/0/input/x/signature",
        ),
        ([{"type": "new", "data": "a"}], [{"type": "new", "data": "b"}], "/content/0/data"),
        ([thought("a")], [thought("")], "/content/0/signature"),
        ([thought("a")], [thought(None)], "/content/0/signature"),
        ([called({}, "a")], [called({}, "")], "/content/0/id"),
        ([called({}, "a"), called({}, "b")], [called({}, "c"), called({}, "c")], "/content/1/id"),
        (searched("a", "a"), searched("b", "c"), "/content/1/tool_use_id"),
    ],
)
def test_a_mask_hides_nothing_else(in_body, in_stream, pointer):
    assert pointers(compare(message(*in_stream), message(*in_body))) == [pointer]


def test_a_stream_that_gives_no_body_differs():
    result = compare(sse([start(), *text(0, "Hello")]), HELLO)
    assert (result.verdict, result.fault.code) == ("differs", "incomplete")


@pytest.mark.parametrize("content", [None, "Hello", [None], [[1]], [{"type": []}], {"a": 1}])
def test_a_malformed_body_differs(content):
    body = message() | {"content": content}
    assert compare(HELLO, body).verdict == "differs"
    assert compare(HELLO, body, earlier=HELLO).verdict == "inconclusive"


@pytest.mark.parametrize(
    "stream",
    [
        message(said("C"), usage=usage(output_tokens=99)),
        message(said("B")),
        message(said("C"), said("D", citations=[{"type": "char_location"}])),
        message(called({"other": None}), stop_reason="tool_use"),
        message(said("C"), stop_reason="stop_sequence", stop_sequence="5"),
        message(*searched("a", "a"), usage=usage(input_tokens=900, server_tool_use={})),
        message(),
    ],
)
def test_another_sample_is_inconclusive(stream):
    first, second = (message(said(words), called({"q": words})) for words in "AB")
    result = compare(stream, second, earlier=first)
    assert (result.verdict, result.differences) == ("inconclusive", [])


@pytest.mark.parametrize(
    ("stream", "pointer"),
    [
        (message(said("C"), stop_details=None), "/stop_details"),
        (message(said("C"), stop_sequence=""), "/stop_sequence"),
        (message(said("C"), model="model-b"), "/model"),
        (message(said("C"), usage=usage(output_tokens=7.0)), "/usage/output_tokens"),
        (message(said("C"), usage=usage(input_tokens=0)), "/usage/input_tokens"),
        (message(said("C"), usage=usage(output_tokens=0)), "/usage/output_tokens"),
        (message(said("C"), usage={"output_tokens": 7}), "/usage/input_tokens"),
        (message(said("C", citations=None)), "/content/0/citations"),
        (message(said("C"), said("D", index=1)), "/content/1/index"),
        (message(thought("")), "/content/0/signature"),
        (message(called({"n": 1.0})), "/content/0/input/n"),
    ],
)
def test_shape_is_compared_though_the_server_is_random(stream, pointer):
    first, second = (message(thought(s), said(s), called({"n": 1})) for s in "AB")
    result = compare(stream, second, earlier=first)
    assert (result.verdict, pointers(result)) == ("differs", [pointer])


def test_another_sample_does_not_excuse_another_tier():
    first, second, third = (
        message(said(words), usage=usage(service_tier=tier))
        for words, tier in [("A", "standard"), ("B", "standard"), ("C", "batch")]
    )
    assert pointers(compare(third, second, earlier=first)) == ["/usage/service_tier"]


def test_a_stream_that_only_a_lenient_client_reads_is_equal_with_a_note():
    nameless = "".join(f"data: {json.dumps(event)}\n\n" for event in to_events(HELLO)[:-1])
    result = compare(nameless, HELLO)
    [note] = result.notes
    assert result.verdict == "equal" and "missing_event_name, missing_message_stop" in note


def test_a_body_that_is_no_dict_is_refused():
    with pytest.raises(TypeError, match="must be a dict"):
        compare(HELLO, json.dumps(HELLO))


def test_a_varying_counter_does_not_excuse_a_lost_space():
    first, second = (message(said("a b"), seconds=seconds) for seconds in (1, 2))
    assert compare(message(said("a b"), seconds=3), second, earlier=first).verdict == "inconclusive"
    lost = compare(message(said("ab"), seconds=3), second, earlier=first)
    assert pointers(lost) == ["/content/0/text"]


def test_a_cache_that_the_first_call_warmed_is_explained():
    result = compare(cached(1, 19), cached(1, 19), earlier=cached(20, 0))
    assert result.verdict == "equal" and "warmed a prompt cache" in result.notes[0]


FALLBACK = {"type": "fallback", "to": {"model": "model-a"}}


@pytest.mark.parametrize(
    ("stream", "body", "words"),
    [
        (cached(1, 19), cached(20, 0), "Cache counts"),
        (message(said("I"), FALLBACK, said("B")), message(FALLBACK, said("B")), "fallback"),
        (
            message(called({"a": 1}), stop_reason="max_tokens"),
            message(called({}), stop_reason="max_tokens"),
            "cut this tool call",
        ),
    ],
)
def test_a_known_gap_is_explained_but_not_hidden(stream, body, words):
    result = compare(stream, body)
    [note] = result.notes
    assert result.verdict == "differs" and words in note
