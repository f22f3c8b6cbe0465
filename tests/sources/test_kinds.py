"""Every kind of source but the SDK's streams, and the ways in which one can break."""

import asyncio
import errno
import http.client
import io
import json
import ssl

import anthropic
import httpx2
import pytest

from accumulator import (
    IncompleteStream,
    accumulate,
    accumulate_async,
    to_sdk_message,
)
from tests.support import block, call, chunked, delta, end, exact, message, sse, start, text

CITATION = {"type": "char_location", "cited_text": "x", "document_title": None}
EVENTS = [
    start(),
    block(0, "thinking", thinking="", signature=""),
    delta(0, "thinking_delta", thinking="Hm"),
    delta(0, "signature_delta", signature="c2ln"),
    text(0)[-1],
    block(1, "text", text="", citations=[]),
    delta(1, "citations_delta", citation=CITATION),
    *text(1, "é", "b")[1:],
    *call(2, '{"q"', ":1.0}"),
    *end(),
]
DATA = sse(EVENTS)
BODY = message(
    {"type": "thinking", "thinking": "Hm", "signature": "c2ln"},
    {"type": "text", "text": "éb", "citations": [CITATION]},
    {"type": "tool_use", "id": "toolu_1", "name": "find", "input": {"q": 1.0}},
)

SOURCES = {
    "bytes": lambda: DATA,
    "bytearray": lambda: bytearray(DATA),
    "memoryview": lambda: memoryview(DATA),
    "str": DATA.decode,
    "binary file": lambda: io.BytesIO(DATA),
    "text file": lambda: io.StringIO(DATA.decode()),
    "chunks": lambda: chunked(DATA, 5),
    "text chunks": lambda: chunked(DATA.decode(), 5),
    "events": lambda: EVENTS,
    "boto3": lambda: [{"chunk": {"bytes": json.dumps(event).encode()}} for event in EVENTS],
    "body": lambda: BODY,
    "the SDK's body": lambda: to_sdk_message(BODY),
    "response": lambda: httpx2.Response(200, content=DATA),
}


@pytest.mark.parametrize("name", SOURCES)
def test_each_source_gives_the_body(name):
    assert exact(accumulate(SOURCES[name]())) == exact(BODY)
    assert exact(asyncio.run(accumulate_async(SOURCES[name]()))) == exact(BODY)


def test_a_path_is_opened(tmp_path):
    with pytest.raises(FileNotFoundError):
        accumulate(tmp_path / "reply")
    (tmp_path / "reply").write_bytes(DATA)
    assert accumulate(tmp_path / "reply") == BODY
    assert asyncio.run(accumulate_async(tmp_path / "reply")) == BODY


def test_a_mistake_of_the_caller_is_not_blamed_on_the_stream():
    async def chunks():
        yield DATA

    with pytest.raises(ZeroDivisionError):
        accumulate(1 / 0 for _ in "x")
    with pytest.raises(TypeError, match="use the async function"):
        accumulate(chunks())
    with pytest.raises(TypeError, match="NoneType"):
        accumulate(None)


@pytest.mark.parametrize("beta", [False, True])
def test_a_body_becomes_the_message_of_the_sdk(beta):
    body = BODY | {"novel": [None]}
    converted = to_sdk_message(body, beta=beta)
    assert (converted.content[1].text, converted.usage.output_tokens) == ("éb", 7)
    assert json.loads(converted.to_json(warnings=False)) == body


def test_a_text_file_that_is_cut_inside_a_character_is_incomplete():
    with pytest.raises(IncompleteStream):
        accumulate(io.TextIOWrapper(io.BytesIO(sse(EVENTS[:3]) + b'data: {"\xc3'), "utf-8"))


REQUEST = httpx2.Request("POST", "http://127.0.0.1")
REFUSED = httpx2.Response(401, request=REQUEST)


def breaking(events, trouble):
    yield sse(events)
    raise trouble


@pytest.mark.parametrize(
    "trouble",
    [
        OSError(errno.ENOSPC, "No space left on device"),
        OSError("the log cannot be written"),
        BrokenPipeError(),
        EOFError(),
        httpx2.HTTPStatusError("401", request=REQUEST, response=REFUSED),
        httpx2.UnsupportedProtocol("no scheme"),
        anthropic.AuthenticationError("401", response=REFUSED, body={"type": "error"}),
    ],
    ids=repr,
)
@pytest.mark.parametrize("events", [[], EVENTS[:3], EVENTS[:-1], EVENTS], ids=len)
def test_the_callers_own_trouble_keeps_its_type_at_any_point(events, trouble):
    with pytest.raises(type(trouble)):
        accumulate(breaking(events, trouble))
    with pytest.raises(type(trouble)):
        asyncio.run(accumulate_async(breaking(events, trouble)))


@pytest.mark.parametrize(
    "trouble",
    [
        ConnectionResetError(),
        TimeoutError(),
        OSError(errno.EHOSTUNREACH, "No route to host"),
        ssl.SSLEOFError(),
        http.client.IncompleteRead(b""),
        httpx2.ReadTimeout("silence"),
        httpx2.RemoteProtocolError("closed"),
        anthropic.APIConnectionError(request=REQUEST),
    ],
    ids=repr,
)
def test_a_lost_connection_ends_the_stream(trouble):
    with pytest.raises(IncompleteStream, match="connection was lost") as caught:
        accumulate(breaking(EVENTS[:3], trouble))
    assert caught.value.__cause__ is trouble
    assert accumulate(breaking(EVENTS[:-1], trouble)) == BODY


def test_deltas_that_came_one_a_chunk_are_all_in_the_partial():
    def one_by_one():
        yield from (sse([event]) for event in [start(), *text(0, *"abc" * 100)[:-1]])
        raise ConnectionResetError

    async def awaited():
        for chunk in one_by_one():
            yield chunk

    for fold in lambda: accumulate(one_by_one()), lambda: asyncio.run(accumulate_async(awaited())):
        with pytest.raises(IncompleteStream) as caught:
            fold()
        assert caught.value.partial["content"][0]["text"] == "abc" * 100
        assert (caught.value.event_number, caught.value.line) == (302, 905)
