import gzip
import json
import socket
import subprocess
import sys
from contextlib import contextmanager

import anthropic
import pytest

from accumulator import FailedStream, IncompleteStream, accumulate
from accumulator.cli.serve.replies import replies_in
from accumulator.conformance.cases import load_case
from accumulator.equivalence.pair import Pair
from accumulator.serve import ReplayServer, Reply, Request
from accumulator.serve.catalog import Catalog
from tests.support import WEATHER, end, invoke, message, sse, start, text

ASK = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}


@contextmanager
def serving(*arguments):
    """A client of the running command, and the command's output."""
    command = [sys.executable, "-m", "accumulator", "serve", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process:
        try:
            line = process.stdout.readline()
            url = json.loads(line)["base_url"] if "--json" in arguments else line.split()[-1]
            with anthropic.Anthropic(base_url=url, api_key="sk-of-the-test") as client:
                yield client, process.stdout
        finally:
            process.kill()


def says(words):
    return message({"type": "text", "text": words})


def test_fixtures_are_picked_by_model_or_by_base_url():
    case = load_case("tools/one-call")
    with serving() as (client, output):
        assert client.messages.create(**ASK).to_dict() == load_case("text/hello").message
        assert output.readline() == "POST /v1/messages 'm' 'Hi' -> text/hello\n"
        assert client.messages.create(**ASK | {"model": case.name}).to_dict() == case.message
        by_url = client.with_options(base_url=f"{client.base_url}/{case.name}")
        with by_url.messages.with_streaming_response.create(**ASK, stream=True) as response:
            assert response.read() == case.stream
        with pytest.raises(anthropic.NotFoundError, match="no reply is named 'nothing'"):
            client.with_options(base_url=f"{client.base_url}/nothing").messages.create(**ASK)


def test_files_take_turns_and_a_recorded_request_gets_its_own_answer(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(says("A")))
    recorded = ASK | {"system": "Recorded"}
    stream = sse([start(), *text(0, "stream"), *end()])
    Pair(recorded | {"temperature": 0}, says("body"), says("body"), stream).save(tmp_path / "r/b")
    with serving(tmp_path / "a.json", tmp_path / "r") as (client, _):
        assert accumulate(client.messages.create(**recorded, stream=True)) == says("stream")
        assert client.messages.create(**recorded).to_dict() == says("body")
        turns = [client.messages.create(**ASK).content[0].text for _ in range(3)]
    assert turns == ["A", "body", "A"]


def test_a_status_for_the_first_requests_and_a_log_without_keys():
    arguments = "--status", 529, "--header", "retry-after-ms: 1", "--times", 2, "--json"
    servers = [{"name": "s", "authorization_token": "token-of-the-test"}]
    with serving(WEATHER, *arguments) as (client, output):
        answer = client.messages.create(**ASK, extra_body={"mcp_servers": servers})
        lines = [output.readline() for _ in range(3)]
    assert answer.stop_reason == "tool_use"
    assert [json.loads(line)["status"] for line in lines] == [529, 529, 200]
    assert json.loads(lines[0])["body"]["messages"] == ASK["messages"]
    assert "of-the-test" not in "".join(lines)


@pytest.mark.parametrize(
    ("arguments", "ending"),
    [
        (["--cut-after", 4, "--drip-bytes", 50], IncompleteStream),
        (["--error-after", 4, "--drip", 0], FailedStream),
    ],
)
def test_faults_in_mid_stream(arguments, ending):
    with serving(WEATHER, *arguments) as (client, _), pytest.raises(ending) as raised:
        accumulate(client.messages.create(**ASK, stream=True))
    assert raised.value.partial["content"][0]["thinking"] == "A coat depends"


@pytest.mark.parametrize(("fault", "status"), [("--error-after", 529), ("--cut-after", None)])
def test_the_log_has_the_status_that_the_client_got(fault, status):
    with serving(WEATHER, fault, 2, "--json") as (client, output):
        with pytest.raises(anthropic.APIError) as raised:
            client.with_options(max_retries=0).messages.create(**ASK)
        logged = json.loads(output.readline())["status"]
    assert logged == getattr(raised.value, "status_code", None) == status


def test_the_log_marks_a_prompt_that_it_shortens():
    with serving(WEATHER) as (client, output):
        client.messages.create(**ASK | {"messages": [{"role": "user", "content": "a" * 99}]})
        assert output.readline().endswith(f" '{'a' * 59}… -> weather\n")


def test_a_recorded_request_is_known_though_its_secret_was_not_recorded():
    catalog = Catalog()
    catalog.add("other", Reply.text("Other"))
    recorded = ASK | {"mcp_servers": [{"authorization_token": "[redacted]"}]}
    catalog.add("recorded", Reply.text("Recorded"), request=recorded)
    sent = json.dumps(recorded).replace("[redacted]", "token-of-the-test").encode()
    assert catalog.choose(Request("POST", "/v1/messages", {}, sent))[0] == "recorded"


def test_the_recordings_of_one_request_come_in_turn_and_the_nearest_goes_first():
    catalog, streamed = Catalog(), ASK | {"stream": True}
    recorded = {"other": streamed | {"model": "n"}, "body": ASK, "cut": streamed, "retry": streamed}
    for name, request in recorded.items():
        catalog.add(name, Reply.text(name), request=request)
    asked = [streamed, ASK, streamed, streamed, ASK | {"model": "n"}, ASK | {"model": "new"}]
    requests = [Request("POST", "/v1/messages", {}, json.dumps(one).encode()) for one in asked]
    names = [catalog.choose(request)[0] for request in requests]
    assert names == ["cut", "body", "retry", "cut", "other", "other"]


def transcript(path, *turns):
    """Claude Code's. A turn is a prompt or the block of a reply, after the number of its parent."""
    lines = []
    for number, (parent, said) in enumerate(turns, 1):
        line = {"type": "user", "message": {"role": "user", "content": said}}
        if isinstance(said, dict):
            body = message(said) | {"id": f"msg_{number}", "stop_reason": None}
            line = {"type": "assistant", "message": body}
        lines.append(line | {"uuid": str(number), "parentUuid": str(parent) if parent else None})
    path.write_text("".join(json.dumps(line | {"sessionId": "s"}) + "\n" for line in lines))
    return path


def stop_reasons(reply):
    """As the SDK gets them, unstreamed and streamed."""
    found = []
    with ReplayServer(reply) as server:
        client = anthropic.Anthropic(base_url=server.base_url, api_key="unused", max_retries=0)
        try:
            found.append(client.messages.create(**ASK).stop_reason)
        except anthropic.APIConnectionError:
            found.append("cut")
        try:
            found.append(accumulate(client.messages.create(**ASK, stream=True))["stop_reason"])
        except IncompleteStream:
            found.append("cut")
    return found


HALF = {"type": "text", "text": "The dose is 1"}
INTERRUPTION = "[Request interrupted by user]"


def test_a_reply_logged_without_a_stop_reason_is_whole_unless_the_log_shows_a_cut(tmp_path):
    call = {"type": "tool_use", "id": "toolu_1", "name": "ls", "input": {}}
    turns = [(0, "Hi"), (1, HALF), (1, HALF), (3, INTERRUPTION), (4, HALF), (5, "Go"), (6, call)]
    catalog = replies_in((str(transcript(tmp_path / "log.jsonl", *turns)),), None)
    replies = [
        catalog.choose(Request("POST", f"/{name}/v1/messages", {}, b"{}"))[1]
        for name in catalog.names
    ]
    expected = "cut", "cut", "end_turn", "tool_use"  # The user went back from the first.
    assert list(map(stop_reasons, replies)) == [[one, one] for one in expected]


@pytest.mark.parametrize(("then", "expected"), [("Thanks", "end_turn"), (INTERRUPTION, "cut")])
def test_a_path_may_hold_a_log_of_one_such_reply(tmp_path, then, expected):
    log = transcript(tmp_path / "log.jsonl", (0, "Hi"), (1, HALF), (2, then))
    assert stop_reasons(Reply(log)) == [expected, expected]


def test_a_stream_in_a_directory_is_read_as_it_is_alone(tmp_path):
    (tmp_path / "a.sse").write_bytes(WEATHER.read_bytes().decode().encode("utf-16"))
    (tmp_path / "empty.sse").touch()
    with serving(tmp_path) as (client, _):
        assert accumulate(client.messages.create(**ASK, stream=True)) == accumulate(WEATHER)


@pytest.mark.parametrize(
    "options",
    [
        "--header a:b",
        "--error-type api_error",
        "--times 1",
        "--message 1",
        "--status 429 --cut-after 0",
    ],
)
def test_an_option_that_would_do_nothing_is_refused(options):
    result = invoke("serve", "--list", *options.split())
    assert result.exit_code == 2 and f"Error: {options.split()[0]} " in result.stderr


def har(*bodies):
    """Each answers the request whose system prompt is its number."""
    entries = [
        {
            "request": {
                "method": "POST",
                "url": "https://api.invalid/v1/messages",
                "postData": {"text": json.dumps(ASK | {"system": str(number)})},
            },
            "response": {"status": 200, "content": {"text": body}},
        }
        for number, body in enumerate(bodies, 1)
    ]
    return json.dumps({"log": {"version": "1.2", "entries": entries}}).encode()


def test_a_capture_answers_each_recorded_request_or_gives_the_message_that_is_picked(tmp_path):
    (file := tmp_path / "chat.har").write_bytes(
        har(WEATHER.read_text("utf-8"), json.dumps(says("B")))
    )
    assert invoke("serve", "--list", file).stdout == "chat/1\nchat/2\n"
    with serving(file) as (client, _):
        assert client.messages.create(**ASK, system="2").to_dict() == says("B")
        assert client.messages.create(**ASK, system="1").to_dict() == accumulate(WEATHER)
    with serving(file, "--message", 2) as (client, _):
        assert accumulate(client.messages.create(**ASK, system="1", stream=True)) == says("B")
    beyond = invoke("serve", "--list", file, "--message", 3)
    assert beyond.exit_code == 2 and "there is no message 3" in beyond.stderr


@pytest.mark.parametrize("packed", [bytes, gzip.compress])
def test_a_path_may_hold_a_capture_of_one_response_and_may_be_gzipped(tmp_path, packed):
    for data in WEATHER.read_bytes(), har(WEATHER.read_text("utf-8")):
        (file := tmp_path / "saved").write_bytes(packed(data))
        assert WEATHER.read_bytes() in Reply(file).actions(is_streamed=True)


def test_the_names_are_listed():
    result = invoke("serve", "--list", str(WEATHER), str(WEATHER))
    assert result.stdout == "weather\nweather-2\n"


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "empty"),
        (b"<html>Bad gateway</html>", "an HTML page"),
        (json.dumps(message(stop_reason=None)).encode(), "no stop reason"),
    ],
)
def test_a_file_that_cannot_be_served_is_refused_at_once(data, words):
    result = invoke("serve", "--list", "-", input=data)
    assert result.exit_code == 2 and words in result.stderr


def test_a_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        result = invoke("serve", str(WEATHER), "--port", port)
    assert result.exit_code == 2 and "choose another --port" in result.stderr
