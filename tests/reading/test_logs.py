"""Logs of several messages."""

import json
import tracemalloc
from itertools import repeat
from types import MappingProxyType

import pytest

from accumulator import FailedStream, IncompleteStream, InvalidStream, accumulate_all
from tests.support import end, error, message, sse, start, text


def reply(word):
    return [start(id=word), *text(0, word), *end()]


def texts(source):
    return [body["content"][0]["text"] for body in accumulate_all(source)]


def test_each_message_is_yielded_as_it_ends():
    events = iter(reply("a") + reply("b"))
    assert next(accumulate_all(events))["id"] == "a"
    assert texts(events) == ["b"]


def test_a_message_needs_only_its_stop_reason():
    assert texts(sse(reply("a")[:-1] + reply("b")[:-1])) == ["a", "b"]


def test_the_sub_agents_of_claude_code_are_kept_apart():
    lines = [{"type": "system"}]
    for main, sub in zip(reply("main"), reply("sub"), strict=True):
        lines.append({"type": "stream_event", "parent_tool_use_id": "toolu_1", "event": sub})
        lines.append({"type": "stream_event", "event": main})
        lines.append({"type": "assistant", "message": start()["message"]})
    assert texts("\n".join(map(json.dumps, lines))) == ["sub", "main"]


@pytest.mark.parametrize(
    ("tail", "ending"),
    [
        (sse(reply("b")[:3]), IncompleteStream),
        (sse(reply("b"))[:40], IncompleteStream),
        (sse([error()]), FailedStream),
        (sse(reply("b")[:3] + reply("c")), InvalidStream),
        (b'data: {"error":"Busy"}\n\n', FailedStream),
        (json.dumps(error()).encode(), FailedStream),
        (b"data: oops\n\n", InvalidStream),
    ],
    ids=["cut", "cut_in_start", "error", "spliced", "typeless_error", "error_body", "junk"],
)
def test_a_bad_ending_comes_after_the_whole_messages(tail, ending):
    bodies = accumulate_all(sse(reply("a")) + tail)
    assert next(bodies)["id"] == "a"
    with pytest.raises(ending):
        next(bodies)


def test_an_empty_log_is_incomplete():
    with pytest.raises(IncompleteStream, match="empty"):
        texts(b"")


def test_only_open_messages_are_held():
    tracemalloc.start()
    count = sum(1 for _ in accumulate_all(repeat(sse(reply("a" * 5000)), 1000)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (count, peak < 1_000_000) == (1000, True)


def test_an_unstreamed_body_among_streams_is_a_message_too():
    body = json.dumps(message({"type": "text", "text": "b"})).encode()
    assert texts(sse(reply("a")) + body + b"\n" + sse(reply("c"))) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("trouble", "raised"),
    [(ConnectionResetError, IncompleteStream), (FileNotFoundError, FileNotFoundError)],
)
def test_a_source_that_breaks_between_messages_is_not_taken_for_the_end(trouble, raised):
    def chunks():
        yield sse(reply("a"))
        raise trouble

    with pytest.raises(raised):
        texts(chunks())


def test_events_may_be_any_mapping():
    events = reply("a") + reply("b")
    wrapped = [{"type": "stream_event", "event": MappingProxyType(event)} for event in events]
    assert texts(map(MappingProxyType, events)) == ["a", "b"]
    assert texts(map(MappingProxyType, wrapped)) == ["a", "b"]
