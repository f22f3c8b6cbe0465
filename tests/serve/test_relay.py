"""`serve --upstream`: bytes pass as they come, and keys go to the upstream alone."""

import gzip
import json
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import zlib
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, IncompleteRead
from queue import SimpleQueue
from threading import Barrier, Thread

import anthropic
import pytest

from accumulator import accumulate
from accumulator.cli.serve.replies import replies_in
from accumulator.cli.serve.traffic import report
from accumulator.history import History
from accumulator.serve import ReplayServer, Reply
from accumulator.serve.relay import Relay
from tests.support import WEATHER, end, invoke, message, sse, start, text

ASK = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
STREAMED = json.dumps(ASK | {"stream": True}).encode()
STREAM = WEATHER.read_bytes()
KEY = "sk-key-of-the-test-0123456789"


@contextmanager
def relaying(replies, path=""):
    """The upstream, the relay, and a queue of the exchanges that have ended."""
    ended = SimpleQueue()
    with ReplayServer(replies) as upstream, Relay(upstream.base_url + path, ended.put) as relay:
        yield upstream, relay, ended


def post(server, body=STREAMED, headers=None, target="/v1/messages", method="POST"):
    connection = HTTPConnection("127.0.0.1", server.port, timeout=30)
    connection.request(method, target, body, (headers or {}) | {"connection": "close"})
    return connection.getresponse()


def saved(reply, folder, path="", **request):
    """The one entry of the HAR file of one exchange."""
    with relaying(reply, path) as (_, relay, ended):
        with suppress(IncompleteRead):
            post(relay, **request).read()
        report(ended.get(timeout=30), relay.upstream, folder, as_json=False)
    [file] = folder.iterdir()
    [entry] = json.loads(file.read_bytes())["log"]["entries"]
    return entry


def test_the_request_and_the_response_pass_unchanged():
    reply = Reply(STREAM, headers={"request-id": "req_1", "set-cookie": "a=b"})
    headers = {"x-api-key": KEY, "anthropic-beta": "a,b", "accept-encoding": "br, gzip"}
    with relaying(reply, "/base/v1/") as (upstream, relay, _):
        response = post(relay, b" " + STREAMED, headers, "/v1/messages?beta=true")
        assert (response.read(), response.getheader("request-id")) == (STREAM, "req_1")
    [request] = upstream.requests
    assert (request.target, request.raw) == ("/base/v1/messages?beta=true", b" " + STREAMED)
    assert request.headers == headers | {
        "accept-encoding": "gzip",
        "connection": "close",
        "content-length": str(len(request.raw)),
        "host": f"127.0.0.1:{upstream.port}",
    }


def test_the_sdk_keeps_its_connection_through_streams_bodies_and_errors():
    replies = [STREAM, Reply.error(529, headers={"retry-after-ms": "1"}), STREAM]
    with relaying(replies) as (_, relay, _):
        client = anthropic.Anthropic(base_url=relay.base_url, api_key=KEY)
        assert accumulate(client.messages.create(**ASK, stream=True)) == accumulate(STREAM)
        assert client.messages.create(**ASK).to_dict() == accumulate(STREAM)


def test_half_an_event_is_not_held_back_and_a_client_that_leaves_stops_the_upstream():
    with relaying(Reply(STREAM).stall(bytes=30)) as (upstream, relay, ended):
        with post(relay) as response:
            assert response.read(30) == STREAM[:30]
        assert upstream.requests[0].abandoned.wait(30)
        exchange = ended.get(timeout=30)
    assert (exchange.content(), exchange.trouble) == (STREAM[:30], "the client left")


def test_a_cut_stays_a_cut():
    with relaying(Reply(STREAM).cut(bytes=700)) as (_, relay, _), post(relay) as response:
        with pytest.raises(IncompleteRead) as raised:
            response.read()
        assert raised.value.partial == STREAM[:700]


def test_200_streams_at_once_pass_byte_for_byte():
    together = Barrier(200, timeout=60)

    def reply(request):
        together.wait()
        return Reply(STREAM + b": %d\n\n" % request.body["n"]).drip(bytes=997)

    def fetch(n):
        return post(relay, b'{"stream": true, "n": %d}' % n).read() == STREAM + b": %d\n\n" % n

    with relaying(reply) as (_, relay, _), ThreadPoolExecutor(200) as pool:
        assert all(pool.map(fetch, range(200)))


def test_only_the_upstream_is_ever_called(monkeypatch):
    with ReplayServer(STREAM) as other:
        monkeypatch.setenv("HTTP_PROXY", other.base_url)
        elsewhere = f"{other.base_url}/v1/messages"
        with relaying(Reply(b"", status=307, headers={"location": elsewhere})) as (_, relay, _):
            targets = "/v1/messages", elsewhere, elsewhere.removeprefix("http:")
            assert [post(relay, target=target).status for target in targets] == [307, 400, 307]
    assert other.requests == []


def test_an_upstream_that_is_down_gives_the_apis_error():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with Relay(f"http://127.0.0.1:{unused.getsockname()[1]}", bool) as relay:
            response = post(relay)
            assert response.status == 502
            assert "cannot reach 127.0.0.1" in json.load(response)["error"]["message"]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
@pytest.mark.parametrize("is_trusted", [True, False])
def test_an_upstream_with_tls_gets_the_key_only_if_it_is_trusted(tmp_path, monkeypatch, is_trusted):
    pem, key, heard = tmp_path / "cert.pem", tmp_path / "key.pem", []
    make = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", pem, "-keyout", key]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    if is_trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem, key)

    def serve():
        with suppress(OSError), context.wrap_socket(listener.accept()[0], server_side=True) as tls:
            while STREAMED not in b"".join(heard):
                heard.append(tls.recv(9999))
            tls.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n" % (len(STREAM) * 50))
            tls.sendall(STREAM * 50)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        Thread(target=serve, daemon=True).start()
        with Relay(f"https://127.0.0.1:{listener.getsockname()[1]}", bool) as relay:
            answer = post(relay, headers={"x-api-key": KEY}).read()
    assert (KEY.encode() in b"".join(heard)) == is_trusted
    assert answer == STREAM * 50 if is_trusted else b"certificate verify failed" in answer


# Recording


@pytest.mark.parametrize(
    "stream",
    [STREAM.replace(b"\n", b"\r\n"), b"\xef\xbb\xbf" + STREAM[:500], STREAM[:500] + b"\xe6\x9d"],
    ids=["crlf", "cut", "cut-in-a-character"],
)
def test_a_recording_holds_the_exact_bytes(tmp_path, stream):
    entry = saved(Reply(stream).cut(bytes=len(stream)), tmp_path, headers={"x-api-key": KEY})
    content = entry["response"]["content"]
    is_binary = content.get("encoding") == "base64"
    assert (b64decode(content["text"]) if is_binary else content["text"].encode()) == stream
    assert is_binary == stream.endswith(b"\x9d")
    assert entry["request"]["postData"]["text"].encode() == STREAMED
    assert entry["comment"] == "the upstream broke off"


@pytest.mark.parametrize(
    ("encoding", "packed"),
    [
        ("gzip", gzip.compress(STREAM)),
        ("gzip", gzip.compress(STREAM[:600]) + gzip.compress(STREAM[600:])),
        ("deflate", zlib.compress(STREAM)),
        ("deflate", zlib.compress(STREAM)[2:-4]),
    ],
    ids=["gzip", "gzip-in-two-members", "deflate", "bare-deflate"],
)
def test_a_compressed_stream_passes_compressed_and_is_checked_and_saved_plain(
    tmp_path, capsys, encoding, packed
):
    reply = Reply(packed, headers={"content-encoding": encoding})
    with relaying(reply) as (_, relay, ended):
        assert post(relay).read() == packed
        report(ended.get(timeout=30), relay.upstream, tmp_path, as_json=False)
    [file] = tmp_path.iterdir()
    [entry] = json.loads(file.read_bytes())["log"]["entries"]
    assert entry["response"]["content"]["text"].encode() == STREAM
    assert capsys.readouterr().out == f"POST /v1/messages 'm' 'Hi' streamed -> 200, ok, {file}\n"


def test_no_key_or_cookie_is_saved_or_logged_even_if_the_upstream_repeats_it(tmp_path, capsys):
    places = "key", "bearer", "cookie", "query", "path", "mcp", "set-cookie"
    secret = {place: f"secret-of-the-{place}-0123" for place in places}
    pieces = [piece for value in secret.values() for piece in (value[:5], value[5:] + " ")]
    stream = sse([start(), *text(0, *pieces), *end()]) + b"data: " + secret["key"].encode()
    headers = {
        "x-api-key": secret["key"],
        "authorization": f"Bearer {secret['bearer']}",
        "cookie": f"a={secret['cookie']}; b=1",
        "x-tenant": "secret-of-the-header",
    }
    body = ASK | {"stream": True, "mcp_servers": [{"authorization_token": secret["mcp"]}]}
    entry = saved(
        Reply(stream, headers={"set-cookie": f"c={secret['set-cookie']}; Path=/"}),
        tmp_path,
        f"/{secret['path']}",
        body=json.dumps(body | {"messages": [{"content": secret["key"]}]}).encode(),
        headers=headers,
        target=f"/v1/messages?beta=true&k={secret['query']}",
    )
    assert "t-of-the" not in json.dumps(entry) + capsys.readouterr().out
    assert entry["request"]["url"].endswith("/[redacted]/v1/messages?beta=true&k=%5Bredacted%5D")
    assert accumulate(entry["response"]["content"]["text"])["content"][0]["text"].split() == [
        "[redacted]"
    ] * len(places)


def sending(**settings):
    return {"body": json.dumps(ASK | settings).encode()}


def to_mcp(url):
    return sending(mcp_servers=[{"type": "url", "name": "s", "url": url}])


WITH_A_TOKEN = sending(mcp_servers=[{"authorization_token": "hush-1"}])["body"]
PLACES = {
    "any-header": {"headers": {"x-vk": "hush-0123456789abcdef"}},
    "json-in-a-header": {"headers": {"x-config": '{"api_key":"hush-0123456789abcdef"}'}},
    "short-key": {"headers": {"x-api-key": "hush-1"}},
    "cookie": {"headers": {"cookie": 'a=1; session="hush/123="'}},
    "clients-path": {"target": "/hush-0123456789abcdef/v1/messages"},
    "short-in-the-query": {"target": "/v1/messages?api_key=hush-1"},
    "escaped-in-the-query": {"target": "/v1/messages?k=hush%2F0123456789%2Babcdef"},
    "mcp-password": to_mcp("https://me:hush-1@mcp.invalid"),
    "mcp-path": to_mcp("https://mcp.invalid/s/hush-0123456789abcdef/mcp"),
    "mcp-query": to_mcp("https://mcp.invalid/mcp?token=hush-1"),
    "tools-header": sending(tools=[{"headers": {"Authorization": "Bearer hush-1"}}]),
    "compressed": {"body": gzip.compress(WITH_A_TOKEN), "headers": {"content-encoding": "gzip"}},
}


@pytest.mark.parametrize("place", PLACES)
def test_a_key_is_hidden_wherever_it_was_sent_though_an_error_repeats_it(tmp_path, capsys, place):
    def repeat(request):
        return Reply.error(401, f"{request.target} {request.headers} {request.body}")

    entry = saved(repeat, tmp_path, **PLACES[place])
    assert json.loads(entry["request"]["postData"]["text"])["messages"] == ASK["messages"]
    assert "[redacted]" in json.loads(entry["response"]["content"]["text"])["error"]["message"]
    assert "hush" not in json.dumps(entry) + capsys.readouterr().out


def test_a_short_key_is_hidden_in_an_error_event(tmp_path, capsys):
    reply = Reply(STREAM).fail("api_error", "sk-1234 has no budget", events=3)
    entry = saved(reply, tmp_path, headers={"x-api-key": "sk-1234"})
    printed = capsys.readouterr().out
    assert "[redacted] has no budget" in printed and "sk-1234" not in json.dumps(entry)


def test_a_request_that_cannot_be_searched_for_keys_is_not_saved(tmp_path):
    entry = saved(STREAM, tmp_path, body=WITH_A_TOKEN + b",")
    assert "hush" not in json.dumps(entry) and "left out" in entry["request"]["postData"]["comment"]


def test_what_only_looks_like_a_key_is_recorded_as_it_came(tmp_path, capsys):
    model, session = "claude-sonnet-4-6", "0b6f3a52-7c1e-4d0a-9e55-3f2a1c7d8e90"
    link = "https://mcp.invalid/modelcontextprotocol/python-sdk"
    stream = sse([start(), *text(0, f"Ask {model} anything in /tmp/{session} on {link}"), *end()])
    headers = {"x-api-key": "anything", "x-model": model, "x-claude-code-session-id": session}
    schema = {"properties": {"key": {"default": "a"}}, "default": {"token": "b"}}
    tools = [{"name": "t", "input_schema": schema}]
    request = sending(model=model, stream=True, mcp_servers=[{"url": link}], tools=tools)
    target = f"/v1/projects/a-project-of-some-length/models/{model}:streamRawPredict"
    entry = saved(stream, tmp_path, headers=headers | {"referer": link}, target=target, **request)
    assert entry["response"]["content"]["text"].encode() == stream
    assert entry["request"]["postData"]["text"].encode() == request["body"]
    assert entry["request"]["url"].endswith(target) and "200, ok" in capsys.readouterr().out


def test_another_endpoint_is_passed_on_and_not_saved(tmp_path, capsys):
    with relaying([]) as (_, relay, ended):
        assert post(relay, None, target="/v1/models", method="GET").read()
        report(ended.get(timeout=30), relay.upstream, tmp_path, as_json=False)
    assert (capsys.readouterr().out, list(tmp_path.iterdir())) == ("GET /v1/models -> 404\n", [])


def test_a_folder_that_has_gone_is_reported_and_serving_goes_on(tmp_path, capsys):
    with relaying(STREAM) as (_, relay, ended):
        post(relay).read()
        report(ended.get(timeout=30), relay.upstream, tmp_path / "gone", as_json=False)
    printed = capsys.readouterr()
    assert "was not saved: No such file" in printed.err and printed.out.endswith("200, ok\n")


# The command


@contextmanager
def watching(upstream, *arguments):
    words = ["serve", "--port", "0", "--json", "--upstream", upstream.base_url, *arguments]
    command = [sys.executable, "-m", "accumulator", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            url = json.loads(process.stdout.readline())["base_url"]
            yield anthropic.Anthropic(base_url=url, api_key=KEY), process
        finally:
            process.kill()


def test_findings_are_logged_files_sort_in_order_and_a_kill_loses_nothing(tmp_path):
    gap = sse([start(), *text(3, "Hi"), *end()])
    replies = [gap, message(), Reply(STREAM).stall(events=2)]
    with ReplayServer(replies) as upstream, watching(upstream, "--record", tmp_path / "r") as both:
        client, process = both
        assert len(list(client.messages.create(**ASK, stream=True))) == 6
        client.messages.create(**ASK)
        next(unfinished := client.messages.create(**ASK, stream=True))
        process.send_signal(signal.SIGTERM)
        lines = sorted(map(json.loads, process.stdout), key=lambda line: line["file"])
        unfinished.close()
    codes = [[finding["code"] for finding in line["findings"]] for line in lines]
    assert codes == [["index_gap"], [], ["incomplete"]]
    assert lines[2]["trouble"] == "the server was stopped"
    files = sorted((tmp_path / "r").iterdir())
    assert [line["file"] for line in lines] == list(map(str, files))
    assert not [file for file in files if KEY in file.read_text() or file.stat().st_mode & 0o77]


def test_the_other_commands_read_what_was_recorded(tmp_path):
    cut, folder = STREAM[:900] + "東".encode()[:2], tmp_path / "traffic"
    folder.mkdir()
    replies = [STREAM, Reply(cut).cut(bytes=len(cut)), Reply.error(529)]
    questions = [json.dumps(ASK | {"stream": True, "system": word}).encode() for word in "abc"]
    with relaying(replies) as (_, relay, ended):
        for question in questions:
            with suppress(IncompleteRead):
                post(relay, question, {"x-api-key": KEY}).read()
            report(ended.get(timeout=30), relay.upstream, folder, as_json=False)
    whole, broken, refused = sorted(folder.iterdir())

    assert json.loads(invoke("fold", whole).stdout) == accumulate(STREAM)
    assert [invoke("fold", file).exit_code for file in (broken, refused)] == [3, 4]
    assert invoke("check", whole).exit_code == 0
    assert "Tromsø" in invoke("explain", whole).stdout
    assert invoke("history", "import", tmp_path / "chat.db", whole, "--into", "a").exit_code == 0
    with History(tmp_path / "chat.db") as history:
        assert history.messages("a")[-1]["content"] == accumulate(STREAM)["content"]

    assert invoke("serve", "--list", folder).stdout.split() == [whole.stem, broken.stem]
    catalog = replies_in((str(folder),), None)
    with ReplayServer(lambda request: catalog.choose(request)[1]) as server:
        assert [post(server, one).read() for one in questions[1::-1]] == [cut, STREAM]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--record here", "--record needs --upstream"),
        ("--upstream http://127.0.0.1:1 --drip 1", "takes no file or disruption"),
        ("--upstream 127.0.0.1:1", "must look like http://"),
        ("--upstream http://127.0.0.1:99999", "must look like http://"),
        ("--upstream http://me:hunter2@127.0.0.1:1", "send a key in a header"),
        ("--upstream http://localhost:8787", "own address"),
    ],
)
def test_a_wrong_call_names_its_cause(options, cause):
    result = invoke("serve", *options.split())
    assert result.exit_code == 2 and cause in result.stderr and "hunter2" not in result.stderr
