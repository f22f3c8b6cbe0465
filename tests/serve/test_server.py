"""The server over real sockets, mostly with the official SDK as its client."""

import asyncio
import json
import socket
from http.client import HTTPConnection
from threading import Barrier

import anthropic
import pytest

from accumulator import FailedStream, IncompleteStream, accumulate
from accumulator.serve import ReplayServer, Reply
from tests.support import ROOT, WEATHER

ASK = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
CONTENT = json.loads((ROOT / "docs/examples/weather.json").read_bytes())["content"]


@pytest.fixture
def server(replay_server):
    """The fixture that the package gives to every project."""
    return replay_server


@pytest.fixture
def client(server):
    with anthropic.Anthropic(base_url=server.base_url, api_key="sk-of-the-test") as client:
        yield client


def post(server, body=b"{}", path="/v1/messages", method="POST"):
    connection = HTTPConnection("127.0.0.1", server.port, timeout=60)
    try:
        connection.request(method, path, body)
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


@pytest.mark.parametrize("is_beta", [False, True])
def test_the_sdk_gets_the_same_both_ways(server, client, is_beta):
    messages = client.beta.messages if is_beta else client.messages
    server.add(WEATHER, Reply(WEATHER).drip(bytes=7))
    with_body = messages.create(**ASK)
    with messages.stream(**ASK) as stream:
        with_stream = stream.get_final_message()
    for answer in with_body, with_stream:
        assert answer.content[1].text == CONTENT[1]["text"]
        assert answer.content[2].input == CONTENT[2]["input"]
    assert [request.body for request in server.requests] == [ASK, ASK | {"stream": True}]


def test_the_sdk_retries_through_statuses(server, client):
    soon = {"retry-after-ms": "1"}
    server.add(Reply.error(529, headers=soon), Reply.error(429, headers=soon), Reply.text("Hi"))
    assert client.messages.create(**ASK).content[0].text == "Hi"
    assert len(server.requests) == 3


def test_a_status_has_the_error_body_of_the_api(server, client):
    server.add(Reply.error(400, "prompt is too long"))
    with pytest.raises(anthropic.BadRequestError) as raised:
        client.messages.create(**ASK, stream=True)
    error = {"type": "invalid_request_error", "message": "prompt is too long"}
    assert raised.value.body == {"type": "error", "error": error}


@pytest.mark.parametrize(
    ("reply", "ending", "cause"),
    [
        (Reply(WEATHER).cut(events=4), IncompleteStream, anthropic.APIConnectionError),
        (Reply(WEATHER).cut(events=4, cleanly=True), IncompleteStream, type(None)),
        (Reply(WEATHER).fail(events=4), FailedStream, type(None)),
    ],
)
def test_faults_in_mid_stream(server, client, reply, ending, cause):
    server.add(reply)
    with pytest.raises(ending) as raised:
        accumulate(client.messages.create(**ASK, stream=True))
    assert raised.value.partial["content"][0]["thinking"] == "A coat depends"
    assert isinstance(raised.value.__cause__, cause)


def test_a_stall_lasts_until_the_client_leaves(server, client):
    server.add(Reply(WEATHER).stall(events=1))
    with client.messages.create(**ASK, stream=True) as stream:
        assert next(stream).type == "message_start"
        assert not server.requests[0].abandoned.is_set()
    assert server.requests[0].abandoned.wait(60)


def test_a_timed_stall_goes_on(server, client):
    server.add(Reply(WEATHER).stall(0.01, events=1))
    assert accumulate(client.messages.create(**ASK, stream=True))["stop_reason"] == "tool_use"


def test_stopping_ends_a_stall():
    with ReplayServer(Reply(WEATHER).stall(events=1)) as server:
        client = anthropic.Anthropic(base_url=server.base_url, api_key="unused")
        stream = client.messages.create(**ASK, stream=True)
    with client, pytest.raises(IncompleteStream):
        accumulate(stream)


def test_counting_tokens_uses_up_no_reply(server, client):
    server.add(Reply.text("Hi"))
    server.count_tokens = lambda request: 41 + len(request.body["messages"])
    assert client.messages.count_tokens(model="m", messages=ASK["messages"]).input_tokens == 42
    assert client.messages.create(**ASK).content[0].text == "Hi"
    assert [request.counts_tokens for request in server.requests] == [True, False]


def test_the_key_is_kept_but_not_shown(server, client):
    server.add(Reply.text("Hi"))
    client.messages.create(**ASK)
    assert server.requests[0].headers["authorization"] == "Bearer sk-of-the-test"
    assert "sk-of-the-test" not in repr(server.requests)


@pytest.mark.parametrize(
    ("path", "prefix"),
    [
        ("/v1/messages?beta=true", ""),
        ("/text/two%20blocks/v1/messages", "text/two blocks"),
        ("/case/messages", "case"),
        ("/v1/projects/p/locations/l/publishers/anthropic/models/m:rawPredict", ""),
        ("/model/m/invoke", ""),
    ],
)
def test_a_function_sees_what_was_added_to_the_base_url(path, prefix):
    with ReplayServer(lambda request: {"prefix": request.prefix}) as server:
        assert json.loads(post(server, path=path)[1]) == {"prefix": prefix}


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ({}, 400, b"no reply left"),
        ({"body": b"{"}, 400, b"not JSON"),
        ({"body": b"[]"}, 400, b"not a JSON object"),
        ({"body": b"[" * 100_000}, 400, b"nested"),
        ({"body": b" " * (32 * 1024 * 1024 + 1)}, 413, b"request_too_large"),
        ({"path": "/v1/models"}, 404, b"POST /v1/messages"),
        ({"method": "GET"}, 404, b"POST /v1/messages"),
        ({"method": "HEAD"}, 404, b""),
    ],
)
def test_a_wrong_request_is_told_why(server, arguments, status, words):
    got, data = post(server, **arguments)
    assert got == status and words in data


def test_what_is_not_http_does_no_harm(server):
    with socket.create_connection(("127.0.0.1", server.port)) as raw:
        raw.sendall(b"hello\r\n\r\n")
        assert raw.recv(12) == b"HTTP/1.1 400"
    server.add(Reply.text("Hi"))
    assert post(server, body=iter([b"{", b"}"]))[0] == 200  # An iterable is sent chunked.


def test_an_exception_in_the_function_is_not_lost():
    def respond(request):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"), ReplayServer(respond) as server:
        status, _ = post(server)
    assert status == 500


def test_500_connections_at_once():
    resource = pytest.importorskip("resource")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    all_here = Barrier(500, timeout=120)

    def respond(request):
        all_here.wait()
        return {"echo": request.prefix}

    async def ask(number):
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        writer.write(b"POST /%d/v1/messages HTTP/1.0\r\ncontent-length: 2\r\n\r\n{}" % number)
        response = await reader.read()
        writer.close()
        return int(json.loads(response.partition(b"\r\n\r\n")[2])["echo"])

    async def ask_all():
        return await asyncio.gather(*map(ask, range(500)))

    with ReplayServer(respond) as server:
        assert asyncio.run(ask_all()) == list(range(500))
