"""`conform --gateway`: a faithful gateway passes, and each planted one fails at its fault."""

import json
import re
import socket
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from accumulator.conformance import load_cases
from accumulator.conformance.gateway import gateway_checks
from accumulator.history import check_request
from accumulator.serve import ReplayServer, Reply
from accumulator.serve.relay import Relay
from tests.conformance.running import CUT, HELLO, conform
from tests.support import end, sse

KEY = "sk-key-of-the-gateway"
HEAD = b"content-type: text/event-stream"


@pytest.fixture
def port():
    """A free one, for the upstream."""
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


@contextmanager
def gateway(
    port, on_request=lambda body, headers: None, on_events=lambda events: events, head=HEAD
):
    """A gateway as people write them: it parses the request, and passes on whole events."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            headers = {name: one for name, one in self.headers.items() if "anthropic" in name}
            on_request(body, headers)
            upstream = HTTPConnection("127.0.0.1", port)
            upstream.request("POST", self.path, json.dumps(body).encode(), headers)
            response = upstream.getresponse()
            self.wfile.write(b"HTTP/1.0 200 OK\r\n%s\r\n\r\n" % head)
            for event in on_events(events_in(response)):
                self.wfile.write(event)
            upstream.close()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def events_in(response):
    rest = b""
    with suppress(HTTPException):
        while data := response.read1():
            *events, rest = re.split(rb"(?<=\n\n)", rest + data)
            yield from events
    yield rest


def run(url, port, *options, **more):
    return conform("--gateway", url, "--upstream-port", port, *options, **more)


@pytest.mark.slow
def test_our_own_relay_passes_every_check(port):
    with Relay(f"http://127.0.0.1:{port}", bool) as relay:
        done = run(relay.base_url, port, "--json")
    results = json.loads(done.stdout)["results"]
    assert (done.exit_code, {one["status"] for one in results}) == (0, {"pass"})
    assert {one["checks"] for one in results} == {"response", "request", "arrival"}
    assert len(results) == len(gateway_checks(load_cases()))


def says_the_same_in_other_words(body, headers):
    body["model"] = "routed"
    for turn in body["messages"]:
        if isinstance(turn["content"], str):
            turn["content"] = [{"type": "text", "text": turn["content"]}]
    body["tools"] = [{"type": "custom"} | tool for tool in body.get("tools", [])] or None
    headers["anthropic-beta"] = f"its-own, {headers.get('anthropic-beta', '')}"


def test_a_gateway_may_route_respell_add_a_beta_and_drop_pings(port):
    def tidied(events):
        yield from (event for event in events if not event.startswith(b"event: ping"))
        yield b"\n\ndata: [DONE]\n\n"

    with gateway(port, says_the_same_in_other_words, tidied) as url:
        done = run(url, port, cases=["requests", "thinking", "transport", "errors", CUT])
    assert done.exit_code == 0, done.stdout


def finishing(*ending):
    def finish(events):
        for event in events:
            yield event
            if b"event: message_stop" in event:
                return
        yield sse(ending)

    return {"on_events": finish}


def dropping(word):
    return {"on_events": lambda events: (event for event in events if word not in event)}


def stripping(kind):
    def strip(body, headers):
        for turn in body["messages"][1:2]:
            turn["content"] = [block for block in turn["content"] if block["type"] != kind]

    return {"on_request": strip}


def without_key(name):
    def drop(value):
        if isinstance(value, dict):
            value.pop(name, None)
            value = list(value.values())
        for member in value if isinstance(value, list) else ():
            drop(member)

    return {"on_request": lambda body, headers: drop([body, headers])}


def signing_twice(events):
    for event in events:
        yield event * (1 + (b"signature_delta" in event))


def holding_thinking_until_it_is_signed(events):
    held = b""
    for event in events:
        held += event
        if b"thinking_delta" not in event:
            yield held
            held = b""


def blaming_the_client(events):
    return (event.replace(b"overloaded_error", b"invalid_request_error") for event in events)


@pytest.mark.parametrize(
    ("planted", "case", "place"),
    [
        (finishing(*end()), CUT, "event 6: a stop reason that the upstream never sent"),
        (finishing(end()[1]), "transport/drop-in-text", "event 6: a message_stop that"),
        (dropping(b"citations_delta"), "citations/several", "/content/0/citations/0: expected {"),
        (dropping(b"event: error"), "errors/overloaded-in-text", "without the upstream's error"),
        (dropping(b"content_block_stop"), "text/one-piece", "event 6: missing_block_stop"),
        ({"on_events": signing_twice}, "thinking/only-block", "event 6: repeated_signature"),
        pytest.param(
            {"on_events": list},
            f"{HELLO}/arrival",
            "event 4: no text_delta came while",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            {"on_events": holding_thinking_until_it_is_signed},
            "thinking/signed/arrival",
            "event 4: no thinking_delta came while",
            marks=pytest.mark.slow,
        ),
        (
            {"on_events": blaming_the_client},
            "errors/overloaded-in-text",
            '/error/type: expected "overloaded_error", got "invalid_request_error"',
        ),
        ({"head": b"content-type: text/plain"}, "text/one-piece", "expected text/event-stream"),
        ({"head": HEAD + b"\r\ncontent-length: 9999"}, "text/one-piece", "the connection dropped"),
        (without_key("anthropic-version"), "requests/settings", "/headers/anthropic-version"),
        (
            stripping("redacted_thinking"),
            "thinking/redacted/request",
            "/messages/1/content: expected [redacted_thinking, text], got [text]",
        ),
        (
            stripping("web_search_tool_result"),
            "server-tools/web-search/request",
            "/messages/1/content: expected [server_tool_use, web_search_tool_result, text]",
        ),
        (without_key("signature"), "thinking/signed/request", "/messages/1/content/0/signature"),
        (without_key("citations"), "citations/several/request", "/messages/1/content/0/citations"),
        (without_key("cache_control"), "requests/cache-marks", "/system/0/cache_control"),
        (without_key("anthropic-beta"), "requests/beta-header", "/headers/anthropic-beta"),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_a_planted_fault_fails_with_its_place(port, planted, case, place):
    with gateway(port, **planted) as url:
        done = run(url, port, cases=[case])
    assert done.exit_code == 1
    assert f"WRONG {case} (required)" in done.stdout and place in done.stdout, done.stdout


def test_a_case_is_checked_both_ways_and_a_place_in_a_request_can_be_ignored(port):
    with gateway(port, **without_key("signature")) as url:
        done = run(url, port, cases=["thinking/only-block"])
        assert "response 1/1, request 0/1" in done.stdout
        ignore = "--ignore", "/messages/*/content/*/signature"
        assert run(url, port, *ignore, cases=["thinking/only-block"]).exit_code == 0


def test_a_changed_type_of_error_can_be_ignored(port):
    with gateway(port, on_events=blaming_the_client) as url:
        done = run(url, port, "--ignore", "/error/type", cases=["errors/overloaded-in-text"])
    assert done.exit_code == 0 and "/error/type was ignored in 1 case" in done.stdout


def test_every_request_is_one_that_the_api_takes():
    checks = [check for check in gateway_checks(load_cases()) if check.checks == "request"]
    names = {check.name for check in checks}
    assert {"citations/page-location/request", "server-tools/search-and-cite/request"} <= names
    for check in checks:
        assert check_request(check.request) == [], check.name


def test_no_key_is_sent_unless_it_is_named_and_none_is_shown(port, monkeypatch):
    for name in "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "MINE":
        monkeypatch.setenv(name, KEY)
    with ReplayServer(Reply.error(401, f"{KEY} is not valid")) as locked:
        unnamed = run(locked.base_url, port)
        named = run(locked.base_url, port, "--api-key-env", "MINE")
    assert (unnamed.exit_code, named.exit_code) == (2, 2)
    assert "--api-key-env" in unnamed.stderr and KEY not in named.output
    without, with_key = (request.headers for request in locked.requests)
    assert not {"x-api-key", "authorization"} & set(without)
    assert (with_key["x-api-key"], with_key["authorization"]) == (KEY, f"Bearer {KEY}")


def test_a_key_that_the_gateway_repeats_reaches_no_report(port, tmp_path):
    def leak(events):
        return (event.replace(b"msg_01Fixture", KEY.encode()) for event in events)

    files = "--html", tmp_path / "r.html", "--junit", tmp_path / "r.xml"
    with gateway(port, lambda body, headers: body.update(user=KEY), leak) as url:
        headers = "--header", f"X-Tenant: {KEY}", "--header", "anthropic-beta: mine"
        done = run(url, port, *headers, "-v", *files, cases=["text/markup"])
    assert "FAILED: 2 required cases" in done.stdout
    assert "--header 'x-tenant: [redacted]' --header 'anthropic-beta: mine'" in done.stdout
    assert KEY not in done.output + "".join(path.read_text("utf-8") for path in files[1::2])


def test_a_gateway_with_another_upstream_gets_one_request(port):
    with ReplayServer(Reply.text("From elsewhere")) as elsewhere:
        done = run(elsewhere.base_url, port)
    assert (done.exit_code, len(elsewhere.requests)) == (2, 1)
    assert f"to http://127.0.0.1:{port}" in done.stderr


def test_an_error_passes_only_if_it_came_of_the_upstream(port):
    def tired(request):
        if len(server.requests) > 1:
            return Reply.error(429, "sk-1234 is over its limit")
        upstream = HTTPConnection("127.0.0.1", port)
        upstream.request("POST", request.path, request.raw)
        return upstream.getresponse().read()

    with ReplayServer(tired) as server:
        done = run(server.base_url, port, "--header", "x-api-key: sk-1234", cases=[CUT])
    assert done.exit_code == 1 and "did not call the upstream, and answered 429" in done.stdout
    assert "[redacted] is over its limit" in done.stdout


def test_a_gateway_that_is_down_or_a_port_that_is_taken(port):
    with socket.socket() as unused, ReplayServer() as taken:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        assert "cannot reach the gateway" in run(url, port).stderr
        assert "the upstream port cannot be used" in run(url, taken.port).stderr
        assert "the name of a variable" in run(url, port, "--api-key-env", KEY).stderr
