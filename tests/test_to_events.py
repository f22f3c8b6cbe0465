"""`to_events` against the protocol, and against what Anthropic really sent."""

import copy
import json
from itertools import groupby

import pytest

from accumulator import MessageAccumulator, accumulate
from accumulator.wire import Decoder, to_sse
from accumulator.wire.to_events import to_events
from tests.support import (
    RECORDINGS,
    WEATHER,
    block,
    call,
    delta,
    end,
    exact,
    message,
    needs_shared,
    recorded,
    recording_rows,
    start,
    stop,
    text,
    whole_recorded_streams,
)

CITATION = {"type": "char_location", "cited_text": "Oslo"}


def tool_use(input, **fields):
    return {"type": "tool_use", "id": "toolu_1", "name": "find", "input": input} | fields


def block_events(body, **options):
    """The events between message_start and message_delta, once the round trip is checked."""
    events = to_events(body, **options)
    assert exact(accumulate(events)) == exact(body)
    return [event for event in events if "index" in event]


def decoded(path):
    decoder = Decoder()
    return [*decoder.feed(path.read_bytes()), *decoder.close()]


def outline(events):
    """The kinds of events and their keys, in order. A run of like deltas counts once."""

    def keys(event):
        return {
            key: sorted(value) if isinstance(value, dict) else None for key, value in event.items()
        }

    def describe(event):
        inner = event.get("content_block") or event.get("delta") or event.get("message") or {}
        empty = [key for key in sorted(inner) if not inner[key] and "delta" not in event]
        return event["type"], event.get("index"), inner.get("type"), keys(event), keys(inner), empty

    return [kind for kind, _ in groupby(describe(e) for e in events if e["type"] != "ping")]


def test_a_whole_stream():
    body = message({"type": "text", "text": "Hello, Oslo"}, tool_use({"q": "é", "n": 1}))
    opening, *rest = text(0, "Hello, O", "slo")
    expected = [start(), opening, {"type": "ping"}, *rest]
    expected += [*call(1, "", '{"q": "é', '", "n": ', "1}"), *end()]
    expected[-2]["usage"]["input_tokens"] = 3
    assert to_events(body, fragment_size=8) == expected


@pytest.mark.parametrize(
    ("whole", "expected"),
    [
        ({"type": "text", "text": ""}, text(0)),
        (tool_use({}), call(0, "")),
        (
            {"type": "text", "text": "Hi", "citations": [CITATION, CITATION]},
            [
                block(0, "text", text="", citations=[]),
                *[delta(0, "citations_delta", citation=CITATION)] * 2,
                *text(0, "Hi")[1:],
            ],
        ),
        (
            {"type": "text", "text": "Hi", "citations": None},
            [block(0, "text", text="", citations=None), *text(0, "Hi")[1:]],
        ),
        (
            {"type": "thinking", "thinking": "Hmm", "signature": "c2lnbmVk"},
            [
                block(0, "thinking", thinking="", signature=""),
                delta(0, "thinking_delta", thinking="Hm"),
                delta(0, "thinking_delta", thinking="m"),
                delta(0, "signature_delta", signature="c2lnbmVk"),
                stop(0),
            ],
        ),
        (
            {"type": "compaction", "content": "Oslo it is", "encrypted_content": "b3Nsbw=="},
            [
                block(0, "compaction", content=None, encrypted_content=None),
                delta(0, "compaction_delta", content="Oslo it is", encrypted_content="b3Nsbw=="),
                stop(0),
            ],
        ),
        ({"type": "future", "text": "whole"}, [block(0, "future", text="whole"), stop(0)]),
    ],
    ids=["empty text", "no input", "cited", "null citations", "thinking", "compaction", "unknown"],
)
def test_a_block(whole, expected):
    assert block_events(message(whole), fragment_size=2) == expected


def test_what_is_known_last_is_sent_last():
    late = {"output_tokens_details": {"thinking_tokens": 4}, "server_tool_use": {"n": 1}}
    usage = {"input_tokens": 3, "output_tokens": 7, "service_tier": "standard"} | late
    ending = {"stop_reason": "stop_sequence", "stop_sequence": "END", "container": {"id": "c"}}
    first, *_, last, _ = to_events(message(usage=usage, context_management={"n": 1}, **ending))
    assert first == start(usage={"input_tokens": 3, "output_tokens": 1, "service_tier": "standard"})
    assert last == {
        "type": "message_delta",
        "delta": ending,
        "usage": {"input_tokens": 3, "output_tokens": 7} | late,
        "context_management": {"n": 1},
    }


def test_input_that_came_broken_goes_out_broken():
    accumulator = MessageAccumulator()
    accumulator.feed_all(to_events(message(tool_use({"INVALID_JSON": '{"path": "/tm'}))))
    assert accumulator.invalid_inputs == {0: '{"path": "/tm'}


def test_incomplete_content_is_a_block_that_is_withdrawn():
    item = {"type": "incomplete_tool_use", "tool_use_id": "toolu_1", "name": "find"}
    body = message(incomplete_content=[item | {"partial_json": '{"q'}], stop_reason="max_tokens")
    assert block_events(body) == [*call(0, "", '{"q')[:-1], stop(0, incomplete=True)]


@pytest.mark.parametrize(
    "body",
    [
        message(tool_use({"INVALID_JSON": '{"whole": true}'})),
        message(tool_use({"INVALID_JSON": ""})),
        message(tool_use({"INVALID_JSON": "[" * 5000})),
        message(tool_use({"INVALID_JSON": "{"}), stop_reason="max_tokens"),
        message(tool_use({"a": 1}, partial_json="left by an SDK")),
        message({"type": "text", "text": None, "citations": ["odd"]}),
        message({"type": "compaction"}),
        message({"type": "fallback", "to": {"model": "an-alias"}}),
        message({"type": "text", "text": "Hi"}, incomplete_content=[{"type": "incomplete_new"}]),
        message(incomplete_content=[{"type": "incomplete_text", "text": "no citations"}]),
        message(usage=None),
        message(delta={"stop_reason": "a key like the protocol's own"}),
        {"content": [], "stop_reason": "end_turn"},
    ],
)
def test_an_odd_body_survives_the_round_trip(body):
    assert exact(accumulate(to_sse(to_events(body)))) == exact(body)


def test_the_events_share_nothing_with_the_body():
    body = message({"type": "text", "text": "Hi", "citations": [dict(CITATION)]})
    before = copy.deepcopy(body)
    to_events(body)[3]["delta"]["citation"].clear()
    assert body == before


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ([], "must be a JSON object, not list"),
        ({"type": "error", "error": {}}, "the type 'message'"),
        ({"role": "assistant", "content": "Hi"}, "a list as its 'content'"),
        (message(stop_reason=None), "no stop reason"),
        (message({"type": "fallback", "to": {"model": 5}}), "must be strings"),
        (message(tool_use(None)), "the call 'toolu_1' has no input"),
        (message("Hi"), "must be an object"),
        (message({"type": "text", "text": 1}), "'text' must be a string"),
        (message(tool_use({"n": float("nan")})), "nan is not a JSON value"),
    ],
)
def test_what_is_no_finished_message_is_refused(body, cause):
    with pytest.raises(ValueError, match=cause):
        to_events(body)


def test_a_fragment_cannot_be_empty():
    with pytest.raises(ValueError, match="at least 1"):
        to_events(message(), fragment_size=0)


def test_the_outline_is_that_of_the_example():
    assert outline(to_events(accumulate(WEATHER))) == outline(decoded(WEATHER))


@needs_shared
def test_every_real_body_survives_the_round_trip():
    paths = recorded("body")
    assert len(paths) == 443
    for path in paths:
        body = json.loads(path.read_bytes())
        for size in 3, 1000:
            folded = accumulate(to_sse(to_events(body, fragment_size=size)))
            assert exact(folded) == exact(body), path


@needs_shared
def test_every_real_pair_has_the_outline_of_its_recorded_stream():
    """The anchor: a mistake made both here and in the fold would survive the round trip."""
    pairs, with_short_usage = recording_rows("pairs"), 0
    for pair in pairs:
        theirs = decoded(RECORDINGS / pair["stream"])
        ours = to_events(json.loads((RECORDINGS / pair["body"]).read_bytes()))
        theirs[-1].pop("amazon-bedrock-invocationMetrics", None)  # No body has this.
        if list(theirs[-2]["usage"]) == ["output_tokens"]:  # Before input counts were repeated.
            with_short_usage += 1
            ours[-2]["usage"] = {"output_tokens": ours[-2]["usage"]["output_tokens"]}
        assert outline(ours) == outline(theirs), pair
    assert (len(pairs), with_short_usage) == (116, 12)


@needs_shared
def test_every_real_block_is_streamed_as_it_was_recorded():
    """The pairs hold three types of block. These streams hold the rest."""
    kinds, unlike = set(), []
    for path in whole_recorded_streams():
        theirs = [event for event in decoded(path) if "index" in event]
        body = accumulate(path)
        kinds |= {whole["type"] for whole in body["content"]}
        if outline(block_events(body)) != outline(theirs):
            unlike.append(path.name)
    assert len(kinds) == 14
    assert sorted(unlike) == [
        "anthropic-advisor-stop-reasons-fd97-0.jsonl",  # No empty delta for an empty input.
        "incomplete-partial-json-response-a939-0.sse",  # No stop for a cut call.
        # An empty delta for empty thinking. Two other recordings have none, like us.
        "opus-4-7-messages-adaptive-thinking-streaming-smoke-8bc6-0.sse",
        "opus-4-7-messages-adaptive-thinking-streaming-smoke-8bc6-1.sse",
        "reasoning-usage-matrix-streaming-opus-model-bda8-0.sse",
    ]
