"""Frameworks are graded by the turn that they send back."""

import pytest

from accumulator.conformance import Case, load_case
from accumulator.conformance.echo import NEXT_REPLY, judge_echo, why_not_echoed
from tests.conformance.running import CUT, HELLO, TWO, conform, scripted, statuses
from tests.support import message

HI = {"type": "text", "text": "Hi"}
CALL = {"type": "tool_use", "id": "t", "name": "find", "input": {"q": None}}
SUMMARY = {"type": "compaction", "content": "So far."}
SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}


def case(*content, **fields):
    return Case(name="a", sse="", message=message(*content, **fields))


@pytest.mark.parametrize(
    ("content", "sent", "status"),
    [
        ([HI], "Hi", "pass"),
        ([HI | {"citations": []}, {"type": "text", "text": "\n"}], [HI], "pass"),
        ([CALL | {"caller": {"type": "direct"}}], [CALL | {"cache_control": {}}], "pass"),
        ([CALL], [CALL | {"input": {}}], "wrong"),
        ([HI | {"citations": [{"type": "char_location"}]}], [HI], "wrong"),
        ([HI, CALL], [CALL, HI], "wrong"),
        ([CALL, SUMMARY, HI], [SUMMARY, HI], "pass"),
        ([CALL, SUMMARY, HI], [SUMMARY], "wrong"),
        ([HI], None, "wrong"),
    ],
)
def test_only_the_meaning_of_the_content_counts(content, sent, status):
    request = {"messages": [{"role": "assistant", "content": sent}]}
    assert judge_echo(case(*content), request).status == status


@pytest.mark.parametrize(
    ("turns", "status"),
    [
        ([[HI], NEXT_REPLY], "pass"),
        ([[HI, {"type": "text", "text": NEXT_REPLY}]], "pass"),
        (["Hi" + NEXT_REPLY], "pass"),
        ([NEXT_REPLY], "wrong"),
    ],
)
def test_a_framework_may_resume_a_paused_turn_but_must_keep_it(turns, status):
    request = {"messages": [{"role": "assistant", "content": content} for content in turns]}
    assert judge_echo(case(HI, stop_reason="pause_turn"), request).status == status


def test_turns_that_need_not_return_as_they_came():
    assert not why_not_echoed(case(SEARCH, FOUND, HI))
    assert all(map(why_not_echoed, [case(), case(SEARCH), case(HI, stop_reason="refusal")]))
    assert why_not_echoed(load_case("unknown/block-field"))


def test_the_turn_is_read_from_the_request_and_the_score_is_labelled():
    first_block = "answer = echo(body['content'][:1] if body else 'Cut')"
    assert statuses(first_block, cases=[HELLO, TWO, CUT]) == ["pass", "wrong", "wrong"]
    assert "an easier test" in conform("--command", scripted(first_block), cases=[HELLO]).stdout
