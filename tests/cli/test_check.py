import json
import re

import pytest

from accumulator import check
from accumulator.reading.advice import ADVICE
from tests.support import (
    ROOT,
    WEATHER,
    call,
    delta,
    end,
    message,
    run_command,
    sse,
    start,
    stop,
    text,
)

FLAWED = sse([start(), *call(1, "{oops"), stop(1), delta(1, "text_delta", text="a")])


def test_each_finding_has_its_code_event_and_line():
    assert [(one.code, one.event_number, one.line, one.is_fault) for one in check(FLAWED)] == [
        ("index_gap", 2, 5, False),
        ("invalid_input", 4, 11, False),
        ("repeated_stop", 5, 14, False),
        ("block_not_open", 6, 17, True),
    ]


def test_a_call_that_the_token_limit_cut_is_no_finding():
    assert check([start(), *call(0, '{"a'), *end("max_tokens")]) == []


@pytest.mark.parametrize(
    ("source", "code"),
    [
        (json.dumps(message()), "not_streamed"),
        ([start(), *end(), end()[0]], "ignored_data"),
        ([start(), end()[0], end()[1] | {"usage": {}}], "ignored_data"),
        (
            [start(), text(0)[0], *[delta(0, "text_delta", text="", x=1)] * 2, stop(0), *end()],
            "ignored_data",
        ),
        ([start(), *end(), end()[1]], "repeated_stop"),
    ],
)
def test_what_folds_but_was_not_meant_is_told_once(source, code):
    assert [one.code for one in check(source)] == [code]
    assert code == "not_streamed" or check(source, log=True) == check(source)


def test_events_are_numbered_through_a_log():
    log = sse([start(), *end(), start(), *text(1), *end()])
    assert [(one.code, one.event_number) for one in check(log, log=True)] == [("index_gap", 5)]


def test_the_command_says_what_to_mend():
    result = run_command("check", stdin=FLAWED)
    assert result.returncode == 1
    assert result.stdout.decode().splitlines()[:2] == [
        "-:5: event 2: index_gap: block 1 started where 0 was due",
        "    Number the blocks 0, 1, 2 and so on, in the order of their starts.",
    ]


def test_a_clean_stream_passes():
    result = run_command("check", WEATHER)
    assert (result.returncode, result.stdout.decode()) == (0, f"{WEATHER}: ok\n")


def test_an_unreadable_file_does_not_hide_the_others():
    result = run_command("check", "--json", "nowhere.sse", "-", stdin=FLAWED)
    missing, flawed = json.loads(result.stdout)["files"]
    assert (result.returncode, missing["file"], len(flawed["findings"])) == (2, "nowhere.sse", 4)


def test_every_code_has_advice_and_a_row_in_the_docs():
    folders = (ROOT / "accumulator" / name for name in ("fold", "wire", "reading"))
    source = "".join(path.read_text("utf-8") for f in folders for path in f.glob("*.py"))
    raised = re.findall(
        r'(?:(?:InvalidStream|Deviation|deviate|_here|_report_once|on_\w+)\(\s*|yield )"(\w+)"',
        source,
    )
    assert {*raised, "incomplete", "failed"} == ADVICE.keys()
    page = (ROOT / "docs/check.md").read_text("utf-8")
    assert dict(re.findall(r"(?m)^\| `(\w+)` \|.*\| (.*) \|$", page)) == ADVICE


@pytest.mark.parametrize("stray", [b'12:00 event: ping\ndata: {"type":"ping"}', b'{"type":"ping"}'])
def test_stray_text_is_placed_on_its_own_line(stray):
    found = check(sse([start()]) + stray + b"\n\n" + sse(end()))[0]
    assert (found.code, found.event_number, found.line) == ("stray_text", 2, 4)
