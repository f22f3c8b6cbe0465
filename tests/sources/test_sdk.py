"""The SDK's own calls. CI also runs this file with older SDKs."""

import asyncio
import gc
import gzip
import inspect
import sys
from importlib import import_module
from itertools import chain, product
from pathlib import Path

import anthropic
import pytest

from accumulator import (
    FailedStream,
    IncompleteStream,
    InvalidStream,
    accumulate,
    accumulate_async,
    check,
    text_stream,
)
from accumulator.history import History
from tests.sources.test_kinds import BODY, DATA, EVENTS
from tests.support import bedrock, call, end, error, exact, message, sse, start, stop, text

VERSION = tuple(map(int, anthropic.__version__.split(".")[:2]))
httpx = import_module("httpx2" if VERSION >= (1, 0) else "httpx")
needs_recent_sdk = pytest.mark.skipif(VERSION < (2, 25), reason="needs anthropic 2.25")

REQUEST = {"model": "model-a", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
CALLS = {
    "create": lambda messages: messages.create(**REQUEST, stream=True),
    "stream": lambda messages: messages.stream(**REQUEST),
    "raw": lambda messages: messages.with_streaming_response.create(**REQUEST, stream=True),
}
# With a token given, none of them looks for credentials.
CLIENTS = {
    "Anthropic": {"api_key": "dummy"},
    "AnthropicBedrock": {"aws_region": "eu-west-1"},
    "AnthropicVertex": {"access_token": "dummy", "region": "europe-west1", "project_id": "p"},
}
if "api_key" in inspect.signature(anthropic.AnthropicBedrock).parameters:
    CLIENTS["AnthropicBedrock"] |= {"api_key": "dummy"}
else:
    CLIENTS["AnthropicBedrock"] |= {"aws_access_key": "dummy", "aws_secret_key": "dummy"}


class Served(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, chunks, then=None):
        self.chunks, self.then, self.is_closed = chunks, then, False

    def __iter__(self):
        yield from self.chunks
        if self.then:
            raise self.then

    async def __aiter__(self):
        for chunk in self:
            yield chunk

    def close(self):
        self.is_closed = True

    async def aclose(self):
        self.close()


def client_for(*bodies, kind="Anthropic", is_async=False, headers=None, **options):
    left, headers = iter(bodies), {"content-type": "text/event-stream", **(headers or {})}

    def respond(request):
        body = next(left)
        given = {"content": body} if isinstance(body, bytes) else {"stream": body}
        return httpx.Response(200, headers=headers, **given)

    http = (httpx.AsyncClient if is_async else httpx.Client)(transport=httpx.MockTransport(respond))
    make = getattr(anthropic, "Async" * is_async + kind)
    return make(base_url="http://127.0.0.1:9", http_client=http, **CLIENTS[kind], **options)


def by_event(events):
    return Served([sse([event]) for event in events])


@pytest.fixture(params=product(CALLS, ["sync", "async"], ["stable", "beta"]), ids="-".join)
def through_sdk(request):
    name, manner, part = request.param

    def fold(*bodies, **options):
        client = client_for(*bodies, is_async=manner == "async", **options)
        messages = (client.beta if part == "beta" else client).messages
        if name == "stream" and not hasattr(messages, "stream"):  # In old SDKs, for the clouds.
            messages = client.messages
        source = CALLS[name](messages)
        return asyncio.run(accumulate_async(source)) if manner == "async" else accumulate(source)

    return fold


@pytest.mark.parametrize("kind", CLIENTS)
def test_each_call_of_each_client_gives_the_body_and_closes_its_response(through_sdk, kind):
    encode = bedrock if kind == "AnthropicBedrock" else sse
    served = Served([encode([event]) for event in EVENTS])
    assert exact(through_sdk(served, kind=kind)) == exact(BODY)
    assert served.is_closed


def test_a_response_may_be_compressed_or_already_loaded(through_sdk):
    assert through_sdk(Served([gzip.compress(DATA)]), headers={"content-encoding": "gzip"}) == BODY
    assert through_sdk(DATA) == BODY


def test_nothing_is_lost_to_the_sdks_own_fold(through_sdk):
    events = [start(), *call(0, '{"a": oops}'), *text(1, "Half")[:-1], stop(1, incomplete=True)]
    body = through_sdk(by_event([*events, *end()]))
    assert [block["input"] for block in body["content"]] == [{"INVALID_JSON": '{"a": oops}'}]
    assert body["incomplete_content"][0]["text"] == "Half"


def test_an_error_event_is_a_failed_stream(through_sdk):
    served = by_event([*EVENTS[:3], error(), *EVENTS[3:]])
    with pytest.raises(FailedStream) as caught:
        through_sdk(served)
    assert (caught.value.error, served.is_closed) == (error()["error"], True)
    assert caught.value.partial["content"][0]["thinking"] == "Hm"


def test_a_dropped_connection_counts_only_before_the_stop_reason(through_sdk):
    with pytest.raises(IncompleteStream, match="connection was lost") as caught:
        through_sdk(Served([sse(EVENTS[:-2])], then=httpx.ReadError("reset")))
    assert caught.value.__cause__ is not None
    assert through_sdk(Served([sse(EVENTS[:-1])], then=httpx.ReadError("reset"))) == BODY


@pytest.mark.parametrize("name", ["create", "stream"])
@pytest.mark.parametrize("taken", [1, 3, 100])
def test_a_stream_that_was_read_before_gives_no_body(name, taken):
    retried = [start(id="msg_0"), *text(0, "a")[:2], *EVENTS]
    with CALLS[name](client_for(by_event(retried)).messages) as stream:
        list(zip(range(taken), stream, strict=False))
        with pytest.raises(InvalidStream, match="was read before"):
            accumulate(stream)


def test_the_sdks_events_are_a_source_too():
    stream = CALLS["create"](client_for(by_event(EVENTS)).messages)
    assert exact(accumulate(chain([next(stream)], stream))) == exact(BODY)
    with pytest.raises(FailedStream) as caught:
        accumulate(iter(CALLS["create"](client_for(by_event([start(), error()])).messages)))
    assert isinstance(caught.value.__cause__, anthropic.APIStatusError)
    bad_input = by_event([start(), *call(0, '{"a": oops}'), *end()])
    with CALLS["stream"](client_for(bad_input).messages) as stream:
        assert [found.code for found in check(iter(stream))] == ["sdk_refused"]


def test_the_helper_still_gives_its_final_message():
    with CALLS["stream"](client_for(by_event(EVENTS)).messages) as stream:
        assert list(text_stream(stream)) == ["é", "b"]
        assert stream.get_final_message().content[1].text == "éb"


def test_the_helper_gives_it_after_a_lost_connection_or_a_break_too():
    served = Served([DATA[:-9]], then=httpx.ReadError("reset"))
    with CALLS["stream"](client_for(served).messages) as stream:
        assert accumulate(stream) == BODY
        assert stream.get_final_message().content[1].text == "éb"
    with CALLS["stream"](client_for(by_event(EVENTS)).messages) as stream:
        assert next(text_stream(stream)) == "é"
        assert stream.get_final_message().content[1].text == "éb"

    async def awaited():
        async with CALLS["stream"](client_for(by_event(EVENTS), is_async=True).messages) as stream:
            assert await accumulate_async(stream) == BODY
            return await stream.get_final_message()

    assert asyncio.run(awaited()).content[1].text == "éb"


def test_a_watcher_keeps_its_own_error_and_the_sdks():
    def watching(events, is_full):
        for event in events:
            if is_full:
                raise OSError("the disk is full")
            yield event

    events = [start(), *call(0, '{"a": oops}'), *end("tool_use")]
    with CALLS["stream"](client_for(by_event(events)).messages) as stream:
        stream._iterator = watching(stream._iterator, is_full=False)
        assert accumulate(stream)["stop_reason"] == "tool_use"
        with pytest.raises(ValueError):
            stream.get_final_message()
    with CALLS["stream"](client_for(by_event(events)).messages) as stream:
        stream._iterator = watching(stream._iterator, is_full=True)
        with pytest.raises(OSError, match="is full"):
            accumulate(stream)


@pytest.mark.parametrize("name", CALLS)
def test_history_records_each_call(name, tmp_path):
    with History(tmp_path / "chat.db") as history:
        history.record("trip", CALLS[name](client_for(by_event(EVENTS)).messages))
        assert exact(history.turns("trip")[0].message) == exact(BODY)


def test_a_patch_that_watches_the_events_still_sees_them():
    stream, seen = CALLS["create"](client_for(by_event(EVENTS)).messages), []
    stream._iterator = (seen.append(event.type) or event for event in stream._iterator)
    assert exact(accumulate(stream)) == exact(BODY)
    assert seen == [event["type"] for event in EVENTS]


def test_the_conversation_loop_says_which_sdk_it_needs(monkeypatch):
    from accumulator.extras import needs_recent_sdk

    monkeypatch.setattr(anthropic, "__version__", "1.17.0")
    with pytest.raises(
        ImportError, match=r"a loop needs anthropic 2\.25 or later, and this is 1\.17"
    ):
        needs_recent_sdk("a loop").__enter__()
    monkeypatch.undo()
    if VERSION < (2, 25):
        with pytest.raises(ImportError, match="pip install --upgrade anthropic"):
            import_module("accumulator.conversation")


@needs_recent_sdk
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("name", ["create", "stream"])
def test_the_stream_that_middleware_makes_is_the_one_that_is_read(name, is_async):
    from anthropic.lib.middleware import BetaAutoResumeMiddleware

    first = [start(), *text(0, "One."), *end("pause_turn")]
    first[-2]["delta"]["stop_details"] = {
        "type": "pause_turn",
        "resumption": {"type": "available", "token": "t"},
    }
    second = [start(id="msg_2"), *text(0, "Two."), *end()]
    middleware = [BetaAutoResumeMiddleware(max_resumes=1)]
    client = client_for(by_event(first), by_event(second), is_async=is_async, middleware=middleware)
    source = CALLS[name](client.beta.messages)
    body = asyncio.run(accumulate_async(source)) if is_async else accumulate(source)
    assert [block["text"] for block in body["content"]] == ["One.", "Two."]


@pytest.fixture
def traced():
    """The client's option that turns tracing on, and a function that gives the one span."""
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return {"open_telemetry": {"tracer_provider": provider}}, lambda: exporter.get_finished_spans()[
        -1
    ]


@needs_recent_sdk
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("name", ["create", "stream"])
@pytest.mark.parametrize("served", [lambda: by_event(EVENTS), lambda: DATA], ids=["live", "loaded"])
def test_a_span_gets_what_it_gets_without_us(traced, name, is_async, served):
    option, span = traced
    with CALLS[name](client_for(served(), **option).messages) as stream:
        list(stream)
    expected = span()
    source = CALLS[name](client_for(served(), is_async=is_async, **option).messages)
    body = asyncio.run(accumulate_async(source)) if is_async else accumulate(source)
    assert exact(body) == exact(BODY)
    assert span() is not expected
    assert span().attributes.keys() == expected.attributes.keys()
    assert span().attributes["gen_ai.usage.output_tokens"] == 7
    assert span().status.status_code == expected.status.status_code


@needs_recent_sdk
def test_tracing_changes_no_result(traced, through_sdk):
    option, _ = traced
    bad = call(0, '{"a": oops', "}")
    body = through_sdk(by_event([start(), *bad, *text(1, "a"), *end()]), **option)
    unparsed = bad[0]["content_block"] | {"input": {"INVALID_JSON": '{"a": oops}'}}
    assert body == message(unparsed, {"type": "text", "text": "a"})
    with pytest.raises(FailedStream):
        through_sdk(by_event([*EVENTS[:3], error()]), **option)
    with pytest.raises(IncompleteStream, match="connection was lost"):
        through_sdk(Served([sse(EVENTS[:3])], then=httpx.ReadError("reset")), **option)


@pytest.mark.parametrize("name", CALLS)
def test_no_async_generator_is_left_for_the_event_loop_to_close(name):
    async def left_open():
        left = []
        sys.set_asyncgen_hooks(finalizer=left.append)
        client = client_for(by_event(EVENTS), is_async=True)
        assert await accumulate_async(CALLS[name](client.messages)) == BODY
        gc.collect()
        return [
            one.__name__
            for one in left
            if "accumulator" in Path(one.ag_code.co_filename).parts[-3:]
        ]

    assert asyncio.run(left_open()) == []
