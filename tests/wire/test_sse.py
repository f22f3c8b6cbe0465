"""Server-sent events by their specification."""

import pytest

from accumulator import InvalidStream
from accumulator.wire import SSEDecoder, to_sse
from tests.support import chunked

PING, STOP = {"type": "ping"}, {"type": "message_stop"}


def decode(data):
    """The events and the codes of the deviations, which no chunking may change."""
    results = []
    for size in 1, 2, 7, len(data):
        codes = []
        decoder = SSEDecoder(on_deviation=lambda code, _, codes=codes: codes.append(code))
        events = [event for chunk in chunked(data, size) for event in decoder.feed(chunk)]
        results.append((events + list(decoder.close()), codes))
    assert results.count(results[0]) == len(results)
    return results[0]


@pytest.mark.parametrize(
    "event",
    [
        b'event: ping\ndata: {"type":"ping"}\n\n',
        b'event: ping\r\ndata: {"type":"ping"}\r\n\r\n',
        b'event: ping\rdata: {"type":"ping"}\r\r',
        b'event:ping\ndata:{"type":"ping"}\n\n',
        b'data: {"type":"ping"}\nevent: ping\n\n',
        b'event: other\nevent: ping\ndata: {"type":"ping"}\n\n',
        b'event: ping\ndata: {"type":\ndata\ndata: "ping"\ndata: }\n\n',
        b'event: ping\r\ndata: {"type":\r\ndata: "ping"}\r\n\r\n',
        b': data: {"a"\nmetadata: {"a"\nevent: ping\ndata: {"type":"ping"}\n\n',
        b': hello\n\nid: 4\nevent: ping\nretry: 9\ndata: {"type":"ping"}\nx\n\n\n\n',
    ],
)
@pytest.mark.parametrize("bom", [b"", b"\xef\xbb\xbf"])
def test_each_framing_gives_the_event(event, bom):
    assert decode(bom + event * 2) == ([PING, PING], [])


@pytest.mark.parametrize("character", "\u2028\u2029\x85\ufeff😀")
def test_nothing_else_ends_a_line(character):
    data = f'event: x\ndata: {{"type":"x","a":"{character}"}}\n\n'.encode()
    assert decode(data) == ([{"type": "x", "a": character}], [])


@pytest.mark.parametrize(
    ("data", "events", "code"),
    [
        (b'data: {"type":"ping"}\n\n' * 2, [PING, PING], "missing_event_name"),
        (b'event: ping\ndata: {"type":"ping"}\n' * 3, [PING] * 3, "missing_blank_line"),
        (b'  event: ping\n 0 --:--:--  0data: {"type":"ping"}\n\n', [PING], "stray_text"),
        (b'event: ping\n{"type":"ping"}\n\n', [PING], "stray_text"),
        (b'event: message_stop\ndata: {"type":"halt"}\n\n', [STOP], "wrong_event_name"),
        (b'event: message\ndata: {"type":"ping"}\n\n', [PING], "wrong_event_name"),
        (b"event: message_stop\ndata: {}\n\n", [STOP], "missing_type"),
        (b"event: message_stop\n\n", [], "missing_data"),
        (b"data:\n\n", [], "missing_data"),
        (b"data: [DONE]\n\n", [], "done_marker"),
    ],
)
def test_flawed_framing_is_a_deviation(data, events, code):
    assert decode(data) == (events, [code])


def test_an_error_in_plain_text_is_an_error_event():
    failure = {"type": "error", "error": "Bad\ngateway"}
    assert decode(b"event: error\ndata: Bad\ndata: gateway\n\n") == ([failure], [])


def test_a_last_event_counts_only_if_its_json_is_whole():
    data = 'event: x\ndata: {"type":"x","a":["é\\ud83d\\ude00",-1.5e3,true,null]}'.encode()
    assert [length for length in range(1, len(data) + 1) if decode(data[:length])[0]] == [len(data)]


@pytest.mark.parametrize("data", [b"{oops}", b'{"a":NaN}', b'{"a":"\xff"}', b'{"a":1', b"{} x"])
def test_data_that_is_not_json_is_refused_at_its_line(data):
    decoder = SSEDecoder()
    with pytest.raises(InvalidStream, match="not JSON"):
        list(decoder.feed(to_sse([PING]) + b"event: x\ndata: " + data + b"\n\n" + to_sse([PING])))
    assert decoder.line == 5


def test_an_event_is_yielded_as_soon_as_it_is_whole():
    assert list(SSEDecoder().feed(b'event: ping\rdata: {"type":"ping"}\r\r')) == [PING]


def test_a_type_cannot_forge_an_event():
    forged = {"type": 'x\ndata: {"type":"error"}\n'}
    assert decode(to_sse([forged]))[0] == [forged]


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"data:\n",
        b"data: keepalive\n",
        b"data: {}\n",
        b"data: 1\n",
        b'data: {"error":"none"}\n',
        b"data: a\ndata: b\n",
        b"data: {\n",
        b'data: {"type":"pong"}\n',
        b"data: \xff\n",
    ],
)
def test_a_ping_is_a_ping_whatever_its_data(data):
    decoder = SSEDecoder(on_deviation=lambda *found: pytest.fail(str(found)))
    assert list(decoder.feed(b"event: ping\n%b\n" % data)) == [PING]
