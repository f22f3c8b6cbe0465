"""Turns that go well, and each stop reason."""

import json

import anthropic
import pytest

from accumulator import IncompleteStream, accumulate
from accumulator.conversation import ContextOverflow, TooManyRounds
from accumulator.serve import Reply
from tests.conversation.support import SEARCH, asks, result, says, use
from tests.support import WEATHER, call, end, message, start, text

QUESTION = {"role": "user", "content": "Do I need a coat?"}


@pytest.mark.parametrize("stream", [True, False])
def test_a_round_trip_is_stored_alike_streamed_or_not(world, stream):
    first, last = accumulate(WEATHER), message(says("Yes."))
    chat = world.chat(WEATHER.read_bytes(), last, stream=stream, system="Be brief.")
    assert chat.send() == last
    answer = {"role": "user", "content": [result("Tromsø") | {"tool_use_id": "toolu_01Forecast"}]}
    assert [turn.message for turn in world.turns()] == [QUESTION, first, answer, last]
    assert world.sent[1] == {
        "model": "model-a",
        "max_tokens": 100,
        "system": "Be brief.",
        "stream": stream,
        "tools": [world.weather.to_dict()],
        "messages": [QUESTION, {"role": "assistant", "content": first["content"]}, answer],
    }


@pytest.mark.parametrize("stream", [True, False])
def test_the_chunks_of_a_turn(world, stream):
    chunks = world.chat(asks("Oslo"), Reply.text("Yes."), stream=stream).stream()
    kinds = [chunk.type for chunk in chunks if chunk.type != "tool-call-preview"]
    assert kinds == ["tool-call-start", "tool-call-ready", "done", "tool-result", "text", "done"]
    assert chunks[-3].result == result("Oslo")
    assert chunks[-1].message == world.turns()[-1].message


def test_a_reply_is_stored_before_its_done_chunk_and_no_tool_has_run(world):
    chat = world.chat(asks("Oslo"), Reply.text("Yes."))
    done = chat.stream(until="done")[-1]
    assert (world.turns()[-1].message, world.runs) == (done.message, [])
    assert chat.resume()["content"] == [says("Yes.")]
    assert world.runs == ["Oslo"]


def test_resume_sends_nothing_when_nothing_is_left(world):
    chat = world.chat(Reply.text("Yes."))
    assert (chat.resume(), chat.stream(None)) == (None, [])
    body = chat.send()
    assert (chat.resume(), chat.stream(None), len(world.sent)) == (body, [], 1)


def test_thinking_is_sent_back_until_the_system_prompt_changes(world):
    chat = world.chat(WEATHER.read_bytes(), *map(Reply.text, "abc"))
    chat.send()
    chat.send("Sure?")
    chat.send("Really?", system="Be brief.")
    firsts = [body["messages"][1]["content"][0]["type"] for body in world.sent[1:]]
    assert firsts == ["thinking", "thinking", "text"]


@pytest.mark.parametrize(
    "reason",
    ["stop_sequence", "refusal", "schema_enforcement_failed", "server_timeout", "new"],
)
def test_these_stop_reasons_run_no_call(world, reason, caplog):
    chat = world.chat(asks("Oslo", stop_reason=reason), Reply.text("Yes."))
    assert chat.send()["stop_reason"] == chat.resume()["stop_reason"] == reason
    chat.send("And now?")
    is_dropped = reason in ("refusal", "schema_enforcement_failed")
    assert ("toolu_Oslo" not in json.dumps(world.sent[1])) == is_dropped
    assert ("so none runs" in caplog.text) == (reason in ("stop_sequence", "new"))
    assert world.runs == []


@pytest.mark.parametrize("reason", ["max_tokens", "end_turn"])
def test_a_turn_without_calls_ends(world, reason):
    assert world.chat(Reply.message(says("Ye"), stop_reason=reason)).send()["stop_reason"] == reason
    assert len(world.sent) == 1


@pytest.mark.parametrize(
    ("reason", "block"),
    [
        ("pause_turn", use("srvtoolu_1", "web_search", "server_tool_use", query="coat")),
        ("compaction", {"type": "compaction", "content": "Ana may need a coat."}),
    ],
)
def test_a_paused_turn_goes_on(world, reason, block):
    chat = world.chat(Reply.message(block, stop_reason=reason), Reply.text("Yes."), tools=[SEARCH])
    assert chat.send()["content"] == [says("Yes.")]
    assert world.sent[1]["messages"] == [QUESTION, {"role": "assistant", "content": [block]}]


def test_a_summary_is_asked_for_once_and_replaces_what_it_covers(world):
    summary = {"type": "compaction", "content": "Ana may need a coat.", "signature": "c2ln"}
    chat = world.chat(Reply.message(summary, stop_reason="compaction"), Reply.text("Yes."))
    chat.send(compaction={"type": "summarize"})
    assert ["compaction" in body for body in world.sent] == [True, False]
    assert world.sent[1]["messages"] == [{"role": "assistant", "content": [summary]}]


def test_what_shapes_a_reply_waits_until_after_the_summary(world, caplog):
    summary = {"type": "compaction", "content": "Ana may need a coat.", "signature": "c2ln"}
    config = {"effort": "low", "format": {"type": "json_schema", "schema": {}}}
    shaping = {"stop_sequences": ["."], "tool_choice": {"type": "any"}}
    shaping |= {"context_management": {"edits": []}, "output_config": config}
    shaping |= {"fallbacks": [{"model": "b", "output_config": config}]}
    replies = Reply.message(summary, stop_reason="compaction"), asks("Oslo"), Reply.text("Yes.")
    world.chat(*replies, **shaping).send(compaction={"type": "summarize"})
    first, second, _ = ({key: body[key] for key in shaping if key in body} for body in world.sent)
    plain = {"output_config": {"effort": "low"}}
    assert first == plain | {"fallbacks": [{"model": "b"} | plain]}
    assert (second, caplog.messages) == (shaping, [])


def cut_call(reason="max_tokens"):
    whole = call(0, '{"city":"Bodø"}', id="toolu_whole", name="weather")
    cut = call(1, '{"city":"Oslo","hours":2', id="toolu_cut", name="weather")[:-1]
    return Reply([start(), *whole, *cut, *end(reason)])


@pytest.mark.parametrize("stream", [True, False])
def test_a_call_cut_by_max_tokens_is_answered_and_not_run(world, stream):
    chat = world.chat(cut_call(), Reply.text("Sorry."), stream=stream)
    assert chat.send()["content"] == [says("Sorry.")]
    assert [one["tool_use_id"] for one in world.last_results] == ["toolu_whole", "toolu_cut"]
    assert all(one["is_error"] and "max_tokens" in one["content"] for one in world.last_results)
    assert world.runs == []


def test_a_second_cut_in_a_row_ends_the_turn(world):
    assert world.chat(cut_call(), cut_call()).send()["stop_reason"] == "max_tokens"
    assert (len(world.sent), world.runs) == (2, [])


def test_resume_uses_the_token_of_a_truncated_reply(world):
    details = {"resumption": {"type": "available", "token": "tok_1"}}
    truncated = Reply.message(says("First,"), stop_reason="server_timeout", stop_details=details)
    chat = world.chat(truncated, Reply.text("yes."), resumption={"type": "enabled"})
    assert chat.send()["stop_reason"] == "server_timeout"
    assert chat.resume()["content"] == [says("yes.")]
    assert world.sent[1]["resumption"] == {"type": "enabled", "token": "tok_1"}
    assert world.sent[1]["messages"][-1] == {"role": "assistant", "content": [says("First,")]}


ENABLED = {"type": "enabled"}
OFFER = {"type": "available", "token": "tok_1"}


@pytest.mark.parametrize("is_resumed", [False, True])
@pytest.mark.parametrize(
    ("offer", "expected"),
    [(OFFER, ENABLED | {"token": "tok_1"}), ({"type": "unavailable"}, {"type": "disabled"})],
)
def test_a_pause_goes_on_with_its_token_or_with_resumption_off(world, offer, expected, is_resumed):
    details = {"type": "pause_turn", "resumption": offer}
    pause = Reply.message(says("Wait."), stop_reason="pause_turn", stop_details=details)
    chat = world.chat(pause, asks("Oslo"), Reply.text("Yes."), resumption=ENABLED)
    chat.stream(until="done" if is_resumed else None)
    chat.resume()
    assert [body["resumption"] for body in world.sent] == [ENABLED, expected, ENABLED]


@pytest.mark.parametrize(
    ("events", "role", "token"), [(1, "assistant", "tok_1"), (3, "user", None)]
)
def test_a_token_outlives_an_attempt_that_left_nothing_to_quote(world, events, role, token):
    details = {"type": "max_tokens", "resumption": OFFER}
    truncated = Reply.message(says("First,"), stop_reason="max_tokens", stop_details=details)
    rest = Reply([start(), *text(0, "yes."), *end("end_turn")])
    chat = world.chat(truncated, rest.cut(events=events), rest, resumption=ENABLED, max_retries=0)
    chat.send()
    with pytest.raises(IncompleteStream):
        chat.resume()
    chat.resume()
    last = world.sent[2]
    assert (last["messages"][-1]["role"], last["resumption"].get("token")) == (role, token)


def test_the_overflow_of_a_model_that_approves_is_not_the_conversations(sync_world):
    def approve(call):
        sync_world.client.messages.create(model="judge", max_tokens=1, messages=[QUESTION])

    with pytest.raises(anthropic.BadRequestError):
        sync_world.chat(asks("a"), Reply.error(400, "prompt is too long"), approve=approve).send()


def test_overflow_as_a_stop_reason(world):
    chat = world.chat(cut_call("model_context_window_exceeded"))
    for go in chat.send, chat.resume:
        with pytest.raises(ContextOverflow) as caught:
            go()
        assert caught.value.body == world.turns()[-1].message
    assert (len(world.sent), world.runs) == (1, [])


@pytest.mark.parametrize(
    "reply",
    [
        Reply.error(400, "prompt is too long: 3333404 tokens > 200000 maximum"),
        Reply.error(400, "input length and `max_tokens` exceed context limit: 9 + 9 > 10"),
        Reply.error(413),
        Reply(b"<html>413 Request Entity Too Large</html>", status=413),
        Reply({"message": "Input is too long for requested model."}, status=400),
        Reply.text("").fail("invalid_request_error", "prompt is too long", events=0),
    ],
)
def test_overflow_as_an_error(sync_world, reply):
    with pytest.raises(ContextOverflow) as caught:
        sync_world.chat(reply).send()
    assert (caught.value.body, bool(caught.value.__cause__)) == (None, True)


def test_the_budget_is_checked_before_each_request_and_keeps_a_long_prompt_out(world):
    counts = iter([101, 100, 150])
    world.server.count_tokens = lambda request: next(counts)
    chat = world.chat(asks("Oslo"), token_budget=100, system="Be brief.", seed=0)
    with pytest.raises(ContextOverflow, match="101 tokens; the budget is 100"):
        chat.send()
    assert (world.turns(), world.sent) == ([], [])
    assert sorted(world.server.requests[0].body) == ["messages", "model", "system", "tools"]
    with pytest.raises(ContextOverflow, match="150 tokens"):
        chat.send()
    assert (len(world.sent), world.runs) == (1, ["Oslo"])


def test_rounds_are_capped_and_resume_goes_on(world):
    chat = world.chat(asks("a"), asks("b"), asks("c"), Reply.text("Yes."), max_rounds=2)
    with pytest.raises(TooManyRounds) as caught:
        chat.send()
    assert (caught.value.body["content"][0]["id"], len(world.sent)) == ("toolu_b", 2)
    assert chat.resume()["content"] == [says("Yes.")]
    assert world.runs == ["a", "b", "c"]


def test_the_same_pause_for_ever_is_capped_too(world):
    pause = Reply([start(), *text(0, "Wait."), *end("pause_turn")])
    with pytest.raises(TooManyRounds):
        world.chat(pause, pause, pause, max_rounds=3).send()
    assert len(world.sent) == 3


def test_a_choice_is_forced_on_the_first_reply_to_each_prompt(world, caplog):
    forced = {"type": "tool", "name": "weather", "disable_parallel_tool_use": True}
    chat = world.chat(asks("a"), Reply.text("Yes."), Reply.text("No."), tool_choice=forced)
    chat.send()
    assert caplog.messages == []
    chat.send("Again?")
    relaxed = {"type": "auto", "disable_parallel_tool_use": True}
    assert [body["tool_choice"] for body in world.sent] == [forced, relaxed, forced]
    assert ["was not honoured" in line for line in caplog.messages] == [True]


def test_calling_another_tool_does_not_honour_a_choice(sync_world, caplog):
    chat = sync_world.chat(asks("a"), Reply.text("Yes."))
    chat.send(tool_choice={"type": "tool", "name": "clock"})
    assert "was not honoured: the reply called ['weather']" in caplog.text


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, "cntr_1"),
        ({"container": {"skills": []}}, {"id": "cntr_1", "skills": []}),
        ({"container": "cntr_mine"}, "cntr_mine"),
        ({"container": None}, None),
    ],
)
def test_the_container_is_used_again(sync_world, given, expected):
    sync_world.chat(asks("a", container={"id": "cntr_1"}), Reply.text("Yes."), **given).send()
    assert sync_world.sent[1]["container"] == expected
