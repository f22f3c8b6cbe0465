"""Every kind of source, the SDK's streams among them."""

import asyncio
import io
import json

import anthropic
import httpx2
import pytest

from accumulator import (
    FailedStream,
    IncompleteStream,
    InvalidStream,
    accumulate,
    accumulate_async,
    to_sdk_message,
)
from tests.support import block, call, chunked, delta, end, error, exact, message, sse, start, text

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
REQUEST = {"model": "model-a", "max_tokens": 9, "messages": []}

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
SDK_CALLS = {
    "create": lambda messages: messages.create(**REQUEST, stream=True),
    "stream": lambda messages: messages.stream(**REQUEST),
    "raw": lambda messages: messages.with_streaming_response.create(**REQUEST, stream=True),
}


class Served(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, data, then):
        self.data, self.then = data, then

    def __iter__(self):
        yield self.data
        if self.then:
            raise self.then

    async def __aiter__(self):
        for chunk in self:
            yield chunk


@pytest.fixture(params=[(c, a, b) for c in SDK_CALLS for a in (0, 1) for b in (0, 1)], ids=str)
def through_sdk(request):
    """Fold these bytes by way of each kind of call, sync and async, stable and beta."""
    name, is_async, is_beta = request.param

    def fold(data, then=None):
        headers = {"content-type": "text/event-stream"}
        response = httpx2.Response(200, headers=headers, stream=Served(data, then))
        transport = httpx2.MockTransport(lambda _: response)
        http = (httpx2.AsyncClient if is_async else httpx2.Client)(transport=transport)
        kind = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic
        client = kind(api_key="unused", http_client=http)
        source = SDK_CALLS[name]((client.beta if is_beta else client).messages)
        return asyncio.run(accumulate_async(source)) if is_async else accumulate(source)

    fold.call = name
    return fold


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


def test_the_streams_of_the_sdk_give_the_body(through_sdk):
    assert exact(through_sdk(DATA)) == exact(BODY)


def test_an_error_that_the_sdk_raises_is_a_failed_stream(through_sdk):
    with pytest.raises(FailedStream) as caught:
        through_sdk(sse([*EVENTS[:3], error()]))
    assert caught.value.error == error()["error"]
    assert caught.value.partial["content"][0]["thinking"] == "Hm"
    assert through_sdk.call == "raw" or isinstance(caught.value.__cause__, anthropic.APIError)


def test_a_dropped_connection_counts_only_before_the_stop_reason(through_sdk):
    with pytest.raises(IncompleteStream, match="connection was lost") as caught:
        through_sdk(sse(EVENTS[:-2]), then=httpx2.ReadError("reset"))
    assert caught.value.__cause__ is not None
    assert through_sdk(sse(EVENTS[:-1]), then=httpx2.ReadError("reset")) == BODY


def test_malformed_tool_input_stops_only_the_stream_helper(through_sdk):
    data = sse([start(), *call(0, '{"a": oops}'), *end()])
    if through_sdk.call == "stream":
        with pytest.raises(InvalidStream, match="the SDK could not read"):
            through_sdk(data)
    else:
        assert through_sdk(data)["content"][0]["input"] == {"INVALID_JSON": '{"a": oops}'}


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
