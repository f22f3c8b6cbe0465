"""Processes that die, race or run out of room."""

import os
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext, suppress

import pytest

from accumulator.history import (
    ConversationMoved,
    DamagedStore,
    History,
    HistoryError,
    check_history,
)
from accumulator.history.store import keeper
from accumulator.history.store.database import Transaction
from accumulator.history.store.drafts import SILENCE_SECONDS
from tests.history.support import (
    also_behind_pgbouncer,
    reply,
    running,
    said,
    sql,
    use,
    user,
    wait_for,
    words,
)
from tests.support import call, end, sse, start, text

writers = pytest.importorskip("tests.history.writers", reason="needs POSIX processes")

CTRL_CS = int(os.environ.get("CTRL_CS", 400))
EVENTS = [start(), *text(0, "Setting it."), *call(1, '{"mode": 64')[:-1]]


def test_a_running_stream_is_saved_more_than_once_a_second():
    assert keeper.INTERVAL_SECONDS < 1


@also_behind_pgbouncer
def test_a_killed_writer_leaves_an_interrupted_turn_and_a_stopped_one_does_not(
    history, location, tmp_path
):
    history.append("trip", user("Set the mode."))
    with running(writers.stall, location, EVENTS) as (process, _):
        wait_for(lambda: history.running("trip"))
        os.kill(process.pid, signal.SIGSTOP)
        assert len(history.turns("trip")) == 1
    assert not history.running("trip")
    _, left = history.turns("trip")
    assert (left.status, left.blocks[0]) == ("interrupted", words("Setting it."))
    assert history.conversations()[0].length == 2
    request = history.messages("trip")
    assert "Setting it." in request[-1]["content"]

    assert history.append("trip", user("Go on."), expect=2).number == 3
    assert history.turns("trip")[1] == left
    assert history.messages("trip") == [*request, user("Go on.")]
    assert sql(location, "SELECT * FROM accumulator_drafts") == []
    assert not list(tmp_path.glob("*-writer-*"))


@also_behind_pgbouncer
def test_what_an_overtaken_writer_left_is_kept_but_not_sent(history, location):
    with running(writers.stall, location, EVENTS, 0):
        wait_for(lambda: history.running("trip"))
        history.append("trip", user("Something else."))
    assert [turn.discarded for turn in history.turns("trip")] == [False, True]
    assert history.messages("trip") == [user("Something else.")]


@also_behind_pgbouncer
@pytest.mark.parametrize("kills", [5, pytest.param(100, marks=pytest.mark.slow)])
def test_no_acknowledged_turn_is_lost_to_a_kill(location, kills):
    draw, acknowledged = random.Random(1), {}
    for kill in range(kills):
        if kill % 20 == 0 and "://" not in location:  # Some kills should fall in its creation.
            location, acknowledged = f"{location}{kill}", {}
        name = f"chat {kill}"
        with running(writers.write_until_killed, location, name) as (_, pipe):
            pipe.recv()
            time.sleep(draw.uniform(0, 0.02 if not acknowledged else 0.15))
        acknowledged[name] = []
        with suppress(EOFError):
            while True:
                acknowledged[name].append(pipe.recv())
        with History(location) as history:
            for name, labels in list(acknowledged.items())[-20:]:
                turns = history.turns(name)
                kept = [turn.blocks[0]["text"].rstrip(".") for turn in turns[: len(labels)]]
                assert kept == labels
                assert all(turn.status == "complete" for turn in turns[: len(labels)])
                assert len(turns) <= len(labels) + 2  # One unacknowledged, and our own.
            name = f"chat {kill}"
            assert check_history([*history.messages(name), user("Go on.")]) == []
            assert history.running(name) == []
            assert history.append(name, user("Go on.")) == history.turns(name)[-1]
            assert sql(location, "SELECT * FROM accumulator_leases") == []
        if "://" not in location:
            assert sql(location, "PRAGMA integrity_check") == [("ok",)]


@also_behind_pgbouncer
@pytest.mark.parametrize("turns", [10, pytest.param(200, marks=pytest.mark.slow)])
def test_eight_processes_on_a_new_store_lose_and_duplicate_nothing(location, turns):
    with ExitStack() as stack:
        starts = (running(writers.append_many, location, writer, turns) for writer in range(8))
        pipes = [stack.enter_context(one)[1] for one in starts]
        assert [pipe.recv() for pipe in pipes] == ["ready"] * 8
        for pipe in pipes:
            pipe.send("go")
        numbers = [pipe.recv() for pipe in pipes]
    with History(location) as history:
        stored = {turn.number: turn.message for turn in history.turns("trip")}
    assert stored == {
        number: user(f"{writer} {n}")
        for writer in range(8)
        for n, number in enumerate(numbers[writer])
    }
    assert len(stored) == 8 * turns


@also_behind_pgbouncer
def test_of_threads_that_expect_the_same_length_one_wins(history):
    def attempt(number):
        with suppress(ConversationMoved):
            return history.append("trip", user(str(number)), expect=0)

    with ThreadPoolExecutor(8) as threads:
        assert list(filter(None, threads.map(attempt, range(8)))) == history.turns("trip")
        history.append("trip", reply(use()))
        assert sum(threads.map(history.begin_call, ["trip"] * 8, ["toolu_1"] * 8)) == 1


def test_a_store_that_was_opened_before_a_fork_serves_both_processes(location):
    with running(writers.share_with_a_child, location) as (_, pipe):
        assert pipe.recv() == 0
    with History(location) as history:
        assert len({message["content"] for message in said(history)}) == 21


def test_a_process_may_fork_while_its_other_threads_write(location):
    with running(writers.fork_while_writing, location, 20) as (_, pipe):
        assert pipe.recv() == [0] * 20
    with History(location) as history:
        assert said(history, "children") == [user(str(number)) for number in range(20)]
        assert [turn.status for turn in history.turns("stream")] == ["complete"]


@also_behind_pgbouncer
@pytest.mark.parametrize("interrupts", [150, pytest.param(CTRL_CS, marks=pytest.mark.slow)])
def test_a_ctrl_c_at_any_moment_loses_nothing_and_leaves_nothing_locked(location, interrupts):
    with running(writers.write_under_ctrl_c, location, interrupts) as (_, pipe):
        acknowledged = pipe.recv()
    with History(location) as history:
        turns = history.turns("trip")
    stored = Counter(turn.message.get("id") or turn.message["content"] for turn in turns)
    assert len(acknowledged) > interrupts
    assert set(stored.values()) == {1}
    assert set(acknowledged) <= set(stored)


def test_a_writer_on_another_host_counts_as_dead_once_it_is_silent(
    history, location, tmp_path, monkeypatch
):
    monkeypatch.setattr(history._database, "lock_stem", tmp_path / "not its host")
    monkeypatch.setattr(history._database, "uptime", lambda _: 3600)
    with running(writers.stall, location, EVENTS):
        wait_for(lambda: history.running("trip"))
    assert (len(history.running("trip")), history.turns("trip")) == (1, [])
    sql(location, f"UPDATE accumulator_leases SET renewed_at = renewed_at - {SILENCE_SECONDS + 1}")
    assert (history.running("trip"), history.turns("trip")[0].status) == ([], "interrupted")


def test_a_stalled_writer_renews_its_lease(history, location, quick_saves, monkeypatch):
    monkeypatch.setattr(keeper, "RENEWAL_SECONDS", 0.01)
    with history.recording("trip"):
        sql(location, "UPDATE accumulator_leases SET renewed_at = 1")
        wait_for(lambda: sql(location, "SELECT renewed_at FROM accumulator_leases") != [(1,)])


@pytest.mark.parametrize("has_moved", [False, True])
def test_a_writer_that_was_taken_for_dead_still_stores_its_reply(
    history, location, quick_saves, has_moved
):
    history.append("trip", user("Set the mode."))
    with (
        History(location) as other,
        pytest.raises(ConversationMoved) if has_moved else nullcontext(),
        history.recording("trip", expect=1) as recording,
    ):
        recording.feed(sse(EVENTS))
        wait_for(lambda: history.running("trip"))
        sql(location, "UPDATE accumulator_leases SET writer = 1, renewed_at = 0")
        other.extend("trip", [user("Hello?")] * has_moved)
        recording.feed(sse([*call(1, "4}")[1:], *end("tool_use")]))
    _, partial, *_, whole = history.turns("trip")
    assert (partial.status, whole.status, whole.discarded) == ("interrupted", "complete", has_moved)
    assert sql(location, "SELECT * FROM accumulator_drafts") == []


def test_a_full_disk_gives_a_clear_error_and_leaves_the_store_whole(tmp_path):
    location = str(tmp_path / "chat.db")
    with running(writers.fill_the_disk, location) as (_, pipe):
        stored, (of_append, of_record) = pipe.recv()
    assert stored > 0
    assert "chat.db" in str(of_append)
    assert "full" in str(of_append)
    assert of_record.unsaved["content"] == [words("y" * 400_000)]
    with History(location) as history:
        assert said(history) == [user("x" * 20_000)] * stored + [user("There is room again.")]
    assert sql(location, "PRAGMA integrity_check") == [("ok",)]


def test_a_lease_that_a_failover_brings_back_does_not_stay(
    history, location, quick_saves, monkeypatch
):
    monkeypatch.setattr(keeper, "RENEWAL_SECONDS", 0.01)
    history.append("trip", user("Set the mode."))
    with history.recording("other") as other:  # So its writer is at work, and plainly alive.
        other.feed(sse(EVENTS))
        [(writer,)] = sql(location, "SELECT writer FROM accumulator_leases")
        row = f"SELECT id, 1, {writer}, 1, 1 FROM accumulator_branches WHERE name = 'trip'"
        sql(location, f"INSERT INTO accumulator_leases {row}")
        wait_for(lambda: sql(location, "SELECT id FROM accumulator_leases WHERE writer = 0"))
        assert list(history.follow("trip")) == []
        assert wait_for(lambda: history.running("other"))


def leave_drafts(location, *names):
    """As a worker does that dies with these replies running."""
    with suppress(HistoryError), ExitStack() as stack:
        history = History(location)
        for name in names:
            history.append(name, user("Set the mode."))
            stack.enter_context(history.recording(name)).feed(sse(EVENTS))
        history.close()


def test_what_dead_writers_left_costs_a_page_no_more_queries(history, location, monkeypatch):
    def counted(transaction, statement, **values):
        queries.append(statement)
        return run(transaction, statement, **values)

    def cost(prefix):
        queries.clear()
        assert history.conversations(prefix=prefix, newest_first=True, limit=1)[0].name == "ann/a"
        return len(queries)

    leave_drafts(location, *(f"bob/{number}" for number in range(20)))
    history.append("ann/a", user("Hello"))
    queries, run = [], Transaction.run
    monkeypatch.setattr(Transaction, "run", counted)
    assert cost("ann/") == cost("") == 2
    assert {one.length for one in history.conversations(prefix="bob/")} == {2}


def test_a_damaged_draft_stops_only_its_conversation(history, location):
    leave_drafts(location, "trip")
    sql(location, "UPDATE accumulator_drafts SET checksum = 1 WHERE part = 1")
    history.append("other", user("Hello"))
    assert [one.name for one in history.conversations()] == ["other", "trip"]
    with pytest.raises(DamagedStore, match="'trip': part 1"):
        history.record("trip", EVENTS)
    assert not history._keeper.leases  # Or else it would try again each second, for ever.
    assert history.delete("trip")
