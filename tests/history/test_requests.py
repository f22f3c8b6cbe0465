"""Whole requests: the reported ones, the accepted ones, and the rules that span a request."""

import json
import re

import pytest
import yaml

from accumulator.history import Turn, check_history, check_request, repair_request, to_messages
from accumulator.history.sending import rules
from accumulator.history.sending.replay import next_request
from accumulator.history.sending.setting import Setting
from tests.history.support import (
    CITATION,
    IMAGE,
    assistant,
    found,
    reply,
    result,
    search,
    thought,
    use,
    user,
    words,
)
from tests.support import RECORDINGS, ROOT, SHARED, needs_shared

ASK, MORE = user("Where?"), user("And then?")
SHORT, LONG = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}


def mended(*messages, **head):
    """The places of the problems, and the request after repair."""
    request = head | {"messages": list(messages)}
    repaired, changes = repair_request(request)
    assert bool(changes) == (repaired != request)
    assert check_request(repaired) == []
    return [one.pointer for one in check_request(request)], repaired


def whole(*turns, **head):
    made = next_request(turns, Setting.for_request(head))
    assert check_request(made.request) == []
    return made


@needs_shared
def test_each_reported_request_is_found_at_its_place_and_mended():
    paths = sorted((SHARED / "reported/requests").glob("*.json"))
    assert paths
    for path in paths:
        case = json.loads(path.read_bytes())
        head = {key: value for key, value in case["request"].items() if key != "messages"}
        places, repaired = mended(*case["request"]["messages"], **head)
        if case["error"] and not case.get("only_turns_show_it"):
            assert case["at"] in places, path.name
        else:
            assert (places, repaired) == ([], case["request"]), path.name
        if "turns" in case:
            made = whole(*case["turns"], **head)
            assert made.replay.changes, path.name
            made.request.pop("container", None)
            assert (made.request == repaired) != bool(case.get("only_turns_show_it")), path.name


def requests_in(value):
    if isinstance(value, str) and value.startswith("{") and '"messages"' in value:
        value = json.loads(value)
    if isinstance(value, dict) and "messages" in value and "max_tokens" in value:
        yield value
    elif isinstance(value, (dict, list)):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from requests_in(inner)


@needs_shared
def test_no_certain_problem_and_no_change_in_requests_that_the_api_accepted():
    lines = (RECORDINGS / "ruby_llm/accepted.jsonl").read_bytes().splitlines()
    requests = [json.loads(line)["request"] for line in lines]
    for path in sorted(SHARED.glob("captures/*/*.y*ml")):
        requests += requests_in(yaml.safe_load(re.sub("!+binary", "", path.read_text("utf-8"))))
    assert len(requests) > 50
    for request in requests:
        assert [problem for problem in check_request(request) if problem.certain] == []
        assert repair_request(request) == (request, [])


def test_every_code_is_in_the_docs():
    docs = (ROOT / "docs/requests.md").read_text("utf-8")
    named = set(re.findall(r"`(\w+)`", docs))
    for rule in vars(rules).values():
        if isinstance(rule, rules.Rule):
            assert {rule.code, rule.change} <= named


def test_what_is_no_request_is_named():
    assert [problem[:2] for problem in check_request([ASK])] == [("", "wrong_type")]
    assert [problem[:2] for problem in check_request({})] == [("/messages", "wrong_type")]
    with pytest.raises(ValueError, match="messages must be an array"):
        repair_request({"model": "m"})


def test_the_sdks_own_keywords_pass_through():
    from anthropic import NOT_GIVEN, Timeout

    request = {
        "timeout": Timeout(5),
        "system": NOT_GIVEN,
        "tools": NOT_GIVEN,
        "messages": [user("")],
    }
    assert repair_request(request).request | {"messages": [user("")]} == request


def test_the_repaired_messages_share_nothing_with_the_given_ones():
    request = {"messages": [user(words("A"))]}
    repair_request(request).request["messages"][0]["content"][0].clear()
    assert request == {"messages": [user(words("A"))]}


@pytest.mark.parametrize(
    "message",
    [
        "Oslo",
        {"role": "human", "content": "Oslo"},
        {"role": "tool", "tool_call_id": "call_1", "content": "Oslo"},
        {"role": "user", "content": {"type": "text", "text": "Oslo"}},
        {"role": "user", "content": ["Oslo"]},
        {"role": "user", "parts": [{"text": "Oslo"}]},
        {"role": "user", "content": None, "text": "Oslo"},
        user({"text": "Oslo"}),
        user({"type": "text", "content": "Oslo"}),
        user({"type": "document", "context": "Oslo"}),
        user({"type": "resource", "resource": {"uri": "note:1", "text": "Oslo"}}),
        user({"type": "input_text", "text": "Oslo"}),
        user({"type": "text", "text": ["Oslo"]}),
        user({"type": "tool_result", "content": "Oslo"}),
        user({"type": "search_result", "content": [words("Oslo")]}),
        user(result(content=[words("Oslo")])),
    ],
)
def test_the_users_words_are_never_dropped(message):
    places, request = mended(message)
    assert places
    assert "Oslo" in str(request["messages"])
    assert request["messages"][0]["role"] == "user"


def test_a_first_system_message_moves_into_the_system():
    places, request = mended({"role": "system", "content": "Be brief."}, ASK, system="Be kind.")
    assert places == ["/messages/0"]
    assert request == {"system": [words("Be kind."), words("Be brief.")], "messages": [ASK]}


def test_a_held_system_message_does_not_come_between_the_results_of_one_reply():
    brief, before = {"role": "system", "content": "Be brief."}, [ASK, assistant(words("Well."))]
    exchange = [assistant(use("a"), use("b")), user(result("a")), user(result("b"))]
    places, request = mended(*before, brief, *exchange)
    assert places == ["/messages/2"]
    assert request["messages"] == [*before, *exchange, brief]


def test_the_system_is_held_to_the_rules_of_text():
    places, request = mended(ASK, system=[words(""), words("A\ud83d", index=1)])
    assert places == ["/system/0/text", "/system/1/index", "/system/1/text"]
    assert request["system"] == [words("A\ufffd")]


def test_what_needs_no_mending_keeps_its_form_beside_what_does():
    sound = [ASK, assistant(use("a"), use("b")), user(result("a")), user(result("b")), assistant()]
    assert mended(user(""), *sound)[1]["messages"] == sound


def test_an_id_of_another_vendor_may_come_again_in_a_later_turn():
    def twice(id):
        return {"messages": [ASK, *[assistant(use(id)), user(result(id))] * 2]}

    assert [(one.code, one.certain) for one in check_request(twice("x1"))] == [
        ("duplicate_tool_id", False)
    ]
    assert repair_request(twice("x1")).changes == []
    assert repair_request(twice("toolu_1")).request["messages"][-1] == user(result("toolu_1_2"))
    [problem] = check_history([ASK, assistant(use("x"), use("x")), user(result("x"), result("x"))])
    assert problem.certain


def test_a_result_may_be_null_as_the_sdks_runner_sends_it():
    assert mended(ASK, assistant(use()), user(result(content=None)))[0] == []


def test_a_thread_that_the_server_holds_may_go_on_with_results():
    thread = {"type": "continue", "previous_message_id": "msg_1"}
    assert mended(user(result()), thread=thread)[0] == []


# Cache marks.


def test_marks_count_over_tools_system_and_messages_and_the_oldest_message_loses_its_own():
    marked = words("A", cache_control=SHORT)
    head = {"tools": [{"name": "find", "cache_control": SHORT}], "system": [marked]}
    places, request = mended(user(marked), user(marked), cache_control=SHORT, **head)
    assert places == ["/messages/1/content/0/cache_control"]
    assert request == head | {"cache_control": SHORT, "messages": [user(words("A")), user(marked)]}


def test_too_many_marks_outside_the_messages():
    places, request = mended(ASK, system=[words("A", cache_control=SHORT)] * 5)
    assert places == ["/system/4/cache_control"]
    assert request["system"] == [words("A"), *[words("A", cache_control=SHORT)] * 4]


def test_short_marks_before_a_long_one_are_lengthened():
    tools = [{"name": "find", "cache_control": SHORT}]
    marks = [words("A", cache_control=mark) for mark in (LONG, SHORT)]
    places, request = mended(user(*marks), tools=tools)
    assert places == ["/messages/0/content/0/cache_control"]
    assert request == {"tools": [tools[0] | {"cache_control": LONG}], "messages": [user(*marks)]}


@pytest.mark.parametrize(
    ("last", "own", "place"),
    [(SHORT, LONG, "/cache_control"), (LONG, SHORT, "/messages/0/content/0/cache_control")],
)
def test_the_requests_own_mark_agrees_with_that_of_the_last_block(last, own, place):
    assert mended(user(words("A", cache_control=last)), cache_control=own) == (
        [place],
        {"cache_control": LONG, "messages": [user(words("A", cache_control=LONG))]},
    )


def test_a_mark_inside_a_result_moves_onto_it():
    answer = user(result(content=[words("A", cache_control=LONG)]))
    expected = user(result(content=[words("A")], cache_control=LONG))
    assert mended(ASK, assistant(use()), answer)[1]["messages"][2] == expected


@pytest.mark.parametrize("mark", [{}, {"type": "forever"}, SHORT | {"ttl": 300}])
def test_a_mark_gets_the_apis_form(mark):
    request = mended(user(words("A", cache_control=mark)))[1]
    assert request["messages"] == [user(words("A", cache_control=SHORT))]


# References.

FIND, GONE = ({"type": "tool_reference", "tool_name": name} for name in ("find", "gone"))
TOOLS = [{"name": "find", "defer_loading": True}]


def finding(*content):
    return ASK, assistant(use()), user(result(content=list(content)))


def test_a_reference_to_a_tool_that_is_gone():
    places, request = mended(*finding(FIND, GONE), tools=TOOLS)
    assert places == ["/messages/2/content/0/content/1"]
    assert request["messages"] == list(finding(FIND))
    assert "no longer available" in str(mended(*finding(GONE), tools=TOOLS)[1])
    assert check_history(finding(GONE)) == []


def test_tools_that_only_the_server_knows_or_a_message_defines_are_not_gone():
    mcp = [{"type": "mcp_toolset", "mcp_server_name": "pond"}]
    assert mended(*finding(GONE | {"tool_name": "pond_drain"}), tools=mcp)[0] == []
    assert mended(*finding(GONE), tools=mcp)[0] != []
    tool = {"type": "tool_definition", "definition": {"name": "gone"}}
    defining = {"role": "system", "content": [{"type": "tool_addition", "tool": tool}]}
    assert mended(ASK, defining, *finding(GONE)[1:])[0] == []


def test_a_change_of_tools_and_a_forced_choice_need_their_tool_too():
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "gone"}}
    choice = {"type": "tool", "name": "gone"}
    assert mended(ASK, {"role": "system", "content": [removal]}, tool_choice=choice) == (
        ["/messages/1/content/0/tool", "/tool_choice/name"],
        {"tool_choice": {"type": "auto"}, "messages": [ASK]},
    )


def test_text_beside_a_reference_follows_the_results():
    [answer, *rest] = mended(*finding(words("Loaded."), FIND), tools=TOOLS)[1]["messages"][2][
        "content"
    ]
    assert (answer, rest[-1]) == (result(content=[FIND]), words("Loaded."))


def test_a_citation_needs_its_page_from_any_earlier_search():
    kept, lost = ({"type": "web_search_result_location", "url": url} for url in "ab")
    searched = assistant(search(), found() | {"content": [{"url": "a"}]})
    places, request = mended(ASK, searched, MORE, assistant(words("A", citations=[lost, kept])))
    assert places == ["/messages/3/content/0/citations/0"]
    assert request["messages"][3] == assistant(words("A", citations=[kept]))


def test_a_citation_needs_its_document():
    cited = assistant(words("A", citations=[CITATION]))
    document = {"type": "document", "source": {"type": "url", "url": "https://example.com"}}
    assert mended(user(document), cited)[0] == []
    assert mended(ASK, cited)[1]["messages"][1] == assistant(words("A"))


@pytest.mark.parametrize("is_on", [True, False])
def test_citations_are_on_for_all_documents_or_for_none(is_on):
    document = {"type": "document", "source": {"type": "url", "url": "https://example.com"}}
    first, other = (document | {"citations": {"enabled": one}} for one in (is_on, not is_on))
    passage = {"type": "search_result", "source": "a", "title": "A", "content": [words("A")]}
    places, request = mended(user(first, passage), assistant(use()), user(result(content=[other])))
    assert places == ["/messages/2/content/0/content/0/citations"]
    assert request["messages"][::2] == [user(first, passage), user(result(content=[first]))]


# Calls made by code.

BY_CODE = assistant(search(), use(caller={"type": "code_execution", "tool_id": "srvtoolu_1"}))


def test_code_is_given_only_text():
    [answer] = mended(ASK, BY_CODE, user(result(content=[words("A"), IMAGE])))[1]["messages"][2][
        "content"
    ]
    assert [block["type"] for block in answer["content"]] == ["text", "text"]


def test_words_beside_the_answer_to_code_stay_and_the_code_goes():
    places, request = mended(ASK, BY_CODE, user(result(), words("Stop.")))
    assert places == ["/messages/1/content/0", "/messages/2/content/1"]
    assert request["messages"][1:] == [assistant(use()), user(result(), words("Stop."))]
    assert mended(ASK, BY_CODE, user(result(), words(" ")))[1]["messages"][1] == BY_CODE


# From stored turns.

TOKEN = {"type": "enabled", "token": "t"}


@pytest.mark.parametrize("blocks", [[], [thought()], [words("So "), words("\n")]])
def test_a_reply_that_a_token_resumes_is_sent_exactly(blocks):
    made = whole(ASK, reply(*blocks, stop="max_tokens"), resumption=TOKEN)
    assert made.request["resumption"] == TOKEN
    assert made.request["messages"][1:] == ([assistant(*blocks)] if blocks else [])


@pytest.mark.parametrize(
    "body",
    [reply(words(""), words("A"), stop="max_tokens"), reply(words("A "), stop="pause_turn")],
)
def test_a_token_is_not_sent_with_blocks_that_were_changed(body):
    made = whole(ASK, body, resumption=TOKEN)
    assert made.request["resumption"] == {"type": "disabled"}
    assert made.request["messages"][1] == assistant(words("A"))


def test_a_token_is_not_sent_without_the_reply_that_was_refused():
    made = whole(ASK, reply(words("A"), stop="refusal"), resumption=TOKEN)
    assert made.request["resumption"] == {"type": "disabled"}


def test_a_whole_request_answers_the_last_calls():
    [answer] = whole(ASK, reply(use(), stop="tool_use")).request["messages"][2]["content"]
    assert answer["is_error"]


@pytest.mark.parametrize(
    ("blocks", "stop"),
    [
        ([words("So ")], "max_tokens"),
        ([thought()], "server_timeout"),
        ([words("So")], "model_context_window_exceeded"),
        ([words("I will look.")], "tool_use"),
        ([{"type": "compaction", "content": None}], "compaction"),
    ],
)
def test_a_reply_that_stopped_short_is_no_prefill_and_later_requests_begin_alike(blocks, stop):
    turns = [ASK, reply(*blocks, stop=stop)]
    made = whole(*turns)
    *sent, nudge = made.request["messages"]
    assert (sent, nudge["role"]) == ([ASK, assistant(*blocks)], "user")
    assert [change[:2] for change in made.replay.changes] == [(2, "interrupted")]
    answer = reply(words("Oslo"))
    assert to_messages([*turns, Turn(answer, prefix=made.prefix)])[:3] == [*sent, nudge]
    for following in [], [MORE], [answer]:  # None of these was given the nudge.
        assert nudge not in to_messages([*turns, *following])


def test_a_reply_that_left_nothing_or_a_server_call_needs_no_nudge():
    assert whole(ASK, reply(stop="tool_use")).request["messages"] == [ASK]
    assert whole(ASK, reply(search(), stop="tool_use")).request["messages"][1:] == [
        assistant(search())
    ]


def test_a_later_result_of_a_running_call_stays_first_if_the_reply_before_it_goes():
    running = user(result(status="running"), words("Hurry."))
    places, request = mended(ASK, assistant(use()), running, assistant(words("")), user(result()))
    assert "/messages/4/content/0" in places
    assert request["messages"][2:] == [
        running,
        {"role": "assistant", "content": "[No reply.]"},
        user(result()),
    ]
