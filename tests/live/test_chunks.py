import asyncio
import json
import pickle
from contextlib import contextmanager
from types import MappingProxyType

import pytest

from accumulator import FailedStream, IncompleteStream, InvalidStream, accumulate
from accumulator.live import (
    BlockChunk,
    CitationChunk,
    DiscardChunk,
    LiveReader,
    TextChunk,
    ToolCallReadyChunk,
    ToolResultChunk,
    WithdrawnChunk,
    chunks,
    chunks_async,
    text_stream,
    text_stream_async,
)
from accumulator.reading.reader import Reader
from tests.live.support import until_failure
from tests.support import WEATHER, block, call, delta, end, error, message, start, stop, text


def types(source, **options):
    return [chunk.type.removeprefix("tool-call-") for chunk in until_failure(source, **options)[0]]


def timed(events):
    """Each chunk's type, with the number of events that had been asked for when it came."""
    asked = []
    source = (asked.append(event) or event for event in events)
    return [(len(asked), chunk.type.removeprefix("tool-call-")) for chunk in chunks(source)]


def test_the_chunks_of_a_response_as_json():
    preview = {"type": "tool-call-preview", "index": 2, "id": "toolu_01Forecast"}
    named = {"index": 2, "id": "toolu_01Forecast", "name": "weather"}
    assert [json.loads(chunk.to_json()) for chunk in chunks(WEATHER)][2:] == [
        {"type": "thinking", "index": 0, "text": " so I need Tromsø's."},
        {"type": "text", "index": 1, "text": "Let me"},
        {"type": "text", "index": 1, "text": " check the"},
        {"type": "text", "index": 1, "text": " forecast."},
        {"type": "tool-call-start", **named},
        preview | {"path": [], "piece": {}, "appends": False},
        preview | {"path": ["city"], "piece": "Tr", "appends": False},
        preview | {"path": ["city"], "piece": "omsø", "appends": True},
        preview | {"path": ["hours"], "piece": 24, "appends": False},
        {"type": "tool-call-ready", **named, "input": {"city": "Tromsø", "hours": 24}},
        {"type": "done", "message": accumulate(WEATHER)},
    ]


def test_chunks_are_immutable_values():
    others = [DiscardChunk("overloaded", 1, 0.5), ToolResultChunk("toolu_1", "find", {})]
    for chunk in *chunks(WEATHER), *others:
        assert pickle.loads(pickle.dumps(chunk)) == chunk
        assert json.loads(chunk.to_json()) == chunk.to_dict()
        assert "growth" not in repr(chunk)
        with pytest.raises(AttributeError, match="immutable"):
            chunk.index = 5
    first, second = list(chunks(WEATHER)), list(chunks(WEATHER))
    assert not any(one != other for one, other in zip(first, second, strict=True))
    assert first[7] != first[8]


def test_what_a_chunk_carries_is_its_own():
    events = [start(), block(0, "text", text=""), delta(0, "citations_delta", citation={"n": [1]})]
    events += [stop(0), *call(1, '{"n":[1]}'), block(2, "new", n=[1]), stop(2), *end()]
    for chunk in chunks(events):
        for name in "citation", "input", "block":
            getattr(chunk, name, {}).get("n", []).clear()
    assert chunk.message == accumulate(events)
    assert json.dumps(chunk.message).count("[1]") == 3


def test_each_chunk_comes_as_soon_as_its_event():
    assert timed([start(), *text(0, "a"), *call(1, '{"a":', "1}"), *end()]) == [
        (3, "text"),
        (5, "start"),
        (6, "preview"),
        (7, "preview"),
        (8, "ready"),
        (10, "done"),
    ]


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        (end("tool_use"), (5, "ready")),
        ([*text(1), *end("max_tokens")], (5, "ready")),
        (end("max_tokens"), (6, "error")),
        (end("model_context_window_exceeded")[:1], (5, "error")),
    ],
)
def test_an_empty_input_waits_until_it_is_known_not_to_be_cut(rest, expected):
    assert timed([start(), *call(0, ""), *rest])[1:-1] == [expected]


def test_a_bad_call_gives_an_error_and_the_stream_goes_on():
    bad = call(0, '{"q": "Os', 'lo" oops', ', "more": 1}')
    bad[0]["content_block"]["toolset_name"] = "maps"
    events = [start(), *bad, *call(1, "{}", id="toolu_2"), *end("tool_use")]
    assert " ".join(types(events)) == (
        "start preview preview preview error start preview ready done"
    )
    failure = list(chunks(events))[4]
    assert failure.raw == '{"q": "Oslo" oops, "more": 1}'
    assert failure.result == {
        "type": "tool_result",
        "tool_use_id": "toolu_1",
        "toolset_name": "maps",
        "is_error": True,
        "content": r'{"INVALID_JSON":"{\"q\": \"Oslo\" oops, \"more\": 1}"}',
    }


@pytest.mark.parametrize("ending", [[], [error()], end()[1:]])
@pytest.mark.parametrize("events", [call(0, '{"a":1}')[:-1], call(0)])
def test_a_call_that_is_not_known_to_be_whole_is_never_ready(events, ending):
    seen, failure = until_failure([start(), *events, *ending])
    assert isinstance(failure, (IncompleteStream, FailedStream))
    assert {chunk.type for chunk in seen} <= {"tool-call-start", "tool-call-preview"}


@pytest.mark.parametrize("fragments", [['{"a":1}'], []])
@pytest.mark.parametrize(
    "rest",
    [
        end("tool_use"),
        end("tool_use")[:1],
        [*end("tool_use"), stop(0)],
        [*text(1, "a"), *end("max_tokens")],
        [*text(0, "a"), *end("tool_use")],  # The stop of the next block at its index.
    ],
)
def test_a_call_whose_stop_never_came_is_a_block_and_never_ready(fragments, rest):
    *seen, done = chunks([start(), *call(0, *fragments)[:-1], *rest])
    assert [chunk for chunk in seen if chunk.type in ("block", "tool-call-ready")] == [
        BlockChunk(0, done.message["content"][0])
    ]


def test_a_call_cut_by_the_token_limit_is_an_error_even_without_its_stop():
    seen = list(chunks([start(), *call(0, '{"a":1,"b":6')[:-1], *end("max_tokens")]))
    assert (seen[-2].type, seen[-2].raw) == ("tool-call-error", '{"a":1,"b":6')


@pytest.mark.parametrize("kind", ["server_tool_use", "mcp_tool_use"])
def test_a_call_that_the_server_runs_is_a_block(kind):
    events = [start(), *call(0, '{"q":1}', kind=kind), *end()]
    whole = {"type": kind, "id": "toolu_1", "name": "find", "input": {"q": 1}}
    assert list(chunks(events))[:-1] == [BlockChunk(0, whole)]
    assert types(events, server_previews=True) == ["start", "preview", "preview", "block", "done"]


def test_an_unstreamed_body_gives_chunks_too():
    cited = {"type": "text", "text": "Hi", "citations": [{"n": 1}]}
    body = message(cited, {"type": "tool_use", "id": "toolu_1", "name": "now", "input": {}})
    citation, words, _, ready, done = chunks(body)
    assert (citation, words) == (CitationChunk(0, {"n": 1}), TextChunk(0, "Hi"))
    assert (ready, done.message) == (ToolCallReadyChunk(1, "toolu_1", "now", {}), body)


def test_an_index_is_the_place_in_the_content():
    withdrawn = [*text(9, "c")[:-1], stop(9, incomplete=True)]
    events = [start(), *text(4, "a"), *text(4, "b"), *withdrawn, *text(9, "d"), *end()]
    assert list(chunks(events))[:-1] == [
        *map(TextChunk, (0, 1, 2), "abc"),
        WithdrawnChunk(2),
        TextChunk(2, "d"),
    ]


def test_half_of_a_surrogate_pair_waits_for_the_other():
    events = [start(), *text(0, "a\ud83d", "", "\ude00", "\ud83d")]
    events += [*call(1, '{"s":"\ud83d', '\ude00"}'), *end()]
    assert list(text_stream(events)) == ["a", "😀", "\ud83d"]
    assert [chunk.piece for chunk in chunks(events) if hasattr(chunk, "piece")] == [{}, "", "😀"]
    assert json.loads(list(chunks(events))[2].to_json())["text"] == "\ud83d"


def test_events_may_be_any_mapping():
    assert list(text_stream(map(MappingProxyType, [start(), *text(0, "a"), *end()]))) == ["a"]


def test_the_options_are_those_of_the_fold():
    events = [start(), *text(1, "a"), *end()]
    with pytest.raises(InvalidStream, match="where 0 was due"):
        list(text_stream(events, strict=True))


def test_the_reader_can_be_asked_between_chunks():
    reader = Reader()
    for chunk in LiveReader(reader).step(WEATHER.read_bytes()):
        if chunk == TextChunk(1, " check the"):
            break
    assert reader.accumulator.snapshot()["content"][1]["text"] == "Let me check the"


def test_leaving_early_leaves_the_source():
    log = []

    @contextmanager
    def connection():
        try:
            yield WEATHER.read_bytes()
        finally:
            log.append("closed")

    stream = text_stream(connection())
    assert (next(stream), log) == ("Let me", [])
    stream.close()
    assert log == ["closed"]


def test_async_gives_the_same():
    async def source(size):
        for line in WEATHER.read_bytes()[:size].splitlines(keepends=True):
            yield line

    async def collect(stream):
        return [item async for item in stream]

    assert asyncio.run(collect(chunks_async(source(None)))) == list(chunks(WEATHER))
    assert asyncio.run(collect(text_stream_async(WEATHER))) == [
        "Let me",
        " check the",
        " forecast.",
    ]
    with pytest.raises(IncompleteStream):
        asyncio.run(collect(text_stream_async(source(2000))))


def test_open_blocks_move_up_as_those_before_them_are_withdrawn_in_any_order():
    starts = [block(at, "text", text="") for at in range(5)]
    events = [start(), *starts]
    for gone in 2, 0, 3:
        events += [stop(gone, incomplete=True), delta(4, "text_delta", text="a")]
    seen = list(chunks([*events, stop(1), stop(4), *end()]))[:-1]
    assert [chunk.index for chunk in seen if chunk.type == "withdrawn"] == [2, 0, 1]
    assert [chunk.index for chunk in seen if chunk.type == "text"] == [3, 2, 1]


def test_what_a_resumed_response_replays_is_not_shown_again():
    events = [start(), *text(0, "Old, ", "new."), *call(1, '{"q":"Os', 'lo"}'), *end("tool_use")]
    events.insert(2, delta(0, "citations_delta", citation={"n": 1}))
    for at in 2, 3, 7:
        events[at]["replayed"] = True
    assert list(text_stream(events)) == ["new."]
    words, _, preview, ready, done = chunks(events)
    assert (words.text, preview.piece, preview.input) == ("new.", "lo", {"q": "Oslo"})
    assert (ready.input, done.message["content"][0]["text"]) == ({"q": "Oslo"}, "Old, new.")
