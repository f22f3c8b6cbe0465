"""Each reply of a Claude Code log, once."""

import json
import tracemalloc

import pytest

from accumulator import (
    IncompleteStream,
    InvalidStream,
    accumulate,
    accumulate_all,
    check,
    text_stream,
)
from accumulator.reading.log_reader import LogReader
from tests.captures.support import (
    assistant,
    bodies,
    body,
    events,
    json_lines,
    result,
    transcript,
    use,
    user,
    words,
)
from tests.support import call, end, error, fold_bytes, start, text

INIT = {"type": "system", "subtype": "init", "session_id": "s"}
RETRY = {"type": "system", "subtype": "api_retry", "attempt": 1}
RESULT = {"type": "result", "subtype": "success"}


def streamed(reply_id, agent=None):
    return events([start(id=reply_id), *text(0, reply_id), *end()], agent)


def ids(*lines):
    return [one["id"] for one in bodies(json_lines(INIT, *lines))]


def endings(data):
    return [(one.number, one.fault and one.fault.code) for one in LogReader().outcomes(data)]


def test_a_reply_has_the_blocks_of_all_its_lines_and_the_fields_of_its_last():
    last = assistant("a", use("t2"), tokens=30)
    data = transcript(
        {"type": "summary", "leafUuid": "x"},
        user("Go"),
        assistant("a", words("Yes"), "never said again", tokens=1),
        assistant("a", use("t1")),
        user(result("t1")),
        {"type": "progress", "data": {"message": assistant("nested", words("no"))}},
        last,
        assistant("notice", words("API Error"), "stop_sequence", model="<synthetic>"),
    )
    expected = last["message"] | {"content": [words("Yes"), use("t1"), use("t2")]}
    assert expected["stop_reason"] is None
    assert bodies(data, strict=True) == [fold_bytes(data)] == [expected]
    lines = list(map(json.loads, data.splitlines()))
    assert bodies(lines) == bodies(json.dumps(lines, indent=1)) == [expected]


@pytest.mark.parametrize("mark", ["isSidechain", "parent_tool_use_id"])
def test_replies_come_in_the_order_of_their_first_lines(mark):
    between = [assistant(f"sub{n}", words("x"), **{mark: "t1"}) for n in range(50)]
    lines = [assistant("a", use("t1")), *between, assistant("a", use("t2"))]
    found = bodies((transcript if mark == "isSidechain" else json_lines)(*lines))
    assert [one["id"] for one in found] == ["a", *(f"sub{n}" for n in range(50))]
    assert found[0]["content"] == [use("t1"), use("t2")]


def test_nameless_sub_agents_may_write_side_by_side():
    lines = [
        assistant(name, words(f"{name}{n}"), isSidechain=True) for n in (1, 2) for name in "ab"
    ]
    assert [one["content"] for one in bodies(transcript(*lines))] == [
        [words("a1"), words("a2")],
        [words("b1"), words("b2")],
    ]


@pytest.mark.parametrize("count", [1, 40])
def test_lines_that_are_written_again_count_once(count):
    lines = [
        assistant(f"m{n}", block, timestamp=f"{n}{block}")
        for n in range(count)
        for block in (words("Yes"), use(f"t{n}"))
    ]
    assert bodies(transcript(*lines, *lines)) == bodies(transcript(*lines))


def test_equal_blocks_of_one_reply_both_count():
    lines = [assistant("a", words("\n"), timestamp=time) for time in "12"]
    assert accumulate(transcript(*lines))["content"] == [words("\n")] * 2


def test_where_a_reply_comes_both_ways_its_events_count():
    lines, said = streamed("a"), assistant("a", words("a"))
    for at in 3, len(lines):
        data = json_lines(INIT, *lines[:at], said, *lines[at:], RESULT)
        assert bodies(data) == [accumulate(data)] == [body("a", id="a")]


@pytest.mark.parametrize("stop_reason", [None, "end_turn"])
def test_a_start_that_was_printed_late_does_not_double_its_first_block(stop_reason):
    late = start(id="a", content=[words("Hel")], stop_reason=stop_reason)
    data = json_lines(INIT, *events([late, *text(0, "Hel", "lo"), *end()]), RESULT)
    assert bodies(data, strict=True) == [accumulate(data)] == [body("Hello", id="a")]
    assert fold_bytes(data) == body("Hello", id="a")
    assert list(text_stream(data)) == ["Hel", "lo"]
    assert check(data) == []


def test_blocks_that_came_only_in_the_start_stay():
    begun = events([start(id="a", content=[use("t")])])
    for rest, content in ([], [use("t")]), (text(1, "Hi"), [use("t"), words("Hi")]):
        data = json_lines(*begun, *events([*rest, *end()]))
        assert bodies(data)[0]["content"] == fold_bytes(data)["content"] == content
    with pytest.raises(IncompleteStream) as caught:
        fold_bytes(json_lines(*begun))
    assert caught.value.partial["content"] == [use("t")]


def test_a_sub_agent_without_events_is_among_those_with():
    main = events([start(id="a"), *call(0, "{}"), *end("tool_use")])
    sub = assistant("sub", words("x"), parent_tool_use_id="toolu_1")
    assert ids(*main[:3], assistant("a", use("toolu_1")), sub, *main[3:], *streamed("b")) == [
        "a",
        "sub",
        "b",
    ]


@pytest.mark.parametrize(
    "attempt",
    [
        streamed("lost")[:1],
        streamed("lost")[:3],
        [*streamed("lost")[:3], assistant("lost", words("lost"))],
        [*streamed("lost")[:3], *events([error()])],
        [*streamed("lost")[:4], *streamed("lost")[-1:]],
        [assistant("lost", words("lost"))],
        [],
    ],
)
@pytest.mark.parametrize("again", [streamed("b"), [assistant("b", words("b"))]])
def test_an_attempt_that_was_retried_is_no_reply(attempt, again):
    assert ids(*streamed("a"), *attempt, RETRY, RETRY, *again) == ["a", "b"]
    data = json_lines(INIT, *attempt, RETRY, *again, RESULT)
    assert (accumulate(data)["id"], check(data)) == ("b", [])


def test_a_retry_does_not_take_back_what_the_conversation_went_on_from():
    asked, answer = assistant("a", use("t1")), user(result("t1"))
    assert ids(asked, answer, RETRY, assistant("b", words("b"))) == ["a", "b"]
    assert ids(asked, RETRY, answer, assistant("b", words("b"))) == ["a", "b"]  # A sub-agent's.


def test_a_broken_stream_may_be_asked_for_again_unstreamed():
    assert ids(*streamed("lost")[:3], assistant("b", words("b"), "end_turn")) == ["b"]


@pytest.mark.parametrize("after", [[], [RETRY], [RESULT], streamed("b")])
def test_events_that_break_off_are_incomplete(after):
    with pytest.raises(IncompleteStream) as caught:
        ids(*streamed("a")[:3], assistant("a", words("a")), *after)
    assert (caught.value.partial["content"], caught.value.line) == ([words("a")], 4)


def test_a_cut_line_fails_its_own_reply_and_no_other():
    first = [user("Go"), assistant("a", use("t1"))]
    assert endings(transcript(*first, user(result("t1")))[:-9]) == [(1, None), (0, "incomplete")]
    assert endings(transcript(*first, assistant("a", use("t2")))[:-9]) == [(1, "incomplete")]
    with pytest.raises(IncompleteStream):
        accumulate(transcript(*first) + b'{"parentUuid":')


def test_reading_goes_on_after_a_damaged_line():
    lines = json_lines(INIT, *streamed("a"), *streamed("b")).splitlines(keepends=True)
    warned = b"".join([*lines[:3], b"Warning: low on disk\n", *lines[3:]])
    assert endings(warned) == [(0, "not_json"), (1, None), (2, None)]
    lines[3] = lines[3][:30] + b"\n"
    assert endings(b"".join(lines)) == [(1, "not_json"), (2, None)]


def test_a_reply_whose_first_line_is_damaged_is_not_whole():
    data = transcript(user("Go"), assistant("a", words("Yes")), assistant("a", use("t")))
    assert endings(data.replace(b'"Yes"', b"Yes")) == [(0, "not_json"), (1, "not_json")]


def test_a_bad_block_is_the_folds_to_refuse():
    data = transcript(user("Go"), assistant("a", {"type": "text", "text": 1}))
    with pytest.raises(InvalidStream, match=r"must be a string.*line 2"):
        bodies(data)


def test_a_session_without_a_reply_holds_no_message():
    assert bodies(transcript(user("Go"))) == []


def test_a_pipe_gets_each_reply_once_the_next_begins():
    lines = iter([INIT, assistant("a", words("a")), assistant("b", words("b")), RESULT, INIT])
    replies = accumulate_all(lines)
    assert (next(replies)["id"], next(replies)["id"], list(lines)) == ("a", "b", [INIT])


def test_events_that_are_held_back_count_against_the_limit():
    data = json_lines(*streamed("a"), *events([start(), *text(0, *["x" * 100] * 200)]))
    replies = accumulate_all(data, max_message_bytes=10_000)
    assert next(replies)["id"] == "a"
    with pytest.raises(InvalidStream) as caught:
        next(replies)
    assert caught.value.code == "too_large"


def test_only_the_latest_replies_are_held():
    pieces = (
        transcript(assistant(f"m{n}", words("x" * 5000)), user(result("t"))) for n in range(1000)
    )
    tracemalloc.start()
    count = sum(1 for _ in accumulate_all(pieces))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (count, peak < 500_000) == (1000, True)
