"""A second caller, a deletion and a store that fails, at each point of a call."""

import asyncio
from contextlib import ExitStack

import pytest
from anthropic import beta_tool

from accumulator.conversation import ConversationBusy
from accumulator.history import ConversationDeleted, History, HistoryError
from accumulator.serve import ReplayServer, Reply
from tests.conversation.support import World, asks, result, says
from tests.history.support import refusing_turns, sql, wait_for

YES = Reply.text("Yes.")
PAUSES = ["text", "discard", "tool-call-ready", "done", "tool-result"]
REPLIES = [Reply.text("Perhaps you will").cut(events=-3), asks("Oslo"), YES]


@pytest.fixture(params=["sync", "async"])
def worlds(request, location):
    """Two workers, with one server and one store."""
    with ReplayServer() as server, History(location) as one, History(location) as two:
        worlds = [World(server, history, request.param == "async") for history in (one, two)]
        yield worlds
        for world in worlds:
            world.close()


def paused_at(kind, world, *replies):
    """A function that lets the call go on to its end."""
    stream = world.chat(*replies).conversation.stream("Do I need a coat?")

    async def rest():
        return [chunk async for chunk in stream]

    while world.wait((anext if world.is_async else next)(stream)).type != kind:
        pass
    return lambda: world.wait(rest()) if world.is_async else list(stream)


@pytest.mark.parametrize("pause", PAUSES)
def test_a_second_call_is_refused_and_sends_and_stores_nothing(worlds, pause):
    first, second = worlds
    go_on = paused_at(pause, first, *REPLIES)
    before = len(first.server.requests), first.turns()
    for world in worlds:
        for call in world.chat().send, world.chat().resume, world.chat(token_budget=99).send:
            with pytest.raises(ConversationBusy):
                call()
    assert (len(first.server.requests), first.turns()) == before
    assert go_on()[-1].message["content"] == [says("Yes.")]
    assert (first.runs, second.runs) == (["Oslo"], [])


def test_a_call_is_refused_while_a_plain_recording_runs(worlds):
    with worlds[0].history.recording("trip"), pytest.raises(ConversationBusy):
        worlds[1].chat().send()


def test_the_conversation_is_free_at_the_last_chunk(worlds):
    go_on = paused_at("done", worlds[0], YES)
    assert worlds[1].chat(YES).send()["content"] == [says("Yes.")]
    assert go_on() == []


@pytest.mark.parametrize("pause", PAUSES)
def test_a_deletion_ends_the_call_for_good(worlds, location, pause):
    go_on = paused_at(pause, worlds[0], *REPLIES)
    assert worlds[1].history.delete("trip")
    with pytest.raises(ConversationDeleted):
        go_on()
    assert worlds[0].runs == ["Oslo"] * (pause == "tool-result")
    assert sql(location, "SELECT * FROM accumulator_branches") == []


def test_a_tools_result_does_not_bring_a_deleted_conversation_back(worlds):
    @beta_tool
    def weather(city: str) -> str:
        worlds[1].history.delete("trip")
        return "Snow in Oslo"

    with pytest.raises(ConversationDeleted):
        worlds[0].chat(asks("Oslo"), tools=[weather]).send()
    assert worlds[0].history.conversations() == []


@pytest.mark.parametrize("resumer", [0, 1])
def test_a_result_whose_write_failed_is_not_lost(worlds, location, quick_saves, resumer):
    @beta_tool
    def weather(city: str) -> str:
        trouble.enter_context(refusing_turns(location))
        return "Snow in Oslo"

    with ExitStack() as trouble, pytest.raises(HistoryError):
        worlds[0].chat(asks("Oslo"), YES, tools=[weather]).send()
    if resumer:
        wait_for(lambda: len(worlds[1].turns()) == 3)
    worlds[resumer].chat().resume()
    assert (worlds[0].last_results, worlds[resumer].runs) == ([result("Oslo")], [])


def test_a_reply_whose_write_failed_is_not_asked_for_again(worlds, location):
    go_on = paused_at("text", worlds[0], YES)
    with refusing_turns(location), pytest.raises(HistoryError):
        go_on()
    assert worlds[0].chat().resume()["content"] == [says("Yes.")]
    assert (len(worlds[0].sent), len(worlds[0].turns())) == (1, 2)


def test_a_follower_sees_a_failed_attempt_discarded(worlds, quick_saves):
    go_on = paused_at("text", worlds[0], REPLIES[0], YES)
    follower = worlds[1].history.follow("trip")
    assert next(follower).type == "text"
    go_on()
    *_, discard, text, done = follower
    assert (discard.type, text.text, done.message["content"]) == ("discard", "Yes.", [says("Yes.")])


@pytest.mark.parametrize("pauses", range(8))
def test_a_call_that_is_cancelled_as_it_begins_leaves_the_conversation_free(async_world, pauses):
    async def main():
        task = asyncio.create_task(async_world.chat(YES, YES).conversation.send("Hello"))
        for _ in range(pauses):
            await asyncio.sleep(0.0002 * (pauses > 3))
        task.cancel()
        await asyncio.wait([task])

    async_world.wait(main())
    assert async_world.chat().send()["content"] == [says("Yes.")]
