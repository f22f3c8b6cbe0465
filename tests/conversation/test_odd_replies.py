"""Replies whose stop reason and blocks disagree."""

import pytest

from accumulator.conversation import ConversationError
from accumulator.serve import Reply
from tests.conversation.support import SEARCH, asks, result, says, use
from tests.support import SHARED, call, end, needs_shared, start

DONE = Reply.text("Done.")
NO_CALL = Reply.message(says("I will look."), stop_reason="tool_use")
NO_SUMMARY = Reply.message({"type": "compaction", "content": None}, stop_reason="compaction")
SUMMARY = {"type": "compaction", "content": "So far.", "signature": "c2ln"}


@pytest.mark.parametrize("stream", [True, False])
def test_a_whole_call_runs_though_its_reply_ended_the_turn(world, stream, caplog):
    chat = world.chat(asks("Oslo", stop_reason="end_turn"), DONE, stream=stream)
    assert chat.send()["content"] == [says("Done.")]
    assert (world.runs, world.last_results) == (["Oslo"], [result("Oslo")])
    assert "though it ended in end_turn" in caplog.text


@pytest.mark.parametrize(
    "events",
    [
        call(0, name="weather"),
        call(0, "{}", name="weather"),
        call(0, '{"city":"Os', name="weather"),
        call(0, '{"city":"Oslo"}', name="weather")[:-1],
    ],
    ids=["no input", "empty input", "half an input", "no stop"],
)
def test_under_end_turn_a_call_that_may_be_cut_raises_and_never_runs(world, events):
    chat = world.chat(Reply([start(), *events, *end("end_turn")]), DONE)
    with pytest.raises(ConversationError, match="may have been cut off") as caught:
        chat.send()
    assert caught.value.body == world.turns()[-1].message
    assert world.history.pending_calls("trip") == []
    assert chat.resume()["content"] == [says("Done.")]
    [answer] = world.last_results
    assert (world.runs, answer["is_error"]) == ([], True)
    assert "make the call again" in answer["content"].lower() or "INVALID" in answer["content"]


@pytest.mark.parametrize("stalled", [NO_CALL, NO_SUMMARY, Reply.message(stop_reason="compaction")])
def test_a_reply_that_lacks_what_it_stopped_for_is_asked_for_again(world, stalled):
    assert world.chat(stalled, DONE).send()["content"] == [says("Done.")]
    assert world.sent[1]["messages"][-1]["role"] == "user"
    chat = world.chat(stalled, stalled, DONE, max_retries=1)
    with pytest.raises(ConversationError, match="but holds none"):
        chat.send()
    assert chat.resume()["content"] == [says("Done.")]
    for earlier, later in zip(world.sent, world.sent[1:], strict=False):
        assert later["messages"][: len(earlier["messages"])] == earlier["messages"]


def test_what_was_asked_of_a_reply_that_stalled_is_asked_again(sync_world):
    summary = Reply.message(SUMMARY, stop_reason="compaction")
    chat = sync_world.chat(NO_SUMMARY, summary, NO_CALL, asks("Oslo"), DONE)
    chat.send(compaction={"type": "summarize"}, tool_choice={"type": "any"})
    assert ["compaction" in body for body in sync_world.sent] == [True, True, False, False, False]
    assert [body["tool_choice"]["type"] for body in sync_world.sent[2:]] == ["any", "any", "auto"]


def test_a_server_call_under_tool_use_is_left_to_the_server(sync_world):
    search = use("srvtoolu_1", "web_search", "server_tool_use")
    sync_world.chat(Reply.message(search, stop_reason="tool_use"), DONE, tools=[SEARCH]).send()
    assert sync_world.sent[1]["messages"][-1] == {"role": "assistant", "content": [search]}


@needs_shared
def test_the_reported_servers(world):
    def reported(name):
        return (SHARED / f"reported/servers/{name}.sse").read_bytes()

    world.weather.name = "pond_temp"
    replies = reported("tool-use-without-call"), reported("call-with-end-turn"), DONE
    assert world.chat(*replies).send()["content"] == [says("Done.")]
    assert world.sent[0] == world.sent[1]
    assert "city" in world.last_results[0]["content"]  # The SDK was given the call to validate.
