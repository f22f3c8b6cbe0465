import asyncio
import json
import subprocess
import sys
import threading
from contextlib import ExitStack, aclosing

import anyio
import pytest

from accumulator import FailedStream, IncompleteStream, InvalidStream, accumulate
from accumulator.history import (
    AsyncHistory,
    ConversationMoved,
    DamagedStore,
    History,
    HistoryError,
    Turn,
)
from tests.history.support import (
    assistant,
    locked_by_another,
    record_cut,
    refusing_turns,
    reply,
    result,
    said,
    sql,
    user,
    wait_for,
    words,
)
from tests.support import WEATHER, call, chunked, end, error, sse, start, text

ASK = user("Set the mode.")
BEGINNING = [start(), *text(0, "Setting ", "it."), *call(1, '{"mode": 64')[:-1]]
REST = [*call(1, "4}")[1:], *end("tool_use")]
WHOLE = BEGINNING + REST


def statuses(history):
    return [turn.status for turn in history.turns("trip")]


@pytest.mark.parametrize(
    ("ending", "kind"),
    [([], IncompleteStream), ([error()], FailedStream), ([start(id="other")], InvalidStream)],
)
def test_a_bad_ending_raises_and_keeps_what_arrived(history, ending, kind):
    with pytest.raises(kind) as caught:
        history.record("trip", sse(BEGINNING + ending))
    [turn] = history.turns("trip")
    assert (turn.status, turn.message) == ("interrupted", caught.value.partial)
    assert turn.invalid_inputs == {1: '{"mode": 64'}
    assert turn.error.startswith(caught.value.code)


def test_nothing_is_stored_if_no_message_began(history):
    with pytest.raises(FailedStream):
        history.record("trip", [error()])
    assert history.conversations() == []


def test_ctrl_c_inside_a_number_saves_no_ordinary_call(history):
    def interrupted():
        yield from BEGINNING
        raise KeyboardInterrupt

    history.append("trip", ASK)
    with pytest.raises(KeyboardInterrupt):
        history.record("trip", interrupted())
    assert history.turns("trip")[1].error == "stopped by KeyboardInterrupt"
    assert said(history)[1]["content"][1]["input"] == {"INVALID_JSON": '{"mode": 64'}
    assert [message["role"] for message in history.messages("trip")] == ["user", "user"]


def test_a_retry_replaces_a_cut_reply_but_a_reply_to_its_quote_does_not(history):
    for name in "retried", "continued":
        history.append(name, ASK)
        record_cut(history, name, BEGINNING)
    request = history.messages("continued")
    for name in "retried", "continued":
        body = history.record(name, WHOLE)
    assert history.messages("retried") == [ASK, assistant(*body["content"])]
    assert history.messages("continued") == [*request, assistant(*body["content"])]


def test_a_discarded_attempt_is_kept_and_never_sent(history):
    history.append("trip", ASK)
    with history.recording("trip") as recording:
        recording.feed(sse(BEGINNING))
        recording.discard()
    assert history.turns("trip")[1] == recording.turn
    assert history.messages("trip") == [ASK]


def test_events_are_handed_on_as_they_are_stored(history):
    seen = []
    assert history.record("a", chunked(sse(WHOLE), 7), on_event=seen.append) == accumulate(WHOLE)
    assert seen == list(history.relay("b", sse(WHOLE))) == WHOLE
    assert said(history, "a") == said(history, "b") == [accumulate(WHOLE)]


def test_leaving_the_relay_early_interrupts_the_turn(history):
    for event in history.relay("trip", sse(WHOLE)):
        if event["type"] == "content_block_delta":
            break
    assert statuses(history) == ["interrupted"]
    assert said(history)[0]["content"] == [words("Setting ")]


def test_a_relay_that_is_collected_inside_a_write_does_not_deadlock(history, quick_saves):
    relays = [history.relay("trip", sse(WHOLE))]
    next(relays[0])
    history._database.write(lambda _: relays.clear())
    assert wait_for(lambda: statuses(history)) == ["interrupted"]


LEFT_OPEN = {
    "sync": "events = History(location).relay('trip', pieces); next(events)",
    "async": """
async def main():
    async with AsyncHistory(location) as history:
        async for event in history.relay('trip', pieces):
            break
asyncio.run(main())""",
}


@pytest.mark.slow
@pytest.mark.parametrize("way", LEFT_OPEN)
def test_a_relay_that_is_open_at_exit_is_kept_quietly(history, location, way):
    setup = "import asyncio; from accumulator.history import *"
    program = f"{setup}; location, pieces = {location!r}, {WHOLE!r}\n{LEFT_OPEN[way]}"
    outcome = subprocess.run([sys.executable, "-"], input=program, text=True, capture_output=True)
    assert (outcome.returncode, outcome.stderr) == (0, "")
    assert wait_for(lambda: statuses(history)) == ["interrupted"]


def boto3_events(events):
    return [{"chunk": {"bytes": json.dumps(event).encode()}} for event in events]


def sdk_events(events):
    from anthropic import BaseModel

    return [BaseModel.construct(**event) for event in events]


@pytest.mark.parametrize(
    "form",
    [
        list,
        sdk_events,
        boto3_events,
        lambda events: [sse(events)],
        lambda events: [sse(events).decode()],
    ],
)
def test_a_stalled_stream_is_saved_but_not_taken_for_interrupted(
    history, location, quick_saves, form
):
    def saved_input(other):
        return [turn.invalid_inputs for turn in other.running("trip")] == [{1: '{"mode": 64'}]

    def stalling():
        yield from form(BEGINNING)
        with History(location) as other:
            wait_for(lambda: saved_input(other))
            assert other.turns("trip") == other.conversations() == []
            other.append("trip", ASK)
        yield from form(REST)

    history.record("trip", stalling())
    assert said(history) == [ASK, accumulate(WHOLE)]
    assert sql(location, "SELECT * FROM accumulator_drafts") == []


def test_each_byte_of_a_running_stream_is_saved_once(history, location, quick_saves):
    pieces = [sse([start()]), *(sse(text(index, "word " * 100)) for index in range(5))]
    with history.recording("trip") as recording:
        for blocks, piece in enumerate(pieces):
            recording.feed(piece)
            wait_for(lambda n=blocks: [len(one.blocks) for one in history.running("trip")] == [n])
        parts = sql(location, "SELECT data FROM accumulator_drafts WHERE part > 0 ORDER BY part")
    assert [data for (data,) in parts] == pieces


def test_a_recording_is_saved_though_nothing_else_holds_its_store(history, location, quick_saves):
    with History(location).recording("trip") as recording:
        recording.feed(sse(BEGINNING))
        wait_for(lambda: history.running("trip"))


def test_a_fast_stream_is_saved_compressed(history, location, quick_saves):
    with history.recording("trip") as recording:
        recording.feed(sse([start(), *text(0, *["word "] * 2000)]))
        [turn] = wait_for(lambda: history.running("trip"))
        [(size,)] = sql(location, "SELECT sum(length(data)) FROM accumulator_drafts")
    assert turn.blocks == [words("word " * 2000)]
    assert size < 20_000


def test_a_reply_that_was_overtaken_is_kept_and_not_sent(history, location, quick_saves):
    def overtaken():
        yield from BEGINNING
        wait_for(lambda: history.running("trip"))
        history.append("trip", ASK)
        yield from REST

    with pytest.raises(ConversationMoved) as caught:
        history.record("trip", overtaken(), expect=0)
    assert caught.value.unsaved == accumulate(WHOLE)
    assert said(history) == [ASK, accumulate(WHOLE)]
    assert (history.messages("trip"), history.usage()["output_tokens"]) == ([ASK], 7)
    unread = iter(WHOLE)
    with pytest.raises(ConversationMoved):
        history.record("trip", unread, expect=0)
    assert list(unread) == WHOLE


def test_closing_the_store_leaves_a_running_stream_as_an_interrupted_turn(location):
    history = History(location)
    with pytest.raises(HistoryError, match="closed"), history.recording("trip") as recording:
        recording.feed(sse(BEGINNING))
        history.close()
    with History(location) as history:
        assert wait_for(lambda: statuses(history)) == ["interrupted"]


def test_a_reply_that_could_not_be_stored_does_not_stay_running(history, location, quick_saves):
    with history.recording("other") as other:
        other.feed(sse(BEGINNING))
        with (
            refusing_turns(location),
            pytest.raises(HistoryError),
            history.recording("trip") as recording,
        ):
            recording.feed(sse(BEGINNING))
            wait_for(lambda: history.running("trip"))
        assert wait_for(lambda: statuses(history)) == ["interrupted"]
        assert wait_for(lambda: history.running("other"))


def test_a_damaged_draft_is_named(history, location, quick_saves):
    with history.recording("trip") as recording:
        recording.feed(sse(BEGINNING))
        wait_for(lambda: history.running("trip"))
        sql(location, "UPDATE accumulator_drafts SET data = 'x' WHERE part = 1")
        with pytest.raises(DamagedStore, match="part 1 of draft"):
            history.running("trip")


@pytest.mark.parametrize("is_async", [False, True])
def test_a_relay_stores_its_reply_before_it_yields_message_stop(history, location, is_async):
    def leave_at_the_stop(name):
        async def leave():
            async with aclosing(AsyncHistory(history).relay(name, sse(WHOLE))) as events:
                while (await anext(events))["type"] != "message_stop":
                    pass
                return said(history, name)

        if is_async:
            return asyncio.run(leave())
        events = history.relay(name, sse(WHOLE))
        assert {"type": "message_stop"} in events
        return said(history, name)

    assert leave_at_the_stop("other") == [accumulate(WHOLE)]
    with refusing_turns(location), pytest.raises(HistoryError) as caught:
        leave_at_the_stop("trip")
    history.append("trip", caught.value.unsaved)
    assert said(history)[-1:] == [accumulate(WHOLE)]
    assert statuses(history).count("complete") == 1


def test_a_reply_that_a_ctrl_c_cut_is_stored_once_the_store_works_again(history, location):
    with (
        refusing_turns(location),
        pytest.raises(KeyboardInterrupt),
        history.recording("trip") as recording,
    ):
        recording.feed(sse(BEGINNING))
        raise KeyboardInterrupt
    history.append("trip", ASK)
    assert statuses(history) == ["interrupted", "complete"]


@pytest.mark.slow
def test_a_stream_is_read_though_the_store_is_locked_at_its_start(history, location):
    with ExitStack() as lock:
        lock.enter_context(locked_by_another(location))
        events = history.relay("trip", sse(WHOLE))
        next(events)
    assert wait_for(lambda: history.running("trip"))
    list(events)
    assert said(history) == [accumulate(WHOLE)]


def test_a_kept_reply_that_lost_a_race_does_not_make_the_next_lose(history):
    history.append("trip", ASK)
    with history.recording("trip", expect=1) as recording:
        history.append("trip", Turn(reply(words("A rival's")), discarded=True))
        recording.feed(sse(WHOLE))
    assert (recording.turn.number, recording.turn.discarded) == (3, False)


def test_a_kept_reply_does_not_come_between_a_call_and_its_result(history):
    history.append("trip", ASK)
    with pytest.raises(ConversationMoved), history.recording("trip", expect=1) as late:
        late.feed(sse([start(id="late"), *text(0, "Too late."), *end()]))
        body = history.record("trip", WHOLE, expect=1)
    history.append("trip", user(result()))
    assert history.messages("trip") == [ASK, assistant(*body["content"]), user(result())]


# With asyncio.


async def arriving(events, then=None):
    for event in events:
        yield event
        await asyncio.sleep(0)
    if then:
        then.set()
        await asyncio.Event().wait()


def test_the_async_store_has_every_method_and_gives_the_same(location):
    async def run():
        async with AsyncHistory(location) as history:
            seen = []

            async def see(event):
                seen.append(event)

            await history.append("trip", ASK)
            await history.record("trip", arriving(WHOLE), on_event=see)
            assert await history.begin_call("trip", "toolu_1")
            await history.extend("trip", [user(result())], expect=2)
            await history.fork("trip", "copy")
            assert [event async for event in history.relay("copy", WEATHER)]
            assert await history.delete("copy")
            await history.set_metadata("trip", {"title": "Modes"})
            assert await history.pending_calls("trip") == []
            assert [turn.number for turn in await history.turns("trip", after=1, limit=1)] == [2]
            assert await history.conversations(prefix="x", newest_first=True, limit=1) == []
            assert list(await history.usage(by_model=True)) == ["model-a"]
            assert seen == WHOLE
            reads = history.turns, history.running, history.messages, history.replay, history.usage
            return [await read("trip") for read in reads], await history.conversations()

    answers, conversations = asyncio.run(run())
    with History(location) as history:
        reads = history.turns, history.running, history.messages, history.replay, history.usage
        assert answers == [read("trip") for read in reads]
        assert conversations == history.conversations()
    assert {name for name in vars(History) if name[0] != "_"} <= set(vars(AsyncHistory))


@pytest.mark.parametrize("way", ["task", "scope", "relay"])
def test_cancelling_stores_an_interrupted_turn_before_it_returns(history, way):
    async def run():
        store, stalled = AsyncHistory(history), asyncio.Event()
        source = arriving(BEGINNING, stalled)
        if way == "task":
            task = asyncio.create_task(store.record("trip", source))
            await stalled.wait()
            task.cancel()
            await asyncio.wait([task])
        elif way == "scope":
            async with anyio.create_task_group() as group:
                group.start_soon(store.record, "trip", source)
                await stalled.wait()
                group.cancel_scope.cancel()
        else:
            async with aclosing(store.relay("trip", source)) as events:
                await anext(events)
        assert statuses(history) == ["interrupted"]

    asyncio.run(run())


def test_the_loop_runs_while_the_store_waits(history, location):
    async def run():
        with locked_by_another(location):
            append = asyncio.create_task(AsyncHistory(history).append("trip", ASK))
            await asyncio.sleep(0.02)  # A blocked loop would never come back from this.
            assert not append.done()
        await append

    asyncio.run(run())
    assert said(history) == [ASK]


def test_writers_that_wait_hold_up_neither_a_read_nor_a_timeout(history, location):
    names = [f"chat {number}" for number in range(20)]

    async def run():
        async with AsyncHistory(location) as store:
            with locked_by_another(location):
                appends = asyncio.gather(*(store.append(name, ASK) for name in names))
                with pytest.raises(asyncio.TimeoutError):
                    await asyncio.wait_for(appends, 0.05)
                assert await store.conversations() == []
            await store.append(names[0], user("Second"))

    asyncio.run(run())
    assert [said(history, name) for name in names] == [[ASK, user("Second")], *[[ASK]] * 19]


@pytest.mark.slow
def test_five_hundred_conversations_stream_at_once(location):
    async def run():
        async with AsyncHistory(location) as history:
            go_on, threads = asyncio.Event(), threading.active_count()

            async def source(name):
                yield sse([start(id=name), *text(0, name)])
                await go_on.wait()
                yield sse(end())

            async def converse(name):
                await history.append(name, user(name), expect=0)
                await history.messages(name)
                await history.record(name, source(name), expect=1)

            names = [f"chat {number}" for number in range(500)]
            everyone = asyncio.gather(*map(converse, names))
            for name in names:
                while not await history.running(name):
                    await asyncio.sleep(0.05)
            assert threading.active_count() < threads + 10
            go_on.set()
            await everyone
            for name in names:
                assert await history.messages(name) == [user(name), assistant(words(name))]

    asyncio.run(run())


def test_a_write_that_is_cancelled_twice_is_still_waited_for(tmp_path):
    may_go_on = threading.Event()

    def held_back():
        may_go_on.wait()
        yield {"role": "user", "content": "Hi"}

    async def cancel_twice():
        async with AsyncHistory(tmp_path / "chat.db") as store:
            task = asyncio.create_task(store.extend("trip", held_back()))
            for _ in range(3):
                await asyncio.sleep(0.01)
                task.cancel()
            ended_early = task.done()
            may_go_on.set()
            await asyncio.wait([task])
            return ended_early, task.cancelled(), len(await store.turns("trip"))

    assert asyncio.run(cancel_twice()) == (False, True, 1)


def test_a_conversation_whose_writes_wait_holds_up_no_other(history, monkeypatch):
    def append(name, message, **options):
        assert name != "trip" or is_free.wait(60)  # As if another had locked its row.
        return real_append(name, message, **options)

    async def run():
        store = AsyncHistory(history)
        waiting = asyncio.gather(*(store.append("trip", turn) for turn in turns))
        try:
            others = asyncio.gather(*(store.append(f"chat {n}", ASK) for n in range(40)))
            await asyncio.wait_for(others, 30)
        finally:
            is_free.set()
        await waiting

    turns = [user(str(number)) for number in range(10)]
    is_free, real_append = threading.Event(), history.append
    monkeypatch.setattr(history, "append", append)
    asyncio.run(run())
    assert said(history) == turns


def test_a_reply_that_ends_after_the_async_store_is_closed_is_handed_back(location):
    async def run():
        store = AsyncHistory(location)
        async with store.recording("trip") as recording:
            recording.feed(sse(BEGINNING))
            await store.close()
            recording.feed(sse(REST))

    with pytest.raises(HistoryError, match="closed") as caught:
        asyncio.run(run())
    assert caught.value.unsaved == accumulate(WHOLE)
