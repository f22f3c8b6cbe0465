import json

import pytest

from accumulator import accumulate
from tests.support import exact, invoke, message, run_command

BODY = message({"type": "text", "text": "Tromsø 😀 \x1b[31m \x9b \u202e \ud83d"})
SAVED = json.dumps(BODY, indent=2)


def split(*arguments, stdin=SAVED):
    return invoke("split", *arguments, input=stdin)


def test_split_piped_into_fold_gives_the_body(tmp_path):
    (tmp_path / "body.json").write_text(SAVED, encoding="utf-16")
    stream = run_command("split", tmp_path / "body.json").stdout
    assert stream.startswith(b"event: message_start\ndata: {")
    assert exact(json.loads(run_command("fold", "--strict", stdin=stream).stdout)) == exact(BODY)


def test_json_prints_one_event_a_line_in_fragments_of_the_given_size():
    output = split("--json", "--fragment-size", "4").stdout_bytes
    events = [json.loads(line) for line in output.splitlines()]
    assert [event["delta"]["text"] for event in events[3:5]] == ["Trom", "sø 😀"]
    assert accumulate(output) == BODY


def test_a_terminal_is_sent_no_control_characters():
    assert not set("\x1b\x9b\u202e") & set(split().stdout)


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        ([], "", "the input is empty"),
        ([], "event: ping", "if it is a stream, `fold` gives its body"),
        ([], json.dumps(message(stop_reason=None)), "no stop reason"),
        (["absent.json"], "", "absent.json: No such file"),
        (["--fragment-size", "0"], SAVED, "--fragment-size"),
    ],
)
def test_bad_input_is_named_and_nothing_is_printed(arguments, stdin, cause):
    result = split(*arguments, stdin=stdin)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
