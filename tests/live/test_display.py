import random
from contextlib import suppress

import pytest

from accumulator import IncompleteStream, StreamError, accumulate
from accumulator.cli.live_display import show_live
from accumulator.reading.reader import Reader
from tests.live.support import unruly_stream
from tests.support import WEATHER, block, call, end, run_command, start, stop, text

WEATHER_SHOWN = """\
thinking
  A coat depends on the forecast, so I need Tromsø's.
text
  Let me check the forecast.
call weather
  city: Tromsø
  hours: 24
  (ready)
done: tool_use
"""


def test_the_command_shows_the_response_on_standard_error_and_prints_the_body():
    result = run_command("fold", "--live", WEATHER)
    assert result.stderr.decode() == WEATHER_SHOWN
    assert accumulate(result.stdout) == accumulate(WEATHER)


def test_each_piece_shows_before_the_next_is_read(capsys):
    shown = []

    def source():
        for event in start(), *text(0, "One", " two"), *call(1, '{"q":"Os', 'lo"}'), *end():
            yield event
            shown.append(capsys.readouterr().err)

    show_live(source(), Reader())
    assert "|".join(filter(None, shown)) == (
        "text\n  One| two|\ncall find\n|  q: Os|lo|\n  (ready)\n"
    )


@pytest.mark.parametrize("size", [1, 1000])
def test_nested_input_shows_by_path(capsys, size):
    raw = r'{"rows":[{"a":null,"b":[]},{}],"code":"x\ny","e":"","last":{}}'
    fragments = (raw[at : at + size] for at in range(0, len(raw), size))
    show_live([start(), *call(0, *fragments), *end()], Reader())
    assert capsys.readouterr().err.splitlines()[1:-2] == [
        "  rows[0].a: null",
        "  rows[0].b: []",
        "  rows[1]: {}",
        "  code: x",
        "    y",
        "  e: ",
        "  last: {}",
    ]


def test_overlapping_blocks_and_every_way_that_a_block_ends(capsys):
    bad, words = call(0, '{"q":"a', 'b"!'), text(1, "Hi")
    events = [start(), *bad[:2], *words[:2], *bad[2:], stop(1, incomplete=True)]
    events += [*call(1, "{}", kind="server_tool_use"), block(2, "compaction"), stop(2), *end()]
    show_live(events, Reader())
    assert " | ".join(map(str.strip, capsys.readouterr().err.splitlines())) == (
        "call find | q: a | text | Hi | call find | q: b | (the input is cut off or no JSON object)"
        " | block 1 | (withdrawn by the server) | call find | (left to the server) | compaction"
        " | done: end_turn"
    )


def lines_shown(capsys, *events):
    show_live([start(), *events, *end("tool_use")], Reader())
    return " | ".join(map(str.strip, capsys.readouterr().err.splitlines()[:-1]))


def test_a_call_that_was_left_open(capsys):
    shown = lines_shown(capsys, *call(0, '{"q":1}')[:-1])
    assert shown == "call find | q: 1 | (its stop never came)"


def test_an_input_that_came_with_the_start_shows(capsys):
    whole = block(0, "tool_use", id="toolu_1", name="find", input={"q": "Tromsø"})
    assert lines_shown(capsys, whole, stop(0)) == 'call find | {"q": "Tromsø"} | (ready)'


def test_a_call_loses_nothing_when_other_blocks_come_between(capsys):
    first, second = call(0, '{"a":1', name="one"), call(1, '{"b":[', '],"c":2}', name="two")
    events = [first[0], *second[:2], first[1], stop(0, incomplete=True), *second[2:]]
    assert lines_shown(capsys, *events).endswith(
        "call one | (withdrawn by the server) | call two | b: [] | c: 2 | (ready)"
    )


def test_a_long_key_is_not_written_out_for_every_value(capsys):
    shown = lines_shown(capsys, *call(0, f'{{"{"k" * 5000}":[1,2]}}'))
    assert shown == f"call find | {'k' * 100}…[0]: 1 | {'k' * 100}…[1]: 2 | (ready)"


def test_any_complete_stream_can_be_shown(capsys):
    draw = random.Random(2)
    for _ in range(300):
        with suppress(StreamError):
            show_live(unruly_stream(draw), Reader())
    assert capsys.readouterr().err.count("\ndone: ") > 100


def test_content_stays_text_and_a_cut_stream_ends_its_line(capsys):
    events = [start(), *call(0, r'{"\u001b[1m\n":1}', name="a\nb"), *text(1, "\x1b[2J\r\ndone")]
    with pytest.raises(IncompleteStream):
        show_live(events, Reader())
    assert capsys.readouterr().err == (
        "call a\\nb\n  \\u001b[1m\\n: 1\n  (ready)\ntext\n  \\u001b[2J\\u000d\n  done\n"
    )
