import json
import signal
import subprocess
import sys

import pytest

from tests.support import (
    WEATHER,
    end,
    error,
    invoke,
    message,
    needs_shared,
    run_command,
    sse,
    start,
    text,
    whole_recorded_streams,
)

EVENTS = [start(), *text(0, "é"), *end()]
COMMAND = [sys.executable, "-m", "accumulator"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def test_it_prints_the_body_and_no_control_character():
    words = "é\x1b[2J\x9b\u202e\ud83d"
    result = run_command("fold", "-", stdin=sse([start(), *text(0, words), *end()]))
    assert (result.returncode, result.stderr) == (0, b"")
    assert json.loads(result.stdout) == message({"type": "text", "text": words})
    assert result.stdout.decode().replace("\n", "").isprintable()


@pytest.mark.parametrize(("last", "code"), [({"type": "ping"}, 3), (error(), 4), (start(), 5)])
def test_each_bad_ending_has_its_exit_code_and_prints_only_when_asked(last, code):
    data = sse([*EVENTS[:3], last])
    plain, partial = run_command("fold", stdin=data), run_command("fold", "--partial", stdin=data)
    assert (plain.returncode, plain.stdout, partial.returncode) == (code, b"", code)
    assert b"(event 4, line 11)" in plain.stderr
    assert json.loads(partial.stdout)["content"] == [{"type": "text", "text": "é"}]


def test_all_prints_one_line_a_message():
    lines = run_command("fold", "--all", stdin=sse(EVENTS * 2)).stdout.splitlines()
    assert list(map(json.loads, lines)) == [message({"type": "text", "text": "é"})] * 2


def test_strict_and_the_limits_are_passed_on():
    for option in ["--strict"], ["--max-depth", 2], ["--max-event-bytes", 50]:
        assert run_command("fold", *option, stdin=sse(EVENTS[:-1])).returncode == 5


def test_a_missing_file_is_named():
    result = run_command("fold", "nowhere.sse")
    assert result.returncode == 2
    assert b"nowhere.sse: No such file" in result.stderr


@pytest.mark.parametrize("name", ["fold", "check"])
def test_a_closed_pipe_ends_it_quietly(name):
    with subprocess.Popen([*COMMAND, name], **PIPES) as process:
        process.stdout.close()
        process.stdin.write(sse(EVENTS))
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_it_prints_while_the_pipe_is_open_and_ctrl_c_ends_it_quietly():
    def hear_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A background job inherits deafness to it.

    with subprocess.Popen([*COMMAND, "fold", "--all"], preexec_fn=hear_ctrl_c, **PIPES) as process:
        process.stdin.write(sse(EVENTS))
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["id"] == "msg_1"
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"", 130)


def test_folding_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "accumulator", "fold", WEATHER]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    loaded = {line.rpartition("|")[2].strip() for line in lines}
    assert "msgspec" in loaded
    assert not loaded & {"anthropic", "asyncio", "PIL", "yaml", "hypothesis", "rich", "sqlalchemy"}


@needs_shared
def test_a_real_web_search_keeps_its_citations():
    marks = b'"web_search_tool_result"', b'"citations_delta"'
    path = next(p for p in whole_recorded_streams() if all(m in p.read_bytes() for m in marks))
    content = json.loads(run_command("fold", path).stdout)["content"]
    cited = sum(len(block.get("citations", ())) for block in content)
    assert cited == path.read_bytes().count(marks[1])


def test_a_body_is_laid_out_as_json_would_and_keeps_every_value():
    odd = {"a": [[], {}, [{}], 10**400, 1e16, 1e-7, -0.0], "b\n": 'é"\\', "half": "\ud83d"}
    printed = invoke("fold", input=sse([start(odd=odd), *end()])).stdout_bytes
    laid_out = json.dumps(message(odd=odd), indent=2, ensure_ascii=False) + "\n"
    assert printed == laid_out.encode(errors="backslashreplace")
