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
AS_GO = "from zero_values import as_go_writes\nif body: answer['message'] = as_go_writes(body)"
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


def test_zero_values_as_go_writes_them_are_one_cause_and_can_be_waived():
    done = conform("--command", scripted(AS_GO), cases=["text", "tools"])
    assert done.exit_code == 1 and len(done.stdout.splitlines()) < 15
    assert "DEFAULTS Adds zero values (" in done.stdout and "lost or wrong" not in done.stdout
    done = conform("--command", scripted(AS_GO), "--waive-defaults")
    assert done.exit_code == 0 and done.stdout.count(" pass\n") == 2
    assert "added zero values were waived in " in done.stdout


def test_many_failures_are_grouped_by_cause_on_one_screen():
    faults = "if body: body.pop('id'), body.pop('model'), body.update({name: 1})"
    done = conform("--command", scripted(faults), cases=["text", "tools"])
    first, example, *others = done.stdout.splitlines()
    assert first == "WRONG Drops `id`; Drops `model` (50 required, 5 advisory)"
    assert example.endswith(': /id: expected "msg_01Fixture", got (absent)')
    assert len(others) < 40 and "and 42 rarer causes, 37 of them in required cases" in others


def test_verbose_shortens_nothing():
    long = "body['content'][0]['text'] = 'x' * 5000; body['usage'] = {}"
    noisy = "[print(n, 'y' * 500) for n in range(100)]; sys.exit(1)"
    adapter = scripted(f"if name == {TWO!r}: {long}\nif name == {CALL!r}: {noisy}")
    short, whole = (
        conform("--command", adapter, *flag, cases=[TWO, CALL]).stdout for flag in ([], ["-v"])
    )
    assert "…" in short and " more\n" in short and "stdout: 0 y" not in short
    assert "…" not in whole and "x" * 5000 in whole and whole.count("  /usage/") == 7
    assert whole.count("y" * 500) == 100


def test_every_report_says_what_was_waived_and_left_out(tmp_path):
    options = "--command", LOSES_ID, "--ignore", "/id", "--ignore", "/unused", "--no-beta"
    cases, files = [TWO, "fallback"], ("--junit", tmp_path / "r.xml", "--html", tmp_path / "r.html")
    done = conform(*options, *files, cases=cases)
    as_json = conform(*options, "--json", cases=cases).stdout
    assert done.exit_code == 0
    for said in done.stdout, as_json, *(path.read_text("utf-8") for path in files[1::2]):
        assert "/id was ignored in 1 case" in said and "/unused was ignored in 0 cases" in said
        assert "--no-beta left out 3 cases" in said
    assert json.loads(as_json)["results"][0]["waived"] == ["/id"]


def test_the_url_splits_reads_and_drops_the_connection():
    reads = "b''.join(read.decode(errors='replace').encode() for read in reads_of_post())"
    broken = f"if {reads} != case['sse'].encode(): answer = {{'error': 'garbled'}}"
    cases = [HELLO, "unicode/multibyte", "transport/split-in-a-character"]
    assert statuses(broken, cases=cases) == ["pass", "pass", "wrong"]
    dropped = conform("--command", scripted("post({})"), cases=["transport/drop-in-text"])
    assert "IncompleteRead" in dropped.stdout


def test_an_adapter_that_never_calls_the_url_is_told_what_went_untested():
    assert "never called base_url" in conform("--command", scripted(), cases=["transport"]).stdout


def test_waiting_for_the_server_to_close_is_an_advisory_failure(monkeypatch):
    monkeypatch.setattr("accumulator.conformance.delivery.HELD_SECONDS", 0.05)
    held = "transport/held-open-after-message-stop"
    code, results = report("--command", scripted("post({})"), cases=[held])
    assert (code, results[held]["causes"]) == (0, ["Waits for the server to close"])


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
        (["--command", "x", "--ignore", "usage"], "'usage' is no pointer"),
        (["--command", "x", "--case", "compaction", "--no-beta"], "leave no case"),
        (["--command", "x", "--model", "m"], "--model needs --gateway"),
        (["--command", "x", "--gateway", "http://127.0.0.1:1"], "takes no --command"),
        (["--gateway", "http://127.0.0.1:1"], "needs --upstream-port"),
        (["--gateway", "127.0.0.1:1", "--upstream-port", "2"], "must look like http://"),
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
    adapter = scripted(f"if name == {TWO!r}: answer = {{'error': {MARKUP!a}}}")
    files = "--html", tmp_path / "r.html", "--junit", tmp_path / "r.xml"
    done = conform("--command", adapter, "--peer", "accumulator", *files, cases=[TWO])
    assert r"<script>[red]\u001b[2J\u0000\ud800" in done.stdout
    assert "\x1b" not in done.output
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert page.count("<script") == 1  # The page's own.
    assert "&lt;script&gt;[red]" in page
    assert page.count('<td class="wrong"') == page.count('<td class="pass"') == 1
    assert "<script>" in ElementTree.parse(tmp_path / "r.xml").find(".//failure").text


def test_a_terminal_that_lacks_a_character_gets_an_escape():
    words = ["conform", "--command", scripted("body['id'] = 'é'"), "--case", TWO]
    done = run_command(*words, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert rb'got "\xe9"' in done.stdout


def test_the_json_report_stays_json_when_an_answer_is_not():
    done = conform("--json", "--command", scripted("body['id'] = float('nan')"), cases=[TWO])
    (result,) = json.loads(done.stdout, parse_constant=pytest.fail)["results"]
    assert result["differences"][0]["actual"] == "NaN"


def test_a_value_that_is_lost_has_one_cause_whether_it_is_null_or_absent():
    adapter = scripted(
        "for block in body['content']: block['citations'] = None\n"
        "if 'several' in name: del body['content'][0]['citations']"
    )
    _, results = report("--command", adapter, cases=["citations/several", "citations/null-title"])
    causes = [result["causes"] for result in results.values()]
    assert causes == [["Drops `citations` of `text` blocks"]] * 2
