"""What a reply tells the server to do. No socket is needed for that."""

import json
from math import inf

import pytest

from accumulator import StreamError, accumulate
from accumulator.serve import Reply
from accumulator.serve.reply import Closing, Head, Pause
from tests.support import end, error, message, sse, start, text

EVENTS = [start(), *text(0, "Hel", "lo"), *end()]
STREAM = sse(EVENTS)
BODY = message({"type": "text", "text": "Hello"})


def played(reply, is_streamed=True):
    """The status, the chunks and pauses, and the ending."""
    status, sent = None, []
    for action in reply.actions(is_streamed):
        if isinstance(action, Closing):
            return status, sent, action
        if isinstance(action, Head):
            status = action.status
        elif isinstance(action, Pause):
            sent += [action.seconds] * (action.seconds > 0)
        elif action:
            sent.append(action)
    raise AssertionError("the reply has no ending")


@pytest.mark.parametrize("stream", [STREAM, b"\xef\xbb\xbfdata: {\r\xff", STREAM[:-9]])
def test_a_stream_keeps_its_bytes_even_if_broken(stream):
    assert played(Reply(stream)) == (200, [stream], Closing.FINISH)


@pytest.mark.parametrize("source", [STREAM, STREAM.decode(), EVENTS, BODY])
def test_each_source_is_served_both_ways(source):
    assert accumulate(played(Reply(source))[1]) == BODY
    assert json.loads(played(Reply(source), is_streamed=False)[1][0]) == BODY


def test_a_given_body_is_sent_in_place_of_the_fold():
    assert json.loads(played(Reply(STREAM, body=message()), is_streamed=False)[1][0]) == message()


@pytest.mark.parametrize(
    ("stream", "status", "ending"),
    [
        (sse(EVENTS[:3]), None, Closing.HANG_UP),
        (sse([start(), error("rate_limit_error")]), 429, Closing.FINISH),
        (sse(EVENTS[1:]), 500, Closing.FINISH),
    ],
)
def test_a_bad_stream_is_no_success_unstreamed(stream, status, ending):
    assert played(Reply(stream), is_streamed=False)[::2] == (status, ending)


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("count", [0, 1, 4, 7, 99, -1])
def test_a_cut_comes_after_whole_events(count, line_end):
    _, sent, ending = played(Reply(STREAM.replace(b"\n", line_end)).cut(events=count))
    assert b"".join(sent) == sse(EVENTS[:count]).replace(b"\n", line_end)
    assert ending is Closing.HANG_UP


def test_a_clean_cut_inside_an_event():
    assert played(Reply(STREAM).cut(bytes=30, cleanly=True)) == (200, [STREAM[:30]], Closing.FINISH)


def test_faults_come_in_the_order_of_their_places():
    reply = Reply(STREAM).fail(message="Busy", events=2).stall(3, events=1)
    _, (first, pause, second, last), _ = played(reply)
    assert (first, pause, second) == (sse(EVENTS[:1]), 3, sse(EVENTS[1:2]))
    assert json.loads(last.partition(b"data: ")[2]) == error()


def test_unstreamed_faults():
    reply = Reply(STREAM)
    assert played(reply.cut(events=2, cleanly=True), False) == (None, [], Closing.HANG_UP)
    assert played(reply.cut(bytes=5), False) == (200, [b'{"id"'], Closing.HANG_UP)
    assert played(reply.fail(events=2), False)[0] == 529
    assert next(reply.stall(events=2).actions(False)) == Pause(inf)


def test_a_drip_goes_by_events_or_by_bytes():
    _, sent, _ = played(Reply(STREAM).drip(0.5))
    assert sent == [action for event in EVENTS for action in (sse([event]), 0.5)]
    assert played(Reply(b"abcde").drip(bytes=2))[1] == [b"ab", b"cd", b"e"]


def test_a_fault_leaves_the_original_alone():
    reply = Reply(STREAM)
    reply.drip(1).cut(events=1)
    assert played(reply) == (200, [STREAM], Closing.FINISH)


@pytest.mark.parametrize("place", [{}, {"events": 1, "bytes": 1}])
def test_a_fault_needs_one_place(place):
    with pytest.raises(TypeError, match="either events= or bytes="):
        Reply(STREAM).cut(**place)


def test_a_message_with_a_call_stops_for_it():
    call = {"type": "tool_use", "id": "toolu_1", "name": "find", "input": {"q": 1}}
    body = accumulate(played(Reply.message(call))[1])
    assert (body["content"], body["stop_reason"]) == ([call], "tool_use")


def json_lines(events):
    return "".join(json.dumps(event) + "\n" for event in events).encode()


@pytest.mark.parametrize(
    "saved",
    [
        STREAM.decode().encode("utf-16"),
        STREAM.decode().encode("utf-8-sig"),
        b"HTTP/2 200\r\ncontent-type: text/event-stream\r\n\r\n" + STREAM,
    ],
)
def test_a_saved_stream_is_served_as_it_was_sent(saved, tmp_path):
    (tmp_path / "file").write_bytes(saved)
    assert played(Reply(tmp_path / "file"))[1] == [STREAM]


@pytest.mark.parametrize(
    "saved",
    [
        json_lines(EVENTS),
        json_lines({"type": "stream_event", "event": event} for event in EVENTS),
        json.dumps(EVENTS, indent=2).encode(),
        json.dumps(BODY, indent=2).encode("utf-16"),
    ],
)
def test_other_formats_become_server_sent_events(saved, tmp_path):
    (tmp_path / "file").write_bytes(saved)
    [sent] = played(Reply(tmp_path / "file"))[1]
    assert sent.startswith(b"event: message_start\n")
    assert accumulate(sent) == BODY


@pytest.mark.parametrize(("last", "code"), [([], "incomplete"), ([error()], "failed")])
def test_a_converted_stream_keeps_its_ending(last, code, tmp_path):
    (tmp_path / "file").write_bytes(json_lines(EVENTS[:3] + last))
    reply = Reply(tmp_path / "file")
    with pytest.raises(StreamError) as raised:
        accumulate(played(reply)[1])
    assert (raised.value.code, raised.value.partial["content"][0]["text"]) == (code, "Hel")


def test_a_body_may_be_streamed_while_another_is_sent_unstreamed():
    other = message({"type": "text", "text": "Other"})
    reply = Reply(BODY, body=other)
    assert accumulate(played(reply)[1]) == BODY
    assert json.loads(played(reply, is_streamed=False)[1][0]) == other


def test_a_header_may_be_a_number():
    head = next(Reply.error(429, headers={"retry-after": 1}).actions(is_streamed=False))
    assert dict(head.headers)["retry-after"] == "1"
