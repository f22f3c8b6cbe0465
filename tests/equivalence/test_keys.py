"""A key goes only to its own server, and into no report or recording."""

import json

import httpx2
import pytest

from accumulator import accumulate
from accumulator.equivalence import connect
from accumulator.serve import ReplayServer, Reply
from accumulator.wire import to_sse
from accumulator.wire.to_events import to_events
from tests.equivalence.support import ASK, HELLO, called, run_against, said
from tests.support import invoke, message

KEY = "sk-ant-made-up-for-this-test"


def headers_seen(server):
    assert server.requests
    return json.dumps([request.headers for request in server.requests])


def test_with_a_key_the_default_is_a_cheap_model_of_anthropic(monkeypatch):
    seen = []

    def answer(request):
        seen.append(request)
        is_streamed = json.loads(request.content).get("stream")
        content = to_sse(to_events(HELLO)) if is_streamed else json.dumps(HELLO).encode()
        return httpx2.Response(200, content=content)

    def connect_to_mock(*arguments, **options):
        mock = httpx2.Client(transport=httpx2.MockTransport(answer))
        return connect(*arguments, **options).with_options(http_client=mock)

    monkeypatch.setattr("accumulator.cli.equivalence.connect", connect_to_mock)
    outcome = invoke("equivalence", env={"ANTHROPIC_API_KEY": KEY})
    assert (outcome.exit_code, len(seen)) == (0, 24) and KEY not in outcome.output
    for request in seen:
        assert request.url == "https://api.anthropic.com/v1/messages"
        assert request.headers["authorization"] == f"Bearer {KEY}"
        assert json.loads(request.content)["model"] == "claude-haiku-4-5"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ANTHROPIC_API_KEY", KEY),
        ("ANTHROPIC_AUTH_TOKEN", KEY),
        ("ANTHROPIC_CUSTOM_HEADERS", f"x-api-key: {KEY}\nX-Other: {KEY}\nauthorization: {KEY}"),
    ],
)
def test_the_key_of_the_environment_is_not_sent_to_another_server(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with ReplayServer(HELLO) as server:
        assert run_against(server).exit_code == 0
    assert KEY not in headers_seen(server)


def test_a_key_that_is_named_for_a_server_is_sent_to_it(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", f"{KEY}\n")
    with ReplayServer(HELLO) as server:
        run_against(server, "--api-key-env", "ANTHROPIC_API_KEY")
    headers = server.requests[0].headers
    assert (headers["authorization"], headers["x-api-key"]) == (f"Bearer {KEY}", KEY)


def test_the_environment_may_name_the_server_of_its_key(monkeypatch):
    with ReplayServer(HELLO) as named, ReplayServer(HELLO) as other:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", named.base_url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        invoke("equivalence", "--only", "text")
        run_against(other)
    assert KEY in headers_seen(named) and KEY not in headers_seen(other)


def test_a_redirect_is_not_followed(monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    with ReplayServer(HELLO) as other:
        moved = Reply(b"", status=307, headers={"location": f"{other.base_url}/v1/messages"})
        with ReplayServer(moved) as server:
            outcome = run_against(server, "--api-key-env", "MY_KEY")
    assert (outcome.exit_code, other.requests) == (2, []) and "redirect" in outcome.output


@pytest.mark.parametrize("key", [KEY, "sk-1234"])
def test_a_key_that_an_error_repeats_is_hidden(monkeypatch, key):
    monkeypatch.setenv("MY_KEY", key)
    with ReplayServer(Reply.error(401, f"the key {key} is wrong")) as server:
        outcome = run_against(server, "--api-key-env", "MY_KEY", "--json")
    assert key not in outcome.output and "the key [redacted] is wrong" in outcome.stdout


def test_a_password_in_the_url_is_hidden_as_it_travels_too():
    with ReplayServer(lambda r: Reply.error(401, r.headers["authorization"])) as server:
        url = server.base_url.replace("//", "//me:hunter2@")
        outcome = invoke("equivalence", "--base-url", url, "--model", "m", "--json")
    assert "401: Basic [redacted]" in outcome.stdout and "hunter2" not in outcome.output


def test_a_key_that_no_header_can_carry_is_not_shown(monkeypatch):
    monkeypatch.setenv("MY_KEY", f"{KEY}\nand more")
    with ReplayServer(HELLO) as server:
        outcome = run_against(server, "--api-key-env", "MY_KEY")
    assert outcome.exit_code == 2 and KEY not in outcome.output


def test_no_secret_is_recorded_though_the_server_repeats_them_all(monkeypatch, tmp_path):
    secrets = [KEY, "secret-of-header", "secret-of-mcp", "secret-of-url"]
    monkeypatch.setenv("MY_KEY", KEY)
    request = ASK | {"mcp_servers": [{"name": "s", "authorization_token": "secret-of-mcp"}]}
    with ReplayServer(message(said(" ".join(secrets)))) as server:
        outcome = invoke(
            *("equivalence", "--request", "-", "--record", tmp_path, "--api-key-env", "MY_KEY"),
            *("--base-url", server.base_url.replace("//", "//me:secret-of-url@")),
            *("--header", "Proxy-Authorization: Bearer secret-of-header"),
            input=json.dumps(request),
        )
    assert outcome.exit_code == 0
    assert server.requests[0].body["mcp_servers"] == request["mcp_servers"]
    written = outcome.output + "".join(file.read_text() for file in tmp_path.glob("stdin/*"))
    assert [secret for secret in secrets if secret in written] == []
    folded = accumulate(tmp_path / "stdin/stream.sse")  # There they were spread over deltas.
    assert folded["content"] == [said(" ".join(["[redacted]"] * 4))]


@pytest.mark.parametrize("block", [said(f"It is {KEY}."), called({"key": KEY})])
@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (lambda events: events, None),
        (lambda events: events[1:], "no_message_start"),
        (lambda events: events[:-3], "incomplete"),
        (lambda events: [*events[:-3], {"type": "error", "error": {"type": "x"}}], "failed"),
    ],
)
def test_a_key_in_the_deltas_of_a_bad_stream_is_hidden_and_the_fault_is_kept(
    monkeypatch, tmp_path, block, spoil, code
):
    monkeypatch.setenv("MY_KEY", KEY)
    body = message(block)
    events = spoil(to_events(body, fragment_size=5))
    with ReplayServer(Reply(events, body=body)) as server:
        outcome = run_against(server, "--api-key-env", "MY_KEY", "--record", tmp_path, "--json")
    [result] = json.loads(outcome.stdout)["results"]
    assert ((result["fault"] or {}).get("code"), result["differences"]) == (code, [])
    lines = (tmp_path / "text/stream.sse").read_text().splitlines()
    deltas = [json.loads(line[5:]).get("delta", {}) for line in lines if line.startswith("data:")]
    joined = "".join(delta.get("text", delta.get("partial_json", "")) for delta in deltas)
    assert len(deltas) == len(events) and "[redacted]" in joined and "made-up" not in joined


def test_a_key_in_events_that_span_lines_is_hidden(monkeypatch, tmp_path):
    monkeypatch.setenv("MY_KEY", KEY)
    body = message(said(KEY))
    stream = to_sse(to_events(body)).replace(b',"delta"', b',\ndata: "delta"')
    with ReplayServer(Reply(stream, body=body)) as server:
        run_against(server, "--api-key-env", "MY_KEY", "--record", tmp_path)
    assert accumulate(tmp_path / "text/stream.sse")["content"] == [said("[redacted]")]


def test_a_key_in_a_header_of_any_name_or_in_the_path_is_hidden():
    def refuse(request):
        seen = request.path, request.headers["x-vk"], request.headers["anthropic-beta"]
        return Reply.error(403, " ".join(seen))

    with ReplayServer(refuse) as server:
        outcome = run_against(
            *(server, "--base-url", f"{server.base_url}/a/0123456789abcdef"),
            *("--header", f"X-VK: {KEY}", "--header", "anthropic-beta: a-long-name-2025-01-01"),
        )
    assert "/a/[redacted]/v1/messages [redacted] a-long-name-2025-01-01" in outcome.stdout


def test_an_author_is_no_secret(tmp_path):
    request = ASK | {"metadata": {"author": "Amundsen"}}
    with ReplayServer(HELLO) as server:
        options = "--base-url", server.base_url, "--request", "-", "--record", tmp_path
        invoke("equivalence", *options, input=json.dumps(request))
    assert "Amundsen" in (tmp_path / "stdin/request.json").read_text()


def test_a_stand_in_key_that_is_a_word_leaves_the_recording_whole(monkeypatch, tmp_path):
    monkeypatch.setenv("MY_KEY", "anything")
    with ReplayServer(body := message(said("Ask me anything."))) as server:
        run_against(server, "--api-key-env", "MY_KEY", "--record", tmp_path)
    assert accumulate(tmp_path / "text/stream.sse") == body
