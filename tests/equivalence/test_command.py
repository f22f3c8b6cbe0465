"""`equivalence` against replayed servers, and `diff` on files."""

import json
import socket
from itertools import count

import httpx2
import pytest

from accumulator.equivalence import builtin_requests, check_equivalence, connect
from accumulator.serve import ReplayServer, Reply
from accumulator.wire import to_sse
from accumulator.wire.to_events import to_events
from tests.equivalence.support import ASK, HELLO, called, run_against, said, two_faced
from tests.support import WEATHER, invoke, message

NO_RETRY = {"x-should-retry": "false"}
PLANTED = {
    "a lost space": (message(said("a b")), message(said("ab")), "/content/0/text"),
    "1 and 1.0": (message(called({"n": 1})), message(called({"n": 1.0})), "/content/0/input/n"),
    "a missing null": (message(stop_details=None), message(), "/stop_details"),
    "input": (message(called({"id": "a"})), message(called({"id": "b"})), "/content/0/input/id"),
}


def only_result(outcome):
    [result] = json.loads(outcome.stdout)["results"]
    return result


def test_the_built_in_requests_go_twice_unstreamed_and_once_streamed():
    with ReplayServer(lambda request: Reply.text("Hi")) as server:
        outcome = invoke("equivalence", "--base-url", f"{server.base_url}/v1/", "--model", "m")
    assert outcome.exit_code == 0 and outcome.stdout.endswith("\n8 equal\n")
    assert outcome.stdout.count("called no tool") == 3 and "did not think" in outcome.stdout
    assert "Making 24 calls" in outcome.stderr
    assert [r.is_streamed for r in server.requests] == [False, False, True] * 8
    sent = {
        (r.path, r.body["temperature"], r.headers["anthropic-version"]) for r in server.requests
    }
    assert sent == {("/v1/messages", 0, "2023-06-01")}


@pytest.mark.parametrize(("body", "streamed", "pointer"), PLANTED.values(), ids=PLANTED)
def test_a_planted_difference_exits_1(body, streamed, pointer):
    with ReplayServer(two_faced(body, streamed)) as server:
        outcome = run_against(server)
    assert outcome.exit_code == 1 and f"text: differs\n  {pointer}\n" in outcome.stdout


def test_a_random_server_exits_6():
    numbers = count()
    with ReplayServer(lambda request: Reply.text(f"Take {next(numbers)}")) as server:
        outcome = run_against(server, "--json")
    assert outcome.exit_code == 6
    assert only_result(outcome)["unstable"] == [
        {"pointer": "/content/0/text", "kind": "value", "first": "Take 0", "second": "Take 1"}
    ]


def test_a_server_that_is_down_exits_2():
    with socket.socket() as reserved:  # Bound but not listening, so it refuses.
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        outcome = invoke("equivalence", "--base-url", url, "--model", "m")
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert outcome.stderr.splitlines()[-1].startswith(f"Error: cannot reach {url}: ")


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (Reply(HELLO).cut(events=3), "incomplete"),
        (Reply(HELLO).fail("api_error", events=3), "failed"),
        (Reply.error(400, "no streaming here"), "failed"),
        (Reply(json.dumps(HELLO)), "not_streamed"),
    ],
)
def test_a_fault_of_the_stream_alone_exits_1(reply, code):
    with ReplayServer([HELLO, HELLO, reply]) as server:
        outcome = run_against(server, "--json")
    assert (outcome.exit_code, only_result(outcome)["fault"]["code"]) == (1, code)


@pytest.mark.parametrize(
    ("replies", "words"),
    [
        ([Reply.error(401)], "--api-key-env"),
        ([Reply.error(404, "no such model")], "404: no such model"),
        ([Reply("<html>Bad gateway", status=502, headers=NO_RETRY)], "502: <html>Bad gateway"),
        ([{"choices": []}], "sent no message"),
        ([Reply.error(400, "temperature"), Reply.error(400, "no tools")], "400: no tools"),
        ([HELLO, HELLO, Reply.error(529, headers=NO_RETRY)], "answered 529"),
        ([HELLO, HELLO, Reply.error(502, headers=NO_RETRY)], "answered 502"),
        ([HELLO, HELLO, Reply(HELLO).fail(events=3)], "overloaded_error"),
    ],
)
def test_nothing_to_compare_exits_2(replies, words):
    with ReplayServer(replies) as server:
        outcome = run_against(server)
    assert outcome.exit_code == 2 and words in outcome.output


@pytest.mark.parametrize(("events", "code"), [(3, 2), (99, 0)])
def test_our_own_timeout_is_no_fault_of_the_stream(monkeypatch, events, code):
    def answer(request):
        def stream():
            yield to_sse(to_events(HELLO)[:events])
            raise httpx2.ReadTimeout("timed out")

        is_streamed = json.loads(request.content).get("stream")
        return httpx2.Response(200, content=stream() if is_streamed else json.dumps(HELLO))

    def connect_to_mock(*arguments, **options):
        mock = httpx2.Client(transport=httpx2.MockTransport(answer))
        return connect(*arguments, **options).with_options(http_client=mock)

    monkeypatch.setattr("accumulator.cli.equivalence.connect", connect_to_mock)
    with ReplayServer() as server:
        outcome = run_against(server)
    assert (outcome.exit_code, "fell silent" in outcome.stdout) == (code, code == 2)


def test_a_refused_stream_is_not_reported_as_an_event():
    with ReplayServer([HELLO, HELLO, Reply.error(403, "no streaming")]) as server:
        fault = only_result(run_against(server, "--json"))["fault"]
    assert "permission_error" in fault["detail"] and "403: no streaming" in fault["detail"]
    assert (fault["event_number"], fault["line"]) == (0, None)


def test_a_request_may_hold_half_a_surrogate_pair():
    request = ASK | {"system": "\ud83d"}
    with ReplayServer(HELLO) as server, connect(server.base_url) as client:
        assert check_equivalence(client, request).verdict == "equal"
    assert server.requests[0].body["system"] == "\ud83d"
    assert server.requests[0].headers["content-type"] == "application/json"


def test_a_refused_request_does_not_end_the_run():
    with ReplayServer(lambda r: HELLO if "tools" in r.body else Reply.error(400)) as server:
        outcome = run_against(server, "--only", "tool")
    assert outcome.exit_code == 2 and outcome.stdout.endswith("1 equal, 1 not compared\n")


def test_a_refused_temperature_is_said_and_left_out():
    refusal = Reply.error(400, "`temperature` is deprecated for this model")
    with ReplayServer(lambda r: refusal if "temperature" in r.body else HELLO) as server:
        outcome = run_against(server)
    assert outcome.exit_code == 0
    assert "text: equal (without temperature 0)" in outcome.stdout
    assert "is deprecated for this model" in outcome.stdout
    assert ["temperature" in r.body for r in server.requests] == [True, False, False, False]


def test_request_files_are_sent_with_their_unknown_keys(tmp_path):
    request = ASK | {"chat_template_kwargs": {"n": 2**70, "none": None}}
    for name, encoding in ("a", "utf-16"), ("b", "utf-8-sig"):
        (tmp_path / name).mkdir()
        saved = json.dumps(request | {"stream": True, "temperature": 1})
        (tmp_path / name / "mine.json").write_text(saved, encoding)
    with ReplayServer(HELLO) as server:
        files = "--request", tmp_path / "a/mine.json", "--request", tmp_path / "b"
        outcome = invoke("equivalence", "--base-url", server.base_url, *files)
    assert "] mine: equal" in outcome.stdout and "] mine-2: equal" in outcome.stdout
    assert server.requests[0].body == server.requests[3].body == request | {"temperature": 0}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "--model"),
        (["--model", "m", "--only", "nothing"], "there are: text, unicode"),
        (["--request", WEATHER], "not JSON"),
        (["--request", WEATHER.with_suffix(".json")], "not a request"),
        (["--model", "m", "--header", "no colon"], "NAME: VALUE"),
        (["--model", "m", "--api-key-env", "NOT_SET_AT_ALL"], "variable that is set"),
        (["--model", "m", "--base-url", "no-scheme"], "must look like"),
    ],
)
def test_a_wrong_call_makes_no_request(arguments, words):
    with ReplayServer() as server:
        outcome = invoke("equivalence", "--base-url", server.base_url, *arguments)
    assert (outcome.exit_code, server.requests) == (2, []) and words in outcome.stderr


def test_without_a_key_it_says_so_and_uses_the_replay_server():
    outcome = invoke("equivalence")
    assert outcome.exit_code == 0 and outcome.stdout.endswith("8 equal\n")
    assert "ANTHROPIC_API_KEY is not set" in outcome.stderr and "note:" not in outcome.stdout


def test_a_named_model_is_never_played_by_the_replay_server():
    outcome = invoke("equivalence", "--model", "claude-opus-5")
    assert outcome.exit_code == 2 and "set ANTHROPIC_API_KEY" in outcome.stderr


@pytest.mark.parametrize(
    ("model", "kind"),
    [("claude-haiku-4-5", "enabled"), ("qwen3", "enabled"), ("claude-opus-4-7", "adaptive")],
)
def test_thinking_is_asked_for_as_the_model_takes_it(model, kind):
    assert builtin_requests(model)["thinking"]["thinking"]["type"] == kind


def test_a_recording_is_judged_again_and_never_overwritten(tmp_path):
    body, streamed, _ = PLANTED["a lost space"]
    with ReplayServer(two_faced(body, streamed)) as server:
        live = run_against(server, "--record", tmp_path, "--json")
        again = run_against(server, "--record", tmp_path)
    assert (again.exit_code, len(server.requests)) == (2, 3)
    replayed = invoke("diff", tmp_path, "--json")
    assert replayed.exit_code == 1 and only_result(replayed) == only_result(live)
    by_files = invoke("diff", tmp_path / "text/stream.sse", tmp_path / "text/body.json")
    assert by_files.exit_code == 1 and 'body:   "a b"\n    stream: "ab"' in by_files.stdout


@pytest.mark.parametrize(
    ("arguments", "stdin", "code", "words"),
    [
        ([WEATHER, WEATHER.with_suffix(".json")], b"", 0, "masked: /content/0/signature"),
        (["-", WEATHER.with_suffix(".json")], WEATHER.read_bytes()[:900], 3, "incomplete"),
        ([WEATHER.with_suffix(".json"), WEATHER], b"", 2, "the stream comes first"),
        ([WEATHER.with_suffix(".json")] * 2, b"", 0, "shows nothing about streaming"),
        ([WEATHER, "-"], b"[]", 2, "not a message"),
        ([WEATHER], b"", 2, "a STREAM and a BODY"),
        ([WEATHER.parent], b"", 2, "holds no pair"),
        (["-", "-"], b"", 2, "only one"),
    ],
)
def test_diff(arguments, stdin, code, words):
    outcome = invoke("diff", *arguments, input=stdin)
    assert outcome.exit_code == code and words in outcome.output


def test_a_server_cannot_write_to_the_terminal():
    with ReplayServer(two_faced(message(**{"\x1b[2J\n8 equal": "\x9b"}), message())) as server:
        output = run_against(server).stdout
    assert "/\\u001b[2J\\n8 equal\n" in output and '"\\u009b"' in output
