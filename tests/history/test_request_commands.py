"""`history check` and `history repair`."""

import json

import pytest
from click.testing import CliRunner

from accumulator.cli import main
from accumulator.history.sending import rules
from tests.history.support import assistant, result, use, user, words
from tests.support import SHARED, needs_shared, run_command

ASK = user("Where?")
SOUND = [ASK, assistant(use()), user(result())]
REFERRING = [*SOUND[:2], user(result(content=[{"type": "tool_reference", "tool_name": "find"}]))]


def run(command, value, *options):
    data = value if isinstance(value, bytes) else json.dumps(value)
    outcome = CliRunner().invoke(main, ["history", command, *options], data, catch_exceptions=False)
    return outcome.exit_code, outcome.stdout, outcome.stderr


def test_check_names_each_problem_and_exits_1():
    faulty = {"messages": SOUND[:2]}
    outcome = run_command("history", "check", "-", stdin=json.dumps(faulty).encode())
    assert outcome.returncode == 1
    assert outcome.stdout.startswith(b"-: /messages/1/content/0: unanswered_call: ")
    [problem] = json.loads(run("check", faulty, "--json")[1])["problems"]
    assert (problem["pointer"], problem["certain"]) == ("/messages/1/content/0", True)
    assert run("check", SOUND) == (0, "-: ok\n", "")


def test_a_problem_that_is_not_certain_is_shown_and_exits_0():
    code, printed, _ = run("check", SOUND + SOUND[1:])
    assert (code, printed.count("\n")) == (0, 1)
    assert "duplicate_tool_id" in printed
    assert printed.endswith("(not certain)\n")


def test_a_request_shows_that_a_tool_is_gone_and_its_messages_alone_do_not():
    assert "missing_tool" in run("check", {"messages": REFERRING})[1]
    assert run("check", REFERRING)[:2] == (0, "-: ok\n")
    assert json.loads(run("repair", REFERRING)[1]) == REFERRING


@pytest.mark.parametrize("wrap", [lambda messages: {"model": "m", "messages": messages}, list])
def test_repair_prints_what_it_was_given_mended_and_its_changes_apart(wrap):
    said = user(words("Æ\x1b\u2028"))
    code, printed, told = run("repair", wrap([said, assistant(words(""), words("Oslo")), ASK]))
    assert (code, json.loads(printed)) == (0, wrap([said, assistant(words("Oslo")), ASK]))
    assert told == "-: /messages/1: blank_text: left out an empty text\n"
    assert run("repair", printed.encode()) == (0, printed, "-: nothing to mend\n")


def test_repair_as_json():
    report = json.loads(run("repair", {"messages": [ASK | {"name": "Ana"}]}, "--json")[1])
    assert (report["request"], report["problems"]) == ({"messages": [ASK]}, [])
    assert [(one["turn"], one["code"]) for one in report["changes"]] == [(1, "refused_key")]


def test_repair_exits_1_if_it_cannot_mend_all(monkeypatch):
    monkeypatch.setattr(rules, "SAFE_REQUEST_BYTES", 200_000)
    monkeypatch.setattr(rules, "MAX_REQUEST_BYTES", 200_000)
    code, _, told = run("repair", {"messages": [user("a" * 200_000)]})
    assert code == 1
    assert told.startswith("-: not mended: /messages: request_too_large")


def test_a_key_with_a_line_break_makes_no_line_of_its_own():
    assert run("check", [ASK | {"a\n-: ok": 1}])[1].count("\n") == 1


@pytest.mark.parametrize("command", ["check", "repair"])
@pytest.mark.parametrize("value", [{}, {"messages": "Hi"}, 5])
def test_other_json_is_a_wrong_call(command, value):
    code, _, told = run(command, value)
    assert (code, "expected an array of messages" in told) == (2, True)


@needs_shared
def test_each_reported_request_fails_the_check_until_it_is_repaired():
    paths = sorted((SHARED / "reported/requests").glob("*.json"))
    assert paths
    for case in (json.loads(path.read_bytes()) for path in paths):
        if case["error"] and not case.get("only_turns_show_it"):
            assert f"-: {case['at']}: " in run("check", case["request"])[1]
        code, mended, _ = run("repair", case["request"])
        assert (code, run("check", mended.encode())) == (0, (0, "-: ok\n", ""))
