"""Servers that keep a stream open after its message, over real sockets."""

import asyncio
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain, repeat
from urllib.request import urlopen

import anthropic
import pytest

from accumulator import (
    IncompleteStream,
    InvalidStream,
    StreamError,
    accumulate,
    accumulate_async,
    check,
)
from accumulator.sources import patience
from tests.sources.test_kinds import BODY, DATA, EVENTS
from tests.sources.test_sdk import CALLS, needs_recent_sdk, traced  # noqa: F401
from tests.support import SHARED, exact, needs_shared, sse, start

PING = sse([{"type": "ping"}])


class Gateway(ThreadingHTTPServer):
    """Sends its `chunks`, and then does as `after` says: "end", "silence" or "pings"."""

    chunks, after = (DATA,), "end"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.connections, self.was_left = set(), threading.Event()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.server.connections.add(self.client_address)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        ending = {"end": [b""], "silence": [], "pings": repeat(PING)}[self.server.after]
        with suppress(OSError):
            for chunk in chain(self.server.chunks, ending):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
                threading.Event().wait(0.002)
            if self.server.after == "end":
                return
            self.rfile.read(1)
        self.close_connection = True
        self.server.was_left.set()

    def log_message(self, *_):
        pass


@pytest.fixture
def gateway(monkeypatch):
    monkeypatch.setattr(patience, "SECONDS_WITHOUT_NEWS", 0.1)
    with Gateway() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture(params=[(c, m) for c in CALLS for m in ("sync", "async")], ids="-".join)
def fold(request, gateway):
    """Folds this many responses through one client, which would wait for ever."""
    name, manner = request.param
    options = {"base_url": gateway.url, "api_key": "dummy", "timeout": None}

    async def awaited(times):
        async with anthropic.AsyncAnthropic(**options) as client:
            return [await accumulate_async(CALLS[name](client.messages)) for _ in range(times)]

    def blocking(times):
        with anthropic.Anthropic(**options) as client:
            return [accumulate(CALLS[name](client.messages)) for _ in range(times)]

    return blocking if manner == "sync" else lambda times: asyncio.run(awaited(times))


@pytest.fixture
def short_wait(monkeypatch):
    monkeypatch.setattr(patience, "SECONDS_AFTER_MESSAGE_STOP", 0.05)


@pytest.fixture
def long_wait(monkeypatch):
    monkeypatch.setattr(patience, "SECONDS_AFTER_MESSAGE_STOP", 60)


@pytest.mark.parametrize(
    ("events", "after"), [(EVENTS, "silence"), (EVENTS, "pings"), (EVENTS[:-1], "pings")]
)
def test_a_stream_that_is_held_open_is_left(gateway, fold, short_wait, events, after):
    gateway.chunks, gateway.after = [sse(events)], after
    assert fold(1) == [BODY]
    assert gateway.was_left.wait(60)


def test_a_connection_whose_stream_ends_is_used_again(gateway, fold, long_wait):
    assert fold(3) == [BODY] * 3
    assert len(gateway.connections) == 1


def test_what_follows_message_stop_is_still_seen(gateway, fold, long_wait):
    gateway.chunks = [DATA, sse([start(id="msg_2")])]
    with pytest.raises(InvalidStream, match="another message follows"):
        fold(1)


@pytest.mark.parametrize("after", ["pings", "silence"])
def test_a_response_of_another_client_is_left_too(gateway, short_wait, after):
    gateway.after = after
    with urlopen(gateway.url, b"{}") as response:
        assert accumulate(response) == BODY


@pytest.mark.parametrize("events", [EVENTS, EVENTS[:-1]])
def test_a_flood_of_pings_from_any_source_ends(events):
    assert accumulate(chain([sse(events)], repeat(PING * 1000))) == BODY


def test_pings_in_place_of_the_usage_leave_the_message_incomplete():
    reason_alone = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}
    with pytest.raises(IncompleteStream, match="its usage"):
        accumulate(chain([sse([start(), reason_alone])], repeat(PING * 1000)))


def test_a_generator_runs_to_its_end_in_the_callers_thread():
    threads = []

    def teed():
        yield DATA
        threads.append(threading.current_thread())

    assert accumulate(teed()) == BODY
    assert threads == [threading.current_thread()]


@needs_shared
@pytest.mark.parametrize(
    "path", sorted(SHARED.glob("reported/servers/*.sse")), ids=lambda p: p.stem
)
def test_each_reported_server(gateway, short_wait, path):
    case = json.loads(path.with_suffix(".json").read_bytes())
    gateway.chunks, gateway.after = [path.read_bytes()], case.get("after", "end")
    with anthropic.Anthropic(base_url=gateway.url, api_key="dummy", timeout=None) as client:
        try:
            outcome, body = "complete", accumulate(CALLS["create"](client.messages))
        except StreamError as error:
            outcome, body = error.code, error.partial
    assert (outcome, exact(body)) == (case["outcome"], exact(case["message"]))
    assert check(path) or not case.get("finding")


def test_a_slow_ending_is_read_as_long_as_it_brings_news(monkeypatch):
    monkeypatch.setattr(patience, "SECONDS_WITHOUT_NEWS", 0)
    reason = EVENTS[-2] | {"usage": {"output_tokens": 1}}
    usage = sse([{"type": "message_delta", "usage": {"output_tokens": 7}}])
    ending = [PING, PING, usage, PING, usage[:9], usage[9:], PING, sse(EVENTS[-1:])]
    assert accumulate(iter([sse([*EVENTS[:-2], reason]), *ending]), strict=True) == BODY


@needs_recent_sdk
@pytest.mark.parametrize("name", ["create", "stream"])
def test_a_stream_that_is_held_open_behind_middleware_is_left(gateway, short_wait, name):
    from anthropic.lib.middleware import BetaFallbackState, BetaRefusalFallbackMiddleware

    gateway.after = "silence"
    middleware = [BetaRefusalFallbackMiddleware([{"model": "model-b"}])]
    client = anthropic.Anthropic(base_url=gateway.url, api_key="dummy", middleware=middleware)
    with client, BetaFallbackState():
        assert accumulate(CALLS[name](client.beta.messages)) == BODY


@needs_recent_sdk
def test_under_tracing_we_read_on_where_the_sdk_gives_up(gateway, short_wait, traced):  # noqa: F811
    option, span = traced
    gateway.after = "silence"
    with anthropic.Anthropic(base_url=gateway.url, api_key="dummy", **option) as client:
        assert accumulate(CALLS["create"](client.messages)) == BODY
        assert span().status.status_code.name == "OK"
        gateway.chunks = [
            sse(EVENTS[:3]),
            b"event: message_delta\ndata: [DONE]\n\n",
            sse(EVENTS[3:]),
        ]
        assert accumulate(CALLS["create"](client.messages)) == BODY
