import json
import subprocess
import sys
from copy import deepcopy

import pytest

from accumulator import IncompleteStream, accumulate, accumulate_all, to_sdk_message
from accumulator.history import Turn, check_history, client_calls, fingerprint, replay, to_messages
from tests.history.support import (
    CITATION,
    FALLBACK,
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
from tests.support import WEATHER, call, needs_shared, recorded, start, text, whole_recorded_streams

ASK, MORE = user("Where?"), user("And then?")


def sent(*turns, **context):
    """The messages, which must pass the check and leave the turns as they were."""
    before = deepcopy(turns)
    messages = to_messages(turns, **context)
    assert turns == before
    assert check_history(messages) == []
    return messages


def cut(*events):
    with pytest.raises(IncompleteStream) as caught:
        accumulate([start(), *events])
    return caught.value.partial


def test_only_role_and_content_are_sent():
    body = reply(words("Oslo."), incomplete_content=[{"type": "incomplete_text", "text": "Ber"}])
    assert sent(ASK, body, MORE) == [ASK, assistant(words("Oslo.")), MORE]
    assert replay([ASK, body, MORE]).changes == []


def test_the_messages_share_nothing_with_the_turns():
    turn = Turn(reply(use()))
    to_messages([ASK, turn])[1]["content"][0]["input"].clear()
    assert turn.message == reply(use())


def test_the_sdks_objects_are_turns_too():
    body = accumulate(WEATHER)
    assert to_messages([ASK, to_sdk_message(body)]) == [ASK, assistant(*body["content"])]


@pytest.mark.parametrize(
    "turn", ["Hi", {"role": "tool", "content": "x"}, user(3), {"role": "user"}]
)
def test_what_is_no_turn_is_named(turn):
    with pytest.raises(ValueError, match=r"^turn 2: "):
        replay([ASK, turn])


def test_blank_text_and_empty_turns_are_left_out():
    turns = ASK, reply(words(""), words("\n")), user(" "), reply(), MORE
    assert sent(*turns) == [ASK, MORE]
    assert {change.turn for change in replay(turns).changes} == {2, 3, 4}


def test_whitespace_beside_other_blocks_stays_as_it_is():
    first, second = words("One.", citations=[CITATION]), words("Two.", citations=[CITATION])
    body = reply(words(" "), first, words(" "), words("\n"), second, words("\n"))
    assert sent(ASK, body, MORE)[1] == assistant(*body["content"])


def test_keys_that_the_api_refuses_are_left_out():
    cited = words("B", citations=[CITATION | {"file_id": None}])
    body = reply(words("A", parsed_output=None, citations=[]), cited, use(caller=None, index=2))
    expected = assistant(words("A"), words("B", citations=[CITATION]), use())
    assert sent(ASK, body, user(result()))[1] == expected


def test_signed_and_redacted_thinking_and_unknown_blocks_are_untouched():
    blocks = thought(""), {"type": "redacted_thinking", "data": "eA=="}, {"type": "new", "a": None}
    assert sent(ASK, reply(*blocks), MORE)[1] == assistant(*blocks)


def test_unsigned_thinking_is_left_out():
    body = reply(thought(signature=""), {"type": "thinking", "thinking": "Hm."}, words("A"))
    assert sent(ASK, body)[1] == assistant(words("A"))


@pytest.mark.parametrize("stop", ["refusal", "schema_enforcement_failed"])
def test_a_refusal_is_left_out(stop):
    assert sent(ASK, reply(words("I"), use(), stop=stop), MORE) == [ASK, MORE]


def test_before_the_last_fallback_only_text_and_finished_searches_stay():
    kept = words("A"), search(), found(), FALLBACK
    declined = thought(), {"type": "connector_text"}, use("t1"), search("srvtoolu_2")
    body = reply(
        *declined[:2], *kept, *declined, FALLBACK, thought("B"), use("t2"), stop="tool_use"
    )
    assert sent(ASK, body, user(result("t2")))[1] == assistant(
        *kept, FALLBACK, thought("B"), use("t2")
    )
    assert client_calls(body) == [use("t2")]


# Calls and results.


def test_results_stored_one_by_one_come_together_and_first():
    turns = (
        ASK,
        reply(use("a"), use("b")),
        user(words("Quick!"), result("b")),
        MORE,
        user(result("a")),
    )
    assert sent(*turns)[2:] == [user(result("b"), result("a"), words("Quick!")), MORE]


def test_calls_in_the_last_turn_are_left_for_the_caller_to_answer():
    assert to_messages([ASK, reply(use(), stop="tool_use")]) == [ASK, assistant(use())]


@pytest.mark.parametrize("following", [MORE, reply(words("A")), {"role": "system", "content": "A"}])
def test_a_call_that_was_left_unanswered_gets_an_error(following):
    [answer, *_] = sent(ASK, reply(use(toolset_name="browser")), following)[2]["content"]
    assert answer == result(content=answer["content"], is_error=True, toolset_name="browser")


def test_the_error_says_why_there_is_no_result():
    def reason(turn):
        return sent(ASK, turn, MORE)[2]["content"][0]["content"]

    invalid = {"INVALID_JSON": '{"q": Oslo}'}
    assert json.loads(reason(reply(use(input=invalid)))) == invalid
    assert "cut off by max_tokens" in reason(reply(use(), stop="max_tokens"))
    assert "outcome is unknown" in reason(Turn(reply(use()), begun=("toolu_1",)))


def test_a_result_that_comes_too_late_is_sent_as_text():
    turns = ASK, reply(use()), MORE, reply(words("A")), user(result(content=[words("7 C"), IMAGE]))
    assert sent(*turns)[:4] == sent(*turns[:4])
    assert sent(*turns)[4]["content"][1:] == [words("7 C"), IMAGE]


def test_results_are_mended():
    calls = reply(use("a"), use("b"), use("c", toolset_name="browser"))
    results = (
        result("a", {"degrees": 7}),
        result("b", [words("")], is_error=True),
        result("c", [words("No."), IMAGE], is_error=True),
    )
    first, second, third, _, image = sent(ASK, calls, user(*results))[2]["content"]
    assert json.loads(first["content"]) == {"degrees": 7}
    assert second["is_error"]
    assert third == result("c", [words("No.")], is_error=True, toolset_name="browser")
    assert image == IMAGE


def test_ids_that_are_foreign_or_reused_are_changed_with_their_results():
    def exchange(id):
        return assistant(use(id)), user(result(id))

    stored = [turn for id in ("f.x:0", "f.x:0", "f_x_0_2") for turn in exchange(id)]
    expected = [turn for id in ("f_x_0", "f_x_0_2", "f_x_0_2_2") for turn in exchange(id)]
    assert sent(ASK, *stored) == [ASK, *expected]


# Paused turns and compaction.


def test_a_paused_turn_is_sent_last_and_then_with_what_followed():
    paused, rest = reply(words("A"), search(), stop="pause_turn"), reply(found(), words("B"))
    assert sent(ASK, paused) == [ASK, assistant(words("A"), search())]
    assert sent(ASK, paused, rest, MORE) == [*sent(ASK, paused), assistant(*rest["content"]), MORE]


@pytest.mark.parametrize("stop", ["pause_turn", "compaction"])
def test_a_paused_turn_ends_where_the_model_can_go_on(stop):
    paused = reply(thought("A"), words("So \n"), thought("B"), words(""), stop=stop)
    assert sent(ASK, paused) == [ASK, assistant(thought("A"), words("So"))]


def test_an_abandoned_pause_loses_its_open_call_and_the_thinking_that_saw_it():
    paused = reply(thought("A"), search(), thought("B"), words("C"), stop="pause_turn")
    assert sent(ASK, paused, MORE) == [ASK, assistant(thought("A"), words("C")), MORE]


def test_a_server_call_waits_while_its_code_calls_client_tools():
    caller = {"type": "code_execution_20250825", "tool_id": "srvtoolu_1"}
    turns = ASK, reply(search(), use(caller=caller), stop="tool_use"), user(result())
    assert sent(*turns)[1] == assistant(search(), use(caller=caller))
    assert sent(*turns, MORE)[1] == assistant(use())


def test_a_requested_summary_replaces_what_it_covers():
    summary = {"type": "compaction", "content": "So far.", "signature": "c2ln"}
    turns = ASK, reply(words("A")), reply(summary, stop="compaction"), MORE
    assert sent(*turns) == [assistant(summary), MORE]


@pytest.mark.parametrize("content", ["So far.", None])
def test_any_other_summary_stays_in_place_for_the_server_to_apply(content):
    summary = {"type": "compaction", "content": content}
    assert sent(ASK, reply(summary, stop="compaction")) == [ASK, assistant(summary)]


def test_the_latest_container_is_at_hand():
    boxed = [reply(words("A"), container={"id": id}) for id in ("box_1", "box_2")]
    assert replay([ASK, reply(words("A"))]).container is None
    assert replay([ASK, boxed[0], MORE, boxed[1], MORE, reply(container=None)]).container == "box_2"


# Interrupted turns.


def test_an_interrupted_turn_is_quoted_without_its_thinking_or_its_half_made_call():
    partial = cut(*text(0, "I will ", "set it."), *call(1, '{"mode": 64')[:-1])
    partial["content"].insert(0, thought())
    _, quote = sent(ASK, partial)
    assert quote["role"] == "user"
    assert "I will set it." in quote["content"]
    assert "64" not in quote["content"]
    assert sent(ASK, partial, MORE) == [ASK, quote, MORE]


def test_the_quote_names_server_calls_that_may_have_run():
    partial = cut(*call(0, "{}", kind="mcp_tool_use", name="send_mail"))
    assert "send_mail" in sent(ASK, partial)[1]["content"]


def test_an_interrupted_turn_without_text_is_left_out():
    assert sent(ASK, cut(*call(0, "{")[:-1])) == [ASK]


def test_a_retry_replaces_an_interrupted_turn():
    assert sent(ASK, cut(*text(0, "Ber")), reply(words("Oslo"))) == [ASK, assistant(words("Oslo"))]


def test_a_reply_that_was_given_the_quote_keeps_it():
    partial = cut(*text(0, "Os"))
    request = sent(ASK, partial)
    failed = Turn(cut(*text(0, "l")), "interrupted", discarded=True)
    rest = Turn(reply(words("lo")), prefix=fingerprint(request))
    assert sent(ASK, partial, failed, rest) == [*request, assistant(words("lo"))]


# Thinking and its prefix.


def thinking_conversation(**context):
    turns = []
    for question in "Where?", "When?":
        turns.append(user(question))
        prefix = fingerprint(sent(*turns, **context), **context)
        turns.append(Turn(reply(thought(question), words("A")), prefix=prefix))
    return [*turns, MORE]


def thoughts(messages):
    replies = (one["content"] for one in messages if one["role"] == "assistant")
    return [block["thinking"] for blocks in replies for block in blocks if "thinking" in block]


def test_thinking_stays_while_its_prefix_does():
    turns = thinking_conversation(system="Be brief.", tools=[{"name": "find"}])
    assert thoughts(sent(*turns)) == ["Where?", "When?"]
    assert thoughts(sent(*turns, system="Be brief.", tools=[{"name": "find"}])) == [
        "Where?",
        "When?",
    ]


@pytest.mark.parametrize(
    "change", [{"system": "Be slow."}, {"system": ""}, {"tools": [{"name": "x"}]}]
)
def test_another_system_or_other_tools_make_thinking_stale(change):
    turns = thinking_conversation(system="Be brief.", tools=[])
    assert thoughts(sent(*turns, **change)) == []
    assert [(one.turn, one.code) for one in replay(turns, **change).changes] == [
        (2, "stale_thinking"),
        (4, "stale_thinking"),
    ]


def test_a_turn_that_does_not_know_its_system_has_the_last_known():
    turns = *thinking_conversation(system="Be brief."), reply(thought("Why?"), words("A"))
    assert thoughts(sent(*turns)) == ["Where?", "When?", "Why?"]
    assert thoughts(sent(*turns, system="Be slow.")) == []


def test_an_edit_makes_only_later_thinking_stale():
    turns = thinking_conversation()
    assert thoughts(sent(*turns[:2], user("Why?"), *turns[3:])) == ["Where?"]
    assert thoughts(sent(*turns[2:])) == []


def test_the_fingerprint_ignores_what_the_model_cannot_see():
    mark = {"cache_control": {"type": "ephemeral"}}
    one = fingerprint([user("A"), user("B")], system="S", tools=[{"name": "x", "description": "y"}])
    other = fingerprint(
        [user(words("A"), {"text": "B", "type": "text"} | mark)],
        system=[words("S", **mark)],
        tools=[{"description": "y", "name": "x"} | mark],
    )
    assert one == other
    assert fingerprint([user("AB")]).messages != one.messages
    assert fingerprint([user("A"), assistant(words("B"))]).messages != one.messages


# What no request can carry.


def test_half_a_surrogate_pair_is_replaced():
    turns = ASK, reply(thought("\ud83d"), words("A\ud83d")), MORE
    assert sent(*turns) == [ASK, assistant(words("A\ufffd")), MORE]
    assert [(one.turn, one.code) for one in replay(turns).changes] == [(2, "lone_surrogate")]


def test_a_key_that_is_not_sent_is_listed():
    calls = {"tool_calls": [{"id": "call_1"}]}
    turns = ASK | {"name": "Ann"}, assistant(words("A")) | calls, MORE, reply(words("B"), **calls)
    assert sent(*turns) == [ASK, assistant(words("A")), MORE, assistant(words("B"))]
    assert [(one.turn, one.detail) for one in replay(turns).changes] == [
        (1, "left 'name' out of a message"),
        (2, "left 'tool_calls' out of a message"),
        (4, "left 'tool_calls' out of a message"),
    ]


def test_a_failed_attempt_does_not_come_between_a_call_and_its_result():
    lost = Turn(reply(words("A"), container={"id": "box"}), discarded=True)
    turns = ASK, reply(use(), stop="tool_use"), lost, user(result())
    assert sent(*turns) == [ASK, assistant(use()), user(result())]
    assert replay(turns).container is None


def test_only_the_last_four_cache_marks_are_sent():
    marked = user(words("A", cache_control={"type": "ephemeral"}))
    assert sent(*[marked] * 6) == [user(words("A"))] * 2 + [marked] * 4


@pytest.mark.parametrize(("in_tools", "left"), [(0, 3), (2, 1), (3, 0), (5, 0)])
def test_cache_marks_in_the_system_and_the_tools_count_toward_the_four(in_tools, left):
    mark = {"cache_control": {"type": "ephemeral"}}
    marked, tools = user(words("A", **mark)), iter([{"name": "find"} | mark] * in_tools)
    messages = sent(*[marked] * 4, system=[words("S", **mark)], tools=tools)
    assert messages == [user(words("A"))] * (4 - left) + [marked] * left


def test_a_long_mark_is_shortened_if_the_callers_system_has_a_short_one():
    short, long = ({"cache_control": {"type": "ephemeral", "ttl": ttl}} for ttl in ("5m", "1h"))
    assert sent(user(words("A", **long)), system=[words("S", **short)]) == [
        user(words("A", **short))
    ]


def test_a_reply_that_was_kept_as_several_messages_keeps_its_results():
    calls = [assistant(use("a")), assistant(words("And")), assistant(use("b"))]
    assert sent(ASK, *calls, user(result("a")), user(result("b"))) == [
        ASK,
        *calls,
        user(result("a"), result("b")),
    ]
    assert [change.turn for change in replay([ASK, *calls, MORE]).changes] == [2, 4]


@pytest.mark.parametrize(
    ("stored", "as_sent"), [("call_1", "srvtoolu_call_1"), ("srvtoolu_a-b", "srvtoolu_a_b")]
)
def test_a_server_call_gets_an_id_of_the_form_that_the_api_wants(stored, as_sent):
    messages = sent(ASK, reply(search(stored), found(stored)), MORE)
    assert messages[1] == assistant(search(as_sent), found(as_sent))


@pytest.mark.parametrize("inner", [result(), thought(), use()])
def test_a_block_that_no_result_may_hold_is_sent_as_json(inner):
    [answer] = sent(ASK, reply(use()), user(result(content=[inner])))[2]["content"]
    assert json.loads(answer["content"]) == [inner]


SYSTEM = {"role": "system", "content": "Be brief."}


def test_a_system_message_waits_until_the_user_has_spoken():
    said = assistant(words("A"))
    assert sent(SYSTEM, ASK, said) == [ASK, SYSTEM, said]
    assert sent(ASK, said, SYSTEM) == [ASK, said]
    assert sent(ASK, said, SYSTEM, MORE) == [ASK, said, MORE, SYSTEM]
    assert [change[:2] for change in replay([ASK, said, SYSTEM]).changes] == [(3, "system_place")]


@pytest.mark.parametrize(
    "lost", [reply(stop="refusal"), reply(), reply(search(), stop="pause_turn")]
)
def test_a_system_message_whose_reply_is_left_out_gets_a_stand_in(lost):
    stand_in = {"role": "assistant", "content": "[No reply.]"}
    assert sent(ASK, SYSTEM, lost, MORE) == [ASK, SYSTEM, stand_in, MORE]


@needs_shared
def test_every_recorded_response_can_be_sent_again_with_its_words_and_signed_thinking():
    bodies = [json.loads(path.read_bytes()) for path in recorded("body")]
    bodies += [body for path in whole_recorded_streams() for body in accumulate_all(path)]
    assert len(bodies) > 1000

    def meaning(blocks):
        joined = "".join(block["text"] for block in blocks if block["type"] == "text")
        return joined.split(), [block for block in blocks if block.get("signature")]

    for body in bodies:
        messages = sent(ASK, body, MORE)
        if body["stop_reason"] != "refusal" and len(messages) == 3:
            assert meaning(messages[1]["content"]) == meaning(body["content"])
    assert check_history(to_messages(turn for body in bodies for turn in (body, MORE))) == []


def test_the_pure_functions_load_no_database_library():
    code = "import sys, accumulator.cli.history; print('sqlalchemy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
