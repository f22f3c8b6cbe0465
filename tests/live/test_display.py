import pytest

from accumulator import IncompleteStream, accumulate
from accumulator.cli.live_display import show_live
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

    show_live(source())
    assert "|".join(filter(None, shown)) == (
        "text\n  One| two|\ncall find\n|  q: Os|lo|\n  (ready)\n"
    )


@pytest.mark.parametrize("size", [1, 1000])
def test_nested_input_shows_by_path(capsys, size):
    raw = r'{"rows":[{"a":null,"b":[]},{}],"code":"x\ny","e":"","last":{}}'
    fragments = (raw[at : at + size] for at in range(0, len(raw), size))
    show_live([start(), *call(0, *fragments), *end()])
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
    show_live(events)
    assert " | ".join(map(str.strip, capsys.readouterr().err.splitlines())) == (
        "call find | q: a | text | Hi | call find | q: b | (the input is cut off or no JSON object)"
        " | block 1 | (withdrawn by the server) | call find | (left to the server) | compaction"
        " | done: end_turn"
    )


def test_content_stays_text_and_a_cut_stream_ends_its_line(capsys):
    events = [start(), *call(0, r'{"\u001b[1m\n":1}', name="a\nb"), *text(1, "\x1b[2J\r\ndone")]
    with pytest.raises(IncompleteStream):
        show_live(events)
    assert capsys.readouterr().err == (
        "call a\\nb\n  \\u001b[1m\\n: 1\n  (ready)\ntext\n  \\u001b[2J\\u000d\n  done\n"
    )
