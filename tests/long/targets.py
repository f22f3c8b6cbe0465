"""What the fuzzer calls. Each target takes any bytes, and fails if a promise is broken.

Not crashing is the least of those promises: chunks must not matter, and where the standard
library can read the input, we must read the same.
"""

import base64
import json
import struct
from binascii import crc32
from codecs import BOM_UTF8
from collections import defaultdict
from contextlib import suppress
from functools import partial

from accumulator import InvalidStream, StreamError, accumulate_all, check
from accumulator.live import chunks
from accumulator.live.preview import PreviewParser
from accumulator.wire import BedrockDecoder, JSONArrayDecoder, JSONLinesDecoder, SSEDecoder
from tests.support import WEATHER, call, chunked, end, error, outcome, sse, start, text

EVENTS = [start(), *text(0, "é\n", "\ud83d", "\ude00"), *call(1, '{"a": [1', ".5]}"), *end()]
CHUNK_HEADERS = b"\x0b:event-type\x07\x00\x05chunk\x0d:message-type\x07\x00\x05event"
ERROR_HEADERS = b"\x0d:message-type\x07\x00\x09exception\x0f:exception-type\x07\x00\x04busy"


def decoded(decoder_type, pieces):
    """The events that a decoder finds, and all else that it says, in order and with lines."""
    events, told = [], []

    def note(code, detail):
        told.append((code, decoder.line, len(events)))

    def refuse(code, detail):
        raise InvalidStream(code, detail)

    decoder = decoder_type(on_fault=refuse, on_deviation=note)
    try:
        for found in *(partial(decoder.feed, piece) for piece in pieces), decoder.close:
            for event in found():
                events.append(event)
                note("event", "")
        told.append(decoder.ended_inside_event)
    except InvalidStream as fault:
        note(fault.code, "")
    return events, told


def chunks_of(data):
    return chunked(data, 1 + crc32(data) % (len(data) // 20 + 5))


def events_however_chunked(decoder_type, data):
    whole = decoded(decoder_type, [data])
    assert repr(decoded(decoder_type, chunks_of(data))) == repr(whole)
    return whole[0]


def standard_json(data):
    """Raises ValueError unless this is strict JSON that is nested no more than a little."""
    if data.count(b"[") + data.count(b"{") > 150:
        raise ValueError("perhaps too deep")
    value = json.loads(data.decode())
    json.dumps(value, allow_nan=False)
    # A later member of the same name may have hidden a NaN or a 1e999.
    json.loads(data, parse_constant=int, parse_float=lambda number: int(float(number) * 0))
    return value


def standard_sse(data):
    """The events as the HTML standard reads them. Raises ValueError where we do more than it."""
    events, fields = [], defaultdict(list)
    for line in data.removeprefix(BOM_UTF8).splitlines():
        field, _, value = line.partition(b":")
        if field in (b"event", b"data"):
            fields[field].append(value.removeprefix(b" "))
        elif field not in (b"", b"id", b"retry"):
            raise ValueError("we look for a field further along such a line")
        elif fields and not line:
            event = standard_json(b"\n".join(fields[b"data"]))
            kind = event.get("type") if isinstance(event, dict) else None
            if not kind or [name.decode() for name in fields[b"event"]] not in ([], [kind]):
                raise ValueError("we reconcile an event's name with its type")
            events.append(event)
            fields.clear()
    if fields:
        raise ValueError("we read a last event that has no blank line")
    return events


def fuzz_sse(data):
    events = events_however_chunked(SSEDecoder, data)
    with suppress(ValueError):
        assert repr(events) == repr(standard_sse(data))


def fuzz_lines(data):
    events = events_however_chunked(JSONLinesDecoder, data)
    with suppress(ValueError):
        expected = [standard_json(line) for line in data.splitlines() if line.strip()]
        assert repr(events) == repr(expected)


def fuzz_array(data):
    events = events_however_chunked(JSONArrayDecoder, data)
    with suppress(ValueError):
        expected = standard_json(data)
        if isinstance(expected, list) and all(isinstance(one, dict) for one in expected):
            assert repr(events) == repr(expected)


def frame(headers, payload):
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    body = prelude + struct.pack(">I", crc32(prelude)) + headers + payload
    return body + struct.pack(">I", crc32(body))


def event_frame(data):
    return frame(CHUNK_HEADERS, b'{"bytes":"%b"}' % base64.b64encode(data))


def fuzz_bedrock(data):
    """No fuzzer guesses a CRC, so the input is also tried inside frames that are sound."""
    events_however_chunked(BedrockDecoder, data)
    headers, _, payload = data.partition(b"|")
    events_however_chunked(BedrockDecoder, frame(headers, payload) * 2)
    events = events_however_chunked(BedrockDecoder, event_frame(payload) * 2)
    with suppress(ValueError):
        assert repr(events) == repr([standard_json(payload)] * 2)


def live_outcome(data):
    try:
        *_, done = chunks(data)
    except StreamError as failure:
        return failure.code, failure.event_number, failure.line, failure.partial
    return done.message


def fuzz_any(data):
    """The decoder that recognises the format, with the fold and the live view behind it."""
    expected = repr(outcome(data))
    assert repr(outcome(chunks_of(data))) == expected
    live = live_outcome(data)
    # Unless it is shown live, a reply of Claude Code is held back, in case it is tried again.
    if isinstance(live, dict) or b"stream_event" not in data:
        assert repr(live) == expected
    check(data)
    with suppress(StreamError):
        list(accumulate_all(data))


def last_preview(fragments):
    parser = PreviewParser()
    growths = [growth for fragment in fragments for growth in parser.feed(fragment)]
    return growths[-1].preview() if growths else None, parser.is_broken


def fuzz_tool_input(data):
    """The preview parser, and the fold's reading of an input that the token limit cut."""
    raw = data.decode(errors="replace")
    preview = last_preview([raw])
    assert repr(last_preview(chunked(raw, 1 + crc32(data) % 9))) == repr(preview)
    folded = outcome([start(), *call(0, raw), *end("max_tokens")])
    with suppress(ValueError):
        if isinstance(expected := standard_json(data), dict):
            assert repr(preview) == repr((expected, False))
            assert repr(folded["content"][0]["input"]) == repr(expected)


def seeds():
    lines = [json.dumps(event).encode() for event in EVENTS]
    wrapped = [b'{"type":"stream_event","event":%b}' % line for line in lines]
    by_format = {
        "sse": [WEATHER.read_bytes(), sse(EVENTS), sse([error()]).replace(b"\n", b"\r\n")],
        "lines": [b"\n".join(lines), b"\r\n".join(wrapped)],
        "array": [json.dumps(EVENTS, indent=1).encode(), json.dumps(EVENTS[:2]).encode()],
        "bedrock": [
            b"".join(map(event_frame, lines)),
            ERROR_HEADERS + b'|{"message":"Busy"}',
            CHUNK_HEADERS + b'|{"bytes":"e30="}',
            b"|" + lines[0],
        ],
    }
    saved = [b"HTTP/2 200\r\nx: y\r\n\r\n" + sse(EVENTS), sse(EVENTS).decode().encode("utf-16")]
    return by_format | {
        "any": [seed for some in by_format.values() for seed in some] + saved,
        "tool-input": [rb'{"a": [1, -2.5e3, true, null], "b": {"c": "\u00e9\ud83d\ude00\n"}}'],
    }


TARGETS = {
    "sse": fuzz_sse,
    "lines": fuzz_lines,
    "array": fuzz_array,
    "bedrock": fuzz_bedrock,
    "any": fuzz_any,
    "tool-input": fuzz_tool_input,
}
