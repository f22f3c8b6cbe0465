"""A trace tells what the fold did: its changes add up to the fold's snapshot at every event."""

import random
from copy import deepcopy

import pytest

from accumulator import StreamError, check
from accumulator.explain.sentences import SENTENCES
from accumulator.explain.trace import trace
from accumulator.reading.reader import Reader
from accumulator.sources import pieces
from tests.live.support import unruly_stream
from tests.support import (
    ROOT,
    SHARED,
    WEATHER,
    block,
    call,
    delta,
    end,
    error,
    exact,
    needs_shared,
    sse,
    start,
    stop,
    text,
    whole_recorded_streams,
)


def changed(value, changes):
    root = [value]
    for change in changes:
        holder, (*steps, last) = root, (0, *change.path)
        for step in steps:
            holder = holder[step]
        if change.op == "remove":
            del holder[last]
        elif change.op == "append":
            holder[last] += change.value
        elif isinstance(holder, list) and last == len(holder):
            holder.append(deepcopy(change.value))
        else:
            holder[last] = deepcopy(change.value)
    return root[0]


def check_trace(source):
    record, reader, body = trace(source), Reader(), None
    steps = iter(record.steps)
    try:
        for piece in pieces(source):
            for event in reader.step(piece):
                step = next(steps)
                body = changed(body, step.changes)
                assert (step.event, body) == (event, reader.accumulator.snapshot()), source
        expected = reader.finish()
    except StreamError as failure:
        expected = failure.partial
        assert str(record.error) == str(failure)
    [last] = steps
    assert exact(changed(body, last.changes)) == exact(record.message) == exact(expected), source
    assert {step.rule for step in record.steps} <= SENTENCES.keys()
    codes = [found.code for step in record.steps for found in step.findings]
    assert sorted(codes) == sorted(found.code for found in check(source)), source


def test_every_fixture():
    paths = list(ROOT.glob("fixtures/*/*.sse"))
    assert paths
    for path in paths:
        check_trace(path)


@needs_shared
def test_every_recording_and_reported_stream():
    for path in *whole_recorded_streams(), *SHARED.glob("reported/streams/*.sse"):
        check_trace(path)


def test_unruly_streams():
    draw = random.Random(2)
    for _ in range(400):
        check_trace(unruly_stream(draw))


def test_a_stream_that_is_cut_anywhere():
    data = WEATHER.read_bytes()
    for size in range(0, len(data), 23):
        check_trace(data[:size])


@pytest.mark.parametrize(
    "junk",
    [
        {"type": []},
        {"type": "content_block_stop", "index": []},
        {"type": "content_block_delta", "index": 0, "delta": {"type": []}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta"}},
        {"type": "content_block_delta", "index": 0, "delta": "a"},
        delta(0, "new_delta"),
        delta(0, "new_delta", text="b", citations="c", n=1.0),
        delta(0, "text_delta", text=5),
        block(1, "tool_use", name=5),
    ],
)
def test_odd_events(junk):
    check_trace([start(), *text(0, "a")[:-1], junk, junk, stop(0), *end(), junk])


@pytest.mark.parametrize(
    ("kind", "field"), [("input_json_delta", "partial_json"), ("compaction_delta", "content")]
)
def test_a_known_delta_for_a_field_that_an_unknown_one_began(kind, field):
    deltas = [delta(0, one, **{field: "{"}) for one in ("new_delta", kind, "new_delta", kind)]
    check_trace([start(), block(0, "new"), *deltas, stop(0), *end()])


@pytest.mark.parametrize(
    "piece",
    [
        delta(0, "thinking_delta", thinking="a", estimated_tokens=5),
        delta(0, "new_delta", thinking="a", n=[1]),
    ],
)
def test_a_delta_with_more_than_text_changes_only_what_it_holds(piece):
    events = [start(), block(0, "thinking", thinking="", signature=""), *[piece] * 100]
    check_trace([*events, stop(0), *end()])
    first = trace(events).steps[-2].changes[0]
    assert (first.op, first.path, first.value) == ("append", ("content", 0, "thinking"), "a")


def test_a_message_delta_changes_only_its_own_keys():
    news = [{"type": "message_delta", "delta": {f"key_{n}": n}} for n in range(50)]
    [change] = trace([start(), *news]).steps[-2].changes
    assert (change.op, change.path, change.value) == ("set", ("key_49",), 49)


@pytest.mark.parametrize("kind", ["text", "tool_use", "new"])
def test_unknown_deltas_that_append_and_assign_in_any_order(kind):
    draw, values = random.Random(3), ["a", "\ud83d", "\ude00", None, 1, [1], [1, 2], {"a": 1}]
    for _ in range(100):
        fields = draw.sample(["x", "y", "input", "partial_json", "text"], 2)
        deltas = [delta(0, "new_delta", **{f: draw.choice(values) for f in fields}) for _ in "abcd"]
        check_trace([start(), block(0, kind), *deltas, stop(0), *end()])


@pytest.mark.parametrize(
    ("events", "rules"),
    [
        (text(0, "a"), "block_start text_delta block_stop"),
        (call(0, "{}"), "call_start input_json_delta call_stop"),
        (call(0, "{"), "call_start input_json_delta invalid_call_stop"),
        ([*call(0), stop(0)], "call_start empty_call_stop skipped"),
        ([block(0, "new"), delta(0, "new_delta")], "block_start unknown_delta"),
        ([block(0, "fallback", to={}), stop(0, incomplete=True)], "fallback withdrawal"),
        ([start(), {"type": "ping"}, {"type": "new"}], "skipped ping unknown_event"),
    ],
)
def test_the_rule_of_each_step(events, rules):
    told = " ".join(step.rule for step in trace([start(), *events, *end()]).steps)
    assert told == f"message_start {rules} message_delta message_stop complete"


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        (b"", (None, "end of input", "incomplete", "")),
        (b'data: {"ty', (None, "end of input", "incomplete", 'data: {"ty')),
        (b"data: oops\n\n", (2, "(unreadable)", "invalid", "data: oops")),
        (sse([error()]), (2, "error", "failed", sse([error()]).decode().strip())),
    ],
)
def test_the_last_step_is_the_fault(rest, expected):
    _, last = trace(sse([start()]) + rest).steps
    assert (last.number, last.name, last.rule, last.wire) == expected
    assert last.findings[-1].is_fault


def test_the_span_of_each_block():
    bad, words = call(0, "{", "!"), text(1, "a")
    events = [start(), *bad[:2], *words[:2], *bad[2:], stop(1, incomplete=True)]
    events += [*text(1), *call(2, '{"a":1,')[:-1], *end("max_tokens")]
    record = trace(events)
    assert [(b.name, b.first, b.last, b.status, b.previews_end) for b in record.blocks] == [
        ("find", 1, 6, "invalid", 5),
        (None, 3, 7, "withdrawn", None),
        (None, 8, 9, "whole", None),
        ("find", 10, 13, "cut", None),
    ]
    assert record.steps[13].rule == "cut_call"
    assert trace(events[:3]).blocks[0].status == "open"


def test_a_call_has_its_buffer_beside_its_preview():
    preview, seen = None, []
    for step in trace(WEATHER).steps[15:19]:
        preview = changed(preview, step.preview_changes)
        seen.append((step.buffered, dict(preview)))
    assert seen == [
        ('{"city": "Tr', {"city": "Tr"}),
        ('omsø", "ho', {"city": "Tromsø"}),
        ('urs": 2', {"city": "Tromsø"}),
        ("4}", {"city": "Tromsø", "hours": 24}),
    ]


def test_several_open_blocks_are_withdrawn_in_any_order():
    starts = [block(0, "text", text="a"), block(1, "new"), call(2)[0], block(3, "text", text="b")]
    check_trace([start(), *starts, *(stop(at, incomplete=True) for at in (2, 0, 1, 3)), *end()])
