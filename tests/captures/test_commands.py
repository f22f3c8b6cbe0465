"""The commands, on files that hold several responses."""

import json

import pytest

from tests.captures.support import (
    ASK,
    COOKIE,
    KEY,
    URL,
    body,
    cassette,
    entry,
    har,
    interaction,
    json_lines,
    stream,
)
from tests.support import bedrock, end, error, invoke, sse, start, text

EVENTS = {
    "one": [start(), *text(0, "one"), *end()],
    "cut": [start(), *text(0, "cut")],
    "failed": [start(), error()],
    "two": [start(), *text(0, "two"), *end()],
}
ALL = [event for events in EVENTS.values() for event in events]
FILES = {
    "cassette": cassette(*(interaction(sse(events).decode()) for events in EVENTS.values())),
    "har": har(*(entry({"text": sse(events).decode()}) for events in EVENTS.values())),
    "sse": sse(ALL),
    "lines": json_lines(*ALL),
    "bedrock": bedrock(ALL),
    "claude_code": json_lines(*({"type": "stream_event", "event": event} for event in ALL)),
}


@pytest.fixture(params=FILES)
def file(request, tmp_path):
    (path := tmp_path / request.param).write_bytes(FILES[request.param])
    return path


def cut_code(file):
    """In a plain log, nothing but the next start shows that a message has ended."""
    return ("second_message", 5) if file.name in ("sse", "lines", "bedrock") else ("incomplete", 3)


def test_fold_all_goes_on_after_a_bad_message_and_exits_with_its_code(file):
    done, (code, exit_code) = invoke("fold", "--all", file), cut_code(file)
    assert list(map(json.loads, done.stdout.splitlines())) == [body("one"), body("two")]
    cut, failed = done.stderr.splitlines()
    assert (done.exit_code, code in cut, "message 2" in cut) == (exit_code, True, True)
    assert ("Busy" in failed, "message 3" in failed) == (True, True)
    assert len(invoke("fold", "--all", "--partial", file).stdout.splitlines()) == 4


def test_check_all_reports_each_bad_message(file):
    done = invoke("check", "--all", "--json", file)
    codes = [found["code"] for found in json.loads(done.stdout)["files"][0]["findings"]]
    assert (done.exit_code, codes) == (1, [cut_code(file)[0], "failed"])


@pytest.mark.parametrize("command", [["fold"], ["fold", "--live"], ["explain"], ["check"]])
def test_message_picks_one(file, command):
    exit_codes = [invoke(*command, file, "--message", n).exit_code for n in (1, 3, 4, 5)]
    assert exit_codes == [0, 1 if command == ["check"] else 4, 0, 2]
    assert invoke(*command, file, "--message", 2).exit_code in (1, 3, 5)


def test_the_error_lists_the_choices(file):
    for arguments, exit_code in ([], 5), (["--message", 9], 2):
        done = invoke("fold", file, *arguments)
        rows = [line.split() for line in done.stderr.splitlines()[-4:]]
        assert [row[0] for row in rows] == list("1234")
        assert (done.exit_code, rows[0][-1], rows[2][-1]) == (exit_code, "end_turn", "failed")


def test_a_picked_stream_keeps_its_flaws_and_its_lines():
    data = sse(EVENTS["one"]) + sse(EVENTS["two"]).replace(b"event: message_stop\n", b"")
    done = invoke("check", "--message", 2, input=data)
    assert done.stdout.startswith("-:34: event 6: missing_event_name")


def test_explain_gives_the_lines_of_the_cassette():
    data = cassette(interaction(stream()), default_style="|")
    step = json.loads(invoke("explain", "--json", input=data).stdout)["steps"][1]
    assert step["wire"].endswith(data.decode().splitlines()[step["line"] - 1].strip())
    assert "content_block_start" in step["wire"]


def test_fold_all_says_why_it_printed_nothing():
    done = invoke("fold", "--all", input=cassette(interaction(error(), status=529)))
    assert (done.exit_code, done.stdout, "HTTP 529" in done.stderr) == (0, "", True)


def test_diff_finds_the_requests_that_were_sent_both_ways():
    other = ASK | {"max_tokens": 5}
    data = cassette(
        interaction(body("one"), ASK),
        interaction(stream("two"), other | {"stream": True}),
        interaction(stream("one", id="msg_2")),
        interaction(body("owt"), other | {"stream": False}),
        interaction(stream("alone"), ASK | {"stream": True, "model": "b"}),
    )
    done = invoke("diff", "-", "--json", input=data)
    assert [(one["name"], one["verdict"]) for one in json.loads(done.stdout)["results"]] == [
        ("interactions[1] against interactions[3]", "differs"),
        ("interactions[2] against interactions[0]", "equal"),
    ]
    assert (done.exit_code, invoke("diff", "-", "--message", 3, input=data).exit_code) == (1, 0)
    assert "both streamed and unstreamed" in invoke("diff", "-", input=FILES["har"]).stderr


def test_diff_tells_bedrocks_models_apart_by_their_paths():
    request, frames = {"anthropic_version": "a", "messages": []}, bedrock(EVENTS["one"])
    data = cassette(
        interaction(body("one"), request, "https://b/model/a%3A0/invoke"),
        interaction(body("two"), request, "https://b/model/b/invoke"),
        interaction(frames, request, "https://b/model/a:0/invoke-with-response-stream"),
    )
    assert invoke("diff", "-", input=data).stdout.splitlines()[-1] == "1 equal"


def test_diff_takes_a_capture_on_either_side(tmp_path):
    (tmp_path / "a").write_bytes(cassette(interaction(stream())))
    (tmp_path / "b").write_bytes(har(entry({"text": json.dumps(body())}, ASK)))
    assert invoke("diff", tmp_path / "a", tmp_path / "b").exit_code == 0
    assert invoke("diff", "-", tmp_path / "b", input=stream("other")).exit_code == 1


ECHO = f"bad key {KEY} and {COOKIE}"
IN_URL = "query-0f-the-request"
WITH_SECRETS = {
    "sound": cassette(interaction(stream(), url=f"{URL}?key={IN_URL}"), interaction(body(), ASK)),
    "said": cassette(
        interaction(sse([start(), *text(0, *ECHO), *end()]).decode()), interaction(body(), ASK)
    ),
    "error": har(entry({"text": sse([start(), error() | {"error": {"message": ECHO}}]).decode()})),
    "junk": cassette(interaction(sse([start(role="x" * 30 + KEY), *end()]).decode() + ECHO)),
    "refused": cassette(interaction(ECHO, status=401)),
    "damaged": cassette(interaction(stream())).replace(b"- sk", b"- [: *sk"),
    "cut": har(entry({}))[:-99],
    "unread_json": json.dumps({"headers": {"x-api-key": KEY}, "body": stream()}).encode(),
    "unread_cut": json.dumps({"headers": {"x-api-key": KEY}, "body": stream()}).encode()[:-9],
    "unread_text": f"x-api-key: {KEY}\n".encode(),
}


@pytest.mark.parametrize("name", WITH_SECRETS)
def test_no_key_or_cookie_reaches_a_page_or_a_report(name):
    commands = [
        ["check"],
        ["check", "--json"],
        ["history", "check"],
        ["diff", "-"],
        ["diff", "-", "--json"],
        ["explain"],
        *(["explain", "--message", 1, *form] for form in ([], ["--json"], ["--html", "-"])),
        ["explain", "--html", "-"],
    ]
    printed = [invoke(*command, input=WITH_SECRETS[name]).output for command in commands]
    printed += [invoke("fold", *form, input=WITH_SECRETS[name]).stderr for form in ([], ["--all"])]
    for secret in KEY, COOKIE, IN_URL:
        assert [text for text in printed if secret[:16] in text] == []
