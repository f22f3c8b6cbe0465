"""Streams as people save them, and files that are no streams."""

import gzip
import json
import textwrap

import httpx2
import pytest

from accumulator import FailedStream, IncompleteStream, InvalidStream, StreamError, accumulate
from tests.support import call, end, fold_bytes, message, sse, start, text

EVENTS = [start(), *text(0, 'Tromsø {"} \\', "😀\u2028"), *call(1, '{"q"', ":1}"), *end()]
BODY = message(
    {"type": "text", "text": 'Tromsø {"} \\😀\u2028'},
    {"type": "tool_use", "id": "toolu_1", "name": "find", "input": {"q": 1}},
)
LINES = [json.dumps(event, ensure_ascii=False) + "\n" for event in EVENTS]
WRAPPED = [json.dumps({"type": "stream_event", "event": event}) + "\n" for event in EVENTS]

FORMATS = {
    "sse": sse(EVENTS).decode(),
    "grep": "".join(f"data: {line}" for line in LINES),
    "indented": textwrap.indent(sse(EVENTS).decode(), "    "),
    "timestamped": textwrap.indent(sse(EVENTS).decode(), "[12:00:01] ", bool),
    "lines": "".join(LINES),
    "claude_code": '{"type":"system"}\n' + "".join(WRAPPED) + '{"type":"result"}\n',
    "array": json.dumps(EVENTS, ensure_ascii=False),
    "indented_array": json.dumps(EVENTS, indent=2),
    "jq": "\n".join(json.dumps(event, indent=2) for event in EVENTS),
    "body": json.dumps(BODY),
    "indented_body": json.dumps(BODY, indent=2),
}
SAVINGS = {
    "clean": str.encode,
    "trimmed": lambda text: text.rstrip().encode(),
    "blank_lines": lambda text: f"\n\n{text}\n\n".replace("\n\n", "\n\n\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "curl_i": lambda text: f"HTTP/2 200\r\nrequest-id: req_1\r\n\r\n{text}".encode(),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_however_saved_gives_the_body(name, saving):
    assert fold_bytes(SAVINGS[saving](FORMATS[name])) == BODY


@pytest.mark.parametrize("name", sorted(FORMATS.keys() - {"timestamped"}))
def test_a_capture_cut_at_any_byte_is_incomplete_or_whole(name):
    data = FORMATS[name].encode()
    for length in range(len(data)):
        try:
            assert accumulate(data[:length]) == BODY
        except IncompleteStream:
            assert b"message_stop" not in data[:length]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", "is empty"),
        (b"<!DOCTYPE html>\n<title>502</title>", "HTML page"),
        (b'data: {"object":"chat.completion.chunk","choices":[]}\n\ndata: [DONE]\n\n', "OpenAI"),
        (b'event: response.created\ndata: {"type":"response.created"}\n\n', "OpenAI"),
        (b"HTTP/1.1 502 Bad Gateway\r\n\r\nno upstream", "HTTP 502"),
        (httpx2.Response(200, content=gzip.compress(sse(EVENTS), mtime=0)), "gzip"),
        (b'{"type":"user","message":{}}\n', "Claude Code with no reply"),
        (b'{"model":"m","messages":[]}', "neither an event nor a message"),
        (sse(EVENTS).splitlines(), "without line ends"),
        (FORMATS["grep"].split("\n"), "without line ends"),
        (FORMATS["lines"].split("\n"), "without line ends"),
        (f"message_start\t{LINES[0]}", "other text on their lines"),
        (b"Unauthorized", "begins 'Unauthorized'"),
        (httpx2.Response(401, json={"message": "bad key"}), "HTTP 401.*bad key"),
        (b'{"error":{"code":429}}', "429"),
        (json.dumps(message({"type": "text", "text": "<html>"}))[:-1], "ended before"),
        ("captures/reply.sse", "file's name"),
        (b"Dear diary,\ntoday", "begins 'Dear diary"),
        (sse(EVENTS * 2), "accumulate_all"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_error_names_what_the_input_was(source, cause):
    with pytest.raises(StreamError, match=cause):
        accumulate(source)


@pytest.mark.parametrize(("name", "line"), [("sse", 10), ("lines", 5), ("indented_array", 28)])
def test_an_error_gives_the_line_of_the_file(name, line):
    broken = FORMATS[name].replace('"text_delta"', '"thinking_delta"', 1)
    with pytest.raises(InvalidStream) as caught:
        fold_bytes(f"HTTP/2 200\r\n\r\n{broken}".encode())
    assert (caught.value.event_number, caught.value.line) == (3, line)


def test_bad_data_counts_until_message_stop():
    with pytest.raises(InvalidStream):
        fold_bytes(sse(EVENTS[:-1]) + b"data: oops\n\n")
    assert fold_bytes(sse(EVENTS) + b"data: oops\n\n") == BODY


def test_damaged_utf_16_keeps_what_came_before_it():
    data = FORMATS["grep"].encode("utf-16").replace("😀".encode("utf-16-le"), b"\0\xd8")
    with pytest.raises(InvalidStream) as caught:
        fold_bytes(data)
    assert (caught.value.line, caught.value.partial["content"][0]["text"][:6]) == (4, "Tromsø")


@pytest.mark.parametrize(
    "failure",
    [
        b'event: error\ndata: {"type":"overloaded_error","message":"Busy"}\n\n',
        b'event: error\ndata: "Busy"\n\n',
        b"event: error\n\n",
        b'event: message\ndata: {"error":{"message":"Busy"}}\n\n',
        b'{"type":"error","error":{"message":"Busy"}}\n',
    ],
)
def test_an_error_in_any_dress_fails_the_stream(failure):
    with pytest.raises(FailedStream):
        fold_bytes(sse(EVENTS[:3]) + failure + sse(EVENTS[3:]))


def test_what_follows_a_fault_does_not_change_its_name():
    with pytest.raises(InvalidStream, match="not JSON"):
        fold_bytes(b'{"type": oops}\n{"a":1}{"type":"ping"}\n')


@pytest.mark.parametrize("opening", ["<div>\n", "<response>\n", "VALUES('\n", 'reply = "\n'])
def test_a_stream_inside_another_format_is_refused(opening):
    with pytest.raises(InvalidStream) as caught:
        accumulate(opening + FORMATS["sse"])
    assert caught.value.code == "not_a_stream"


def test_a_damaged_line_of_claude_code_is_the_fault_and_not_what_follows_from_it():
    lines = [WRAPPED[0], WRAPPED[1].replace('"event"', "event"), *WRAPPED[2:]]
    with pytest.raises(InvalidStream) as caught:
        accumulate("".join(lines))
    assert (caught.value.code, caught.value.line) == ("not_json", 2)
