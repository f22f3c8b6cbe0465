"""A reply as another reader of the store sees it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from accumulator import IncompleteStream, chunks
from accumulator.history import AsyncHistory, ConversationDeleted, History, following
from tests.history.support import CITATION, found, running, user, wait_for
from tests.support import block, call, delta, end, sse, start, stop, text

writers = pytest.importorskip("tests.history.writers", reason="needs POSIX processes")

HALF = [start(), *text(0, "In ")[:-1]]
REST = [*text(0, "Oslo.")[1:], *end()]
WITHDRAWN = stop(1) | {"incomplete": True}
STREAMS = {
    "each kind of block": [
        start(),
        block(0, "thinking", thinking="", signature=""),
        *(delta(0, "thinking_delta", thinking=piece) for piece in ("Hm, ", "so.")),
        delta(0, "signature_delta", signature="c2ln"),
        stop(0),
        *call(1, '{"q":', '"coat"}', id="srvtoolu_1", kind="server_tool_use"),
        {"type": "content_block_start", "index": 2, "content_block": found()},
        stop(2),
        *text(3, "In \ud83d", "\ude00 Oslo.")[:-1],
        delta(3, "citations_delta", citation=CITATION),
        stop(3),
        *call(4, '{"city":"Os', 'lo"}'),
        *end("tool_use"),
    ],
    "a cut call": [start(), *call(0, '{"city":', '"Os')[:-1], *end("max_tokens")],
    "a withdrawn block": [start(), *text(0, "A"), *text(1, "B", "C")[:-1], WITHDRAWN, *end()],
}


@pytest.fixture(autouse=True)
def quick_looks(monkeypatch, quick_saves):
    monkeypatch.setattr(following, "POLL_SECONDS", 0.002)


def shown(seen):
    """What a page would show in the end, and the last chunk."""
    blocks = {}
    for chunk in seen[:-1]:
        if chunk.type == "withdrawn":
            blocks.pop(chunk.index, None)
        elif chunk.type in ("text", "thinking"):
            blocks.setdefault(chunk.index, []).extend(chunk.text)
        elif chunk.type != "tool-call-preview":
            blocks.setdefault(chunk.index, []).append(chunk.to_json())
    return {at: sorted(parts, key=len) for at, parts in blocks.items()}, seen[-1]


@pytest.mark.parametrize("name", STREAMS)
def test_a_follower_sees_the_whole_reply_wherever_its_draft_ended(history, name):
    events = STREAMS[name]
    for place in range(len(events) + 1):
        follower, seen = following.Follower(str(place)), []
        with history.recording(str(place)) as recording:
            recording.feed(sse(events[:place]))
            wait_for(lambda: not place or history.running(str(place)))  # noqa: B023
            seen += follower.chunks(history._database.read(follower.look))
            recording.feed(sse(events[place:]))
        seen += follower.chunks(history._database.read(follower.look))
        assert follower.is_over
        assert shown(seen) == shown(list(chunks(events))), place


def test_there_is_nothing_to_follow_unless_a_reply_is_running(history):
    assert list(history.follow("trip")) == []
    history.record("trip", HALF + REST)
    assert list(history.follow("trip")) == []


@pytest.mark.parametrize("is_async", [False, True])
def test_a_follower_gets_each_part_while_the_reply_runs(history, location, is_async):
    seen = []

    async def follow_async():
        async for chunk in AsyncHistory(other).follow("trip"):
            seen.append(chunk)

    def follow():
        return asyncio.run(follow_async()) if is_async else seen.extend(other.follow("trip"))

    with History(location) as other, ThreadPoolExecutor() as threads:
        with history.recording("trip") as recording:
            job = threads.submit(follow)
            recording.feed(sse(HALF))
            wait_for(lambda: seen)
            recording.feed(sse(REST))
        job.result()
    assert seen == list(chunks(HALF + REST))


def test_a_reply_that_is_stopped_does_not_pass_for_a_whole_one(history):
    with history.recording("trip") as recording:
        recording.feed(sse(HALF))
        follower = history.follow("trip")
        assert next(follower).text == "In "
        recording.feed(sse([*REST[:2], *call(1, '{"city":')[:-1]]))
    assert next(follower).text == "Oslo."
    with pytest.raises(IncompleteStream) as caught:
        assert all(chunk.type != "tool-call-ready" for chunk in follower)
    assert caught.value.partial == recording.turn.message


def test_nor_does_one_whose_writer_is_killed(history, location):
    with running(writers.stall, location, HALF):
        wait_for(lambda: history.running("trip"))
        follower = history.follow("trip")
        assert next(follower).text == "In "
    with pytest.raises(IncompleteStream):
        next(follower)


def test_a_follower_is_told_of_a_deletion(history):
    history.append("trip", user("Where?"))
    with suppress(ConversationDeleted), history.recording("trip") as recording:
        recording.feed(sse(HALF))
        next(follower := history.follow("trip"))
        history.delete("trip")
    with pytest.raises(ConversationDeleted):
        next(follower)
