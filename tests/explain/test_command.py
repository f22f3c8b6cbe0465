import gzip
import io
import json
import re
from base64 import b64decode

import pytest
from click.testing import CliRunner
from rich.cells import cell_len

from accumulator import accumulate
from accumulator.cli import main
from tests.support import WEATHER, call, end, error, run_command, sse, start, stop, text


def explain(*arguments, stdin=b"", columns=100):
    runner = CliRunner(env={"COLUMNS": str(columns)}, catch_exceptions=False)
    return runner.invoke(main, ["explain", *map(str, arguments)], input=stdin)


def rows(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


def test_each_event_stands_beside_what_it_changed():
    result = explain(WEATHER)
    assert result.exit_code == 0
    assert {
        '10-12 text_delta ×3 content[1].text += "Let me check the forecast."',
        "13 content_block_stop no change",
        '15-19 input_json_delta ×5 buffer of content[2] += {"city": "Tromsø", "hours": 24}',
        '20 content_block_stop content[2].input = {"city": "Tromsø", "hours": 24}',
        '21 message_delta stop_reason = "tool_use"',
        "usage.output_tokens = 87",
        "end of input ✓ complete",
    } <= set(rows(result))
    assert result.stdout.count("A block joins") == 1


def test_findings_stand_where_they_occur():
    result = explain(stdin=sse([start(), *text(0, "a"), stop(0), error()]), columns=200)
    assert result.exit_code == 4
    assert {
        "5 content_block_stop ! repeated_stop: block 0 stopped twice (line 14)",
        "6 error ✗ failed: the server reported 'overloaded_error': 'Busy' (line 17)",
    } <= set(rows(result))


def test_a_long_run_takes_a_few_lines():
    result = explain(stdin=sse([start(), *text(0, *["word "] * 2000), *end()]))
    assert any(row.startswith("3-2002 text_delta ×2,000 ") for row in rows(result))
    assert len(rows(result)) < 30


@pytest.mark.parametrize("columns", [40, 80, 120])
def test_content_stays_text_and_within_the_width(columns):
    hostile = "\x1b[2J\x9b\u202e\ud83d[red]\n" + "東京" * 99
    events = [start(), *text(0, hostile), *call(1, hostile), {"type": "ping"}, *end()]
    lines = (json.dumps(event) for event in [{"type": hostile}, *events])
    output = explain(stdin="\n".join(lines), columns=columns).stdout
    assert r"\u001b[2J" in output
    assert output.replace("\n", "").isprintable()
    assert max(map(cell_len, output.splitlines())) <= columns


def test_json():
    report = json.loads(explain(WEATHER, "--json").stdout)
    assert (report["ending"], report["message"]) == ("complete", accumulate(WEATHER))
    step = report["steps"][10]
    assert (step["number"], step["line"], step["block"], step["rule"]["number"]) == (11, 32, 1, 2)
    assert step["changes"] == [
        {"op": "append", "path": ["content", 1, "text"], "value": " check the"}
    ]
    assert [block["type"] for block in report["blocks"]] == ["thinking", "text", "tool_use"]


@pytest.mark.parametrize("form", [[], ["--json"], ["--html", "-"]])
@pytest.mark.parametrize(
    ("data", "exit_code"),
    [
        (b"", 3),
        (b"<html>Bad gateway</html>", 5),
        (b"data: 5\n\n", 5),
        (b"data: \xff\n\n", 5),
        (b'data: {"type":"novel","a":' + b"[" * 900 + b"]" * 900 + b"}\n\n", 5),
        (WEATHER.read_bytes()[:1000], 3),
        (WEATHER.read_bytes() * 2, 5),
        (WEATHER.read_text("utf-8").encode("utf-16"), 0),
    ],
    ids=range(8),
)
def test_any_input_is_explained_and_exits_as_fold_does(form, data, exit_code):
    result = explain(*form, stdin=data)
    assert (result.exit_code, bool(result.stdout)) == (exit_code, True)


def test_the_page_stands_alone_and_holds_no_headers(tmp_path):
    saved = b"> x-api-key: secret-key\nHTTP/2 200\n\n" + WEATHER.read_bytes()
    assert run_command("explain", "--html", tmp_path / "out.html", stdin=saved).returncode == 0
    page = (tmp_path / "out.html").read_text("utf-8")
    assert not re.search(r"https?:|\bsrc=|\bhref=|url\(|@import", page)
    data = gzip.decompress(b64decode(re.search(r'text/plain">(.*?)<', page)[1]))
    assert b"toolu_01Forecast" in data
    assert b"secret-key" not in data


def test_the_page_does_not_repeat_a_key_for_every_piece_of_its_value():
    events = [start(), *call(0, f'{{"{"k" * 10_000}":"', *"v" * 500, '"}'), *end()]
    page = explain("--html", "-", stdin=sse(events)).stdout
    assert len(gzip.decompress(b64decode(re.search(r'text/plain">(.*?)<', page)[1]))) < 10**6


def test_a_terminal_of_another_encoding_is_no_failure(monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO(), "latin-1")
    monkeypatch.setattr(terminal, "isatty", lambda: True)
    monkeypatch.setattr("sys.stdout", terminal)
    main(["explain", str(WEATHER)], standalone_mode=False)
    assert "\x1b[1m✓ complete".encode() in terminal.buffer.getvalue()


def test_the_page_never_overwrites_the_stream(tmp_path):
    stream = tmp_path / "reply.sse"
    stream.write_bytes(b"precious")
    assert explain(stream, "--html", stream).exit_code == 2
    assert stream.read_bytes() == b"precious"
