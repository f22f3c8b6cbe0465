"""Choosing cases, excusing failures, and the four reports."""

import json
import os
import shlex
from xml.etree import ElementTree

import pytest

from accumulator.conformance import Case, load_cases, save_case
from tests.conformance.running import (
    ADVISORY,
    CALL,
    CUT,
    HELLO,
    TWO,
    conform,
    report,
    scripted,
    statuses,
)
from tests.support import end, message, run_command, sse, start, text

LOSES_ID = scripted(f"if name in {(TWO, ADVISORY)}: del body['id']")
ADDS_NULL = f"body['extra'] = None\nif name == {TWO!r}: del body['id']"
MARKUP = "<script>[red]\x1b[2J\x00\ud800"


def test_this_library_passes_every_case():
    code, results = report("--peer", "accumulator")
    assert list(results) == [case.name for case in load_cases()]
    assert {one["status"] for one in results.values()} == {"pass"}
    assert code == 0


def test_a_failure_shows_its_rule_its_diff_and_a_command_that_repeats_it():
    done = conform("--command", LOSES_ID, cases=[HELLO, TWO])
    assert "  Rule: 2. A delta adds" in done.stdout
    assert '  /id: expected "msg_01Fixture", got (absent)\n' in done.stdout
    repeat = done.stdout.partition("Repeat: accumulator conform ")[2].partition("\n")[0]
    code, results = report(*shlex.split(repeat))
    assert (code, list(results)) == (1, [TWO])


def test_a_lost_block_is_one_line_of_the_diff():
    done = conform("--command", scripted("del body['content'][0]"), cases=[TWO])
    assert "  /content: expected [text, text], got [text]\n  Repeat" in done.stdout


def test_only_a_required_case_fails_the_run():
    code, results = report("--command", LOSES_ID, cases=[ADVISORY])
    assert (code, results[ADVISORY]["status"]) == (0, "wrong")


def test_added_nulls_are_counted_apart_and_can_be_waived():
    done = conform("--command", scripted(ADDS_NULL), cases=[HELLO, TWO, CALL])
    assert "required: 2 added nulls, 1 lost or wrong data" in done.stdout
    assert statuses(ADDS_NULL) == ["wrong"] * 3
    assert statuses(ADDS_NULL, "--waive-nulls") == ["pass", "wrong", "pass"]


def test_filters():
    filters = "--exclude", "*/hello", "--level", "required"
    _, results = report("--command", scripted(), *filters, cases=["text/", ADVISORY])
    required = [c.name for c in load_cases() if (c.subject, c.level) == ("text", "required")]
    assert list(results) == [name for name in required if name != HELLO]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name an adapter"),
        (["--command", "x", "--case", "text/helo"], "did you mean 'text/hello'"),
        (["--command", "x", "--exclude", "*"], "leave no case"),
        (["--command", "x", "--cases", "nowhere"], "nowhere: there is no such directory"),
        (["--command", "x", "--known-failures", "nowhere"], "nowhere: No such file"),
        (["--command", "x", "--update-known"], "needs --known-failures"),
        (["--command", "x", "--seed", "1"], "--seed needs --fuzz"),
        (["--command", "x", "--examples", "500"], "--examples needs --fuzz"),
        (["--command", "x", "--save", "here"], "--save needs --fuzz"),
        (["--command", "x", "--install"], "--install needs --peer"),
        (["--command", "x", "--json", "--html", "-"], "only one of"),
        (["--peer", "all", "--fuzz"], "one adapter at a time"),
        (["--peer", "litellm"], "accumulator conform --peer litellm --install"),
    ],
)
def test_a_wrong_call_names_its_cause(arguments, cause, tmp_path):
    done = conform(*arguments, env={"ACCUMULATOR_PEERS": str(tmp_path)})
    assert done.exit_code == 2
    assert cause in done.stderr


def test_a_report_for_standard_output_replaces_the_text():
    done = conform("--command", scripted(), "--junit", "-", cases=[HELLO])
    assert ElementTree.fromstring(done.stdout_bytes).find("*/testcase").get("name") == HELLO


def test_own_cases(tmp_path):
    stream = sse([start(), *text(0, "a", "b"), *end()]).decode()
    save_case(Case(name="ab", sse=stream, message=message({"type": "text", "text": "a"})), tmp_path)
    code, results = report("--peer", "accumulator", "--cases", tmp_path)
    assert (code, list(results)) == (1, ["ab"])
    assert f"--cases {tmp_path} --case ab" in results["ab"]["repeat"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_known_failures_do_not_fail_the_run(tmp_path, encoding):
    known = tmp_path / "known.txt"
    known.write_bytes(f"{TWO}  # Ours.\r\n\r\n{HELLO}\r\n".encode(encoding))
    done = conform("--command", LOSES_ID, "--known-failures", known, cases=[HELLO, TWO])
    assert done.exit_code == 0
    assert f"but passing: {HELLO}" in done.stdout


def test_updating_known_failures_keeps_comments_and_cases_that_were_not_run(tmp_path):
    known = tmp_path / "known.txt"
    known.write_text(f"# Ours.\n{HELLO}\n{CUT}  # Soon.\n")
    options = "--command", LOSES_ID, "--known-failures", known
    assert conform(*options, cases=[HELLO, TWO]).exit_code == 1
    assert conform(*options, "--update-known", cases=[HELLO, TWO]).exit_code == 0
    assert known.read_text() == f"# Ours.\n{CUT}  # Soon.\n{TWO}\n"


def test_junit(tmp_path):
    faults = f"if name == {CALL!r}: sys.exit(1)\nif name in {(TWO, ADVISORY)}: del body['id']"
    cases = [HELLO, TWO, CALL, ADVISORY]
    conform("--command", scripted(faults), "--junit", tmp_path / "new/r.xml", cases=cases)
    (suite,) = ElementTree.parse(tmp_path / "new/r.xml").getroot()
    tags = {test.get("name"): [child.tag for child in test] for test in suite}
    assert tags == {HELLO: [], TWO: ["failure"], CALL: ["error"], ADVISORY: ["skipped"]}
    assert [suite.get(total) for total in ("tests", "failures", "errors")] == ["4", "1", "1"]


def test_what_an_adapter_says_stays_text(tmp_path):
    adapter = scripted(f"answer = {{'error': {MARKUP!a}}}")
    files = "--html", tmp_path / "r.html", "--junit", tmp_path / "r.xml"
    done = conform("--command", adapter, "--peer", "accumulator", *files, cases=[TWO])
    assert r"<script>[red]\u001b[2J\u0000\ud800" in done.stdout
    assert "\x1b" not in done.output
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;[red]" in page
    assert page.count('<td class="wrong">') == page.count('<td class="pass">') == 1
    assert "<script>" in ElementTree.parse(tmp_path / "r.xml").find(".//failure").text


def test_a_terminal_that_lacks_a_character_gets_an_escape():
    words = ["conform", "--command", scripted("body['id'] = 'é'"), "--case", TWO]
    done = run_command(*words, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert rb'got "\xe9"' in done.stdout


def test_the_json_report_stays_json_when_an_answer_is_not():
    done = conform("--json", "--command", scripted("body['id'] = float('nan')"), cases=[TWO])
    (result,) = json.loads(done.stdout, parse_constant=pytest.fail)["results"]
    assert result["differences"][0]["actual"] == "NaN"
