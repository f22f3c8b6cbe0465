"""The runner survives whatever an adapter does, and blames the right case."""

import os
import shlex
import socket
import sys

import pytest

from accumulator.conformance.adapter import Adapter, Crash, Launch
from tests.conformance.running import CALL, CUT, HELLO, TWO, conform, report, scripted, statuses


@pytest.mark.parametrize(
    "noise",
    [
        "print('loading'); print(); print([1]); print({'a': 1}); print('{')",
        "print('x' * 300_000, file=sys.stderr); print('x' * 300_000)",
        r"os.write(1, b'\xff\xfe\n')",
        "print('no line end...', end='')",
        """print('{"level": "error", "error": "a log"}'); print('{"message": "a log"}')""",
        """print('{"type": "message_start", "message": {}}'); print(line)""",
        """print('got: {"error": "a log"}')""",
        """print('{"case": "another", "error": "late"}'); answer['case'] = name""",
        "answer = {'error': '', 'skip': None} | answer",
    ],
)
def test_noise_is_not_an_answer(noise):
    assert statuses(noise) == ["pass"] * 3


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("sys.exit(0)", "exited with code 0"),
        ("os.kill(os.getpid(), 9)", "before it answered"),
    ],
)
def test_a_crash_costs_one_case(fault, cause):
    adapter = scripted(f"if name == {TWO!r}: {fault}")
    code, results = report("--command", adapter, cases=[HELLO, TWO, CALL])
    assert [one["status"] for one in results.values()] == ["pass", "crash", "pass"]
    assert cause in results[TWO]["reason"]
    assert code == 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("json.dumps(body)", 'an answer has one of "message"'),
        ("json.dumps(answer | {'error': 'both'})", 'an answer has one of "message"'),
        ("json.dumps({'error': 'cut', 'type': 'ValueError'})", 'because of its "type"'),
        ("json.dumps({'message': json.dumps(body)})", 'its "message" is a string'),
        ("repr(answer)", "cannot be read as one line of JSON"),
    ],
)
def test_a_near_miss_at_an_answer_is_explained(line, cause):
    done = conform("--command", scripted(f"print({line}); sys.exit()"))
    assert done.exit_code == 2
    assert cause in done.stderr


def test_an_adapter_may_leave_after_each_answer():
    assert statuses("print(json.dumps(answer)); sys.exit()") == ["pass"] * 3


def test_a_hang_is_ended_with_its_children():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        child = f"import socket; socket.create_connection({listener.getsockname()}).recv(1)"
        command = f"{shlex.join([sys.executable, '-S', '-c', child])} & cat"
        # `cat` gives each question back, and this one happens to be an answer.
        adapter = Adapter(Launch(command, dict(os.environ)), timeout=0.5)
        assert adapter.ask({"case": "a", "skip": "yes"}) == {"skip": "yes"}
        with listener.accept()[0] as connection:
            with pytest.raises(Crash, match=r"no answer in 0\.5 s"):
                adapter.ask({"case": "b"})
            assert connection.recv(1) == b""
        assert adapter.ask({"case": "c", "skip": "again"}) == {"skip": "again"}
        adapter.close()


def test_an_adapter_that_never_reads_cannot_block_the_runner():
    adapter = Adapter(Launch("yes", dict(os.environ)), timeout=0.02)
    with pytest.raises(Crash, match="no answer"):
        adapter.ask({"case": "a", "sse": "x" * 1_000_000})


@pytest.mark.parametrize("answer", ["{'message': [1]}", "{'echoed': True}"])
def test_an_ill_formed_answer_is_a_crash(answer):
    assert statuses(f"if name == {TWO!r}: answer = {answer}") == ["pass", "crash", "pass"]


@pytest.mark.parametrize("others", ["", "'error': None, 'skip': ''"])
def test_a_null_message_is_a_wrong_answer_even_for_a_cut_stream(others):
    null = f"answer = {{'message': None, {others}}}"
    assert statuses(null, cases=[HELLO, CUT]) == ["wrong", "wrong"]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [("{'error': 'no'}", "refuses even the plainest stream: no"), ("{'skip': 'no'}", "skipped")],
)
@pytest.mark.parametrize("options", [["--case", CUT], ["--fuzz", "--examples", 2]])
def test_a_run_that_tests_nothing_is_never_green(answer, cause, options):
    done = conform("--command", scripted(f"answer = {answer}"), *options, "--json")
    assert (done.exit_code, '"passed": true' in done.stdout) == (2, False)
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("command", "cause"),
    [("no-such-adapter", "not found"), ("echo oops >&2; exit 7", "code 7"), ("cat", "no answer")],
)
def test_the_smoke_test_stops_a_broken_adapter(command, cause):
    done = conform("--command", command, "--timeout", 0.05 if command == "cat" else 10)
    assert done.exit_code == 2
    assert cause in done.stderr
    assert "flushes one line" in done.stderr


def test_the_smoke_test_stops_an_adapter_that_answers_twice(monkeypatch):
    monkeypatch.setattr("accumulator.conformance.adapter._SECOND_ANSWER", 60)
    done = conform("--command", scripted("print(json.dumps(answer))"))
    assert done.exit_code == 2
    assert "answered one question twice" in done.stderr


def test_the_url_replays_the_stream_even_if_none_was_asked_for():
    assert statuses("assert post({}) == post({}) == case['sse']") == ["pass"] * 3


def test_a_command_never_gets_the_real_key(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "real")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "real")
    check = (
        "assert 'real' not in os.environ.values();"
        "assert os.environ['ANTHROPIC_BASE_URL'] == case['base_url']"
    )
    assert statuses(check) == ["pass"] * 3
