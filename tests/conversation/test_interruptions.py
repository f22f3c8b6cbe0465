"""Ctrl-C, cancellation, iterators that are left, and two callers at once."""

import asyncio
import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import anyio
import pytest
from anthropic import beta_async_tool, beta_tool

from accumulator.conversation import AsyncConversation, ConversationBusy
from accumulator.history import AsyncHistory, ConversationMoved
from accumulator.serve import ReplayServer, Reply
from tests.conversation.support import REQUEST, asks, result, says, sdk_client
from tests.history.support import wait_for
from tests.support import call, start, text

YES = Reply.text("Yes.")
HALF = Reply(
    [start(), *text(0, "Let me see."), *call(1, '{"city":"Oslo","hours":2', name="weather")[:-1]]
).stall(events=6)


def check_interrupted(world):
    assert world.server.requests[0].abandoned.wait(30)
    turn = world.turns()[1]
    assert (turn.status, turn.blocks[0]) == ("interrupted", says("Let me see."))
    world.chat(YES).resume()
    sent = json.dumps(world.sent[-1]["messages"])
    assert ("Let me see." in sent, "tool_use" in sent, world.runs) == (True, False, [])


async def until_saved(world):
    while not world.history.running("trip"):
        await asyncio.sleep(0.02)


def test_closing_the_iterator(world):
    world.chat(HALF).stream(until="tool-call-preview")
    check_interrupted(world)


def test_break(sync_world):
    for _ in sync_world.chat(HALF).conversation.stream("Hello"):
        break
    check_interrupted(sync_world)


def test_a_real_sigint_while_waiting_for_the_server(sync_world):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        for chunk in sync_world.chat(HALF).conversation.stream("Hello"):
            if chunk.type == "tool-call-start":
                threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    signal.signal(signal.SIGINT, previous)
    check_interrupted(sync_world)


def test_cancellation(async_world):
    async def main():
        task = asyncio.create_task(async_world.chat(HALF).conversation.send("Hello"))
        await until_saved(async_world)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    async_world.wait(main())
    check_interrupted(async_world)


def test_a_cancel_scope_as_web_frameworks_use_it(async_world):
    """It cancels every await until it is left, those of the clean-up too."""

    async def main():
        chat = async_world.chat(HALF, YES).conversation
        with anyio.CancelScope() as scope:
            async for chunk in chat.stream("Hello"):
                if chunk.type == "tool-call-start":
                    scope.cancel()
        await chat.send("Go on")

    async_world.wait(main())
    assert [turn.status for turn in async_world.turns()[1:3]] == ["interrupted", "complete"]
    assert async_world.server.requests[0].abandoned.wait(30)


@pytest.mark.parametrize("pauses", [0, 1, 2, 5])
def test_an_async_break_is_stored_before_the_next_prompt(async_world, pauses):
    async def main():
        chat = async_world.chat(HALF, YES).conversation
        async for _ in chat.stream("Hello"):
            break
        for _ in range(pauses):
            await asyncio.sleep(0)
        await chat.send("Go on")

    async_world.wait(main())
    statuses = [turn.status for turn in async_world.turns()]
    assert statuses == ["complete", "interrupted", "complete", "complete"]


def test_an_iterator_left_open_gives_way_and_does_not_end_as_if_whole(world):
    chat = world.chat(HALF, YES)
    stream, step = chat.conversation.stream("Hello"), anext if world.is_async else next
    world.wait(step(stream))
    chat.send("Go on")
    assert world.turns()[1].status == "interrupted"
    with pytest.raises(ConversationBusy, match="interrupted this one"):
        world.wait(step(stream))


def test_ctrl_c_in_a_tool_leaves_its_outcome_unknown(sync_world):
    @beta_tool
    def weather(city: str) -> str:
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sync_world.chat(asks("Oslo", "Rome"), YES, tools=[weather]).send()
    sync_world.chat().resume()
    unknown, second = sync_world.last_results
    assert unknown["is_error"] and "unknown" in unknown["content"]
    assert (second, sync_world.runs) == (result("Rome"), ["Rome"])


def test_a_second_task_is_refused_and_cancelling_a_tool_leaves_it_unknown(async_world):
    async def main():
        has_begun = asyncio.Event()

        @beta_async_tool
        async def weather(city: str) -> str:
            has_begun.set()
            await asyncio.Event().wait()

        chat = async_world.chat(asks("Oslo"), YES, tools=[weather]).conversation
        task = asyncio.create_task(chat.send("Hello"))
        await has_begun.wait()
        with pytest.raises(ConversationBusy):
            await chat.send("Hello?")
        task.cancel()
        await asyncio.wait([task])
        await chat.resume()

    async_world.wait(main())
    assert "unknown" in async_world.last_results[0]["content"]


def cancel_a_blocking_tool(world, *replies):
    """Gives the chat, and what lets the tool return."""
    has_begun, may_end = threading.Event(), threading.Event()

    @beta_tool
    def weather(city: str) -> str:
        has_begun.set()
        may_end.wait(60)
        return f"Snow in {city}"

    async def main():
        task = asyncio.create_task(chat.conversation.send("Hello"))
        await asyncio.to_thread(has_begun.wait, 60)
        task.cancel()
        await asyncio.wait([task])

    chat = world.chat(asks("Oslo"), *replies, tools=[weather])
    world.wait(main())
    return chat, may_end


def test_a_blocking_tool_that_runs_on_has_its_result_stored(async_world):
    chat, may_end = cancel_a_blocking_tool(async_world, YES)
    may_end.set()
    wait_for(lambda: len(async_world.turns()) == 3)
    chat.resume()
    assert async_world.last_results == [result("Oslo")]


def test_a_tool_that_runs_on_neither_holds_up_nor_overtakes_a_later_call(async_world):
    chat, may_end = cancel_a_blocking_tool(async_world, YES.stall(0.3, events=1), YES)

    async def main():
        task = asyncio.create_task(chat.conversation.resume())
        await asyncio.to_thread(wait_for, lambda: len(async_world.sent) == 2)
        may_end.set()
        return await task

    assert async_world.wait(main())["content"] == [says("Yes.")]
    assert "unknown" in async_world.last_results[0]["content"]
    wait_for(lambda: len(async_world.turns()) == 5)
    chat.send()
    assert "Snow in Oslo" in str(async_world.sent[-1]["messages"][-2])


def test_a_tool_that_runs_on_does_not_bring_back_a_deleted_conversation(async_world):
    _, may_end = cancel_a_blocking_tool(async_world)
    async_world.history.delete("trip")
    may_end.set()
    wait_for(lambda: all(one.name != "conversation" for one in threading.enumerate()))
    assert async_world.history.conversations() == []


def test_a_new_prompt_does_not_run_the_calls_that_were_left(world):
    chat = world.chat(asks("Oslo"), YES)
    chat.stream(until="done")
    chat.send("Never mind.")
    assert (world.runs, world.last_results[0]["is_error"]) == ([], True)


def test_a_call_that_another_process_has_begun_is_not_run(world):
    def approve(call):
        return world.history.begin_call("trip", call["id"])

    with pytest.raises(ConversationBusy, match="another process"):
        world.chat(asks("Oslo"), approve=approve).send()
    assert world.runs == []


def test_a_call_does_not_run_if_the_conversation_went_on_while_it_awaited_approval(world):
    def approve(call):
        return world.history.append("trip", {"role": "user", "content": "Never mind."})

    with pytest.raises(ConversationMoved):
        world.chat(asks("Oslo"), approve=approve).send()
    assert world.runs == []


def test_a_result_is_kept_though_another_writer_came_first(world):
    @beta_tool
    def weather(city: str) -> str:
        world.history.append("trip", {"role": "user", "content": "Hello?"})
        return "Snow in Oslo"

    with pytest.raises(ConversationMoved):
        world.chat(asks("Oslo"), tools=[weather]).send()
    assert world.turns()[-1].blocks == [result("Oslo")]


@pytest.mark.parametrize("pause", ["tool-result", "discard"])
def test_no_request_is_sent_after_another_writers_reply(world, pause):
    first = asks("Oslo") if pause == "tool-result" else YES.cut(events=2)
    stream, step = world.chat(first).conversation.stream("Hi"), anext if world.is_async else next
    while world.wait(step(stream)).type != pause:
        pass
    world.history.append("trip", {"role": "assistant", "content": "Not from the model."})
    with pytest.raises(ConversationMoved):
        world.wait(step(stream))
    assert len(world.sent) == 1


def test_a_call_that_another_writer_ran_is_not_reported_as_declined(world):
    def approve(call):
        world.history.append("trip", {"role": "user", "content": [result("Oslo")]})

    with pytest.raises(ConversationMoved):
        world.chat(asks("Oslo"), approve=approve).send()
    assert [turn.blocks for turn in world.turns()[2:]] == [[result("Oslo")]]


def test_blocking_tools_do_not_queue_for_the_loops_threads(async_world):
    both_running, user = threading.Barrier(2), ContextVar("user")

    @beta_tool
    def weather(city: str) -> str:
        both_running.wait(30)
        return user.get()

    async def talk(name):
        user.set(name)
        await async_world.chat(name=name, tools=[weather]).conversation.send("Hello")

    async def main():
        await asyncio.gather(talk("Ana"), talk("Bo"))

    async_world.loop.set_default_executor(ThreadPoolExecutor(1))
    async_world.server.add(asks("Oslo"), asks("Oslo"), YES, YES)
    async_world.wait(main())
    assert [async_world.turns(one)[2].blocks[0]["content"] for one in ("Ana", "Bo")] == [
        "Ana",
        "Bo",
    ]


@pytest.mark.parametrize("count", [20, pytest.param(500, marks=pytest.mark.slow)])
def test_many_at_once_lose_nothing(async_world, count):
    world, all_asked = async_world, threading.Barrier(count)

    def respond(request):
        city, *rest = (message["content"] for message in request.body["messages"])
        if rest:
            return Reply.text(rest[-1][0]["content"])
        all_asked.wait(300)  # No reply begins until every conversation is waiting for one.
        return asks(city).drip()

    async def main(client):
        history = AsyncHistory(world.history)
        chats = {
            f"c{n}": AsyncConversation(client, history, f"c{n}", tools=[world.weather], **REQUEST)
            for n in range(count)
        }
        await asyncio.gather(*(chat.send(name) for name, chat in chats.items()))
        await client.close()
        return list(chats)

    with ReplayServer(respond) as server:
        names = world.wait(main(sdk_client(server.base_url, is_async=True)))
    assert sorted(world.runs) == sorted(names)
    for name in names:
        expected = [[result(name)], [says(f"Snow in {name}")]]
        assert [turn.blocks for turn in world.turns(name)[2:]] == expected
