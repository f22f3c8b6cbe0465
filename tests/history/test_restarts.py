"""A PostgreSQL that restarts, and a commit whose answer is lost."""

import threading
from contextlib import contextmanager
from itertools import count

import pytest

from accumulator import accumulate
from accumulator.history import History, HistoryError
from accumulator.serve import ReplayServer, Reply
from tests.history.support import reply, said, sql, use, user, wait_for
from tests.support import end, sse, start, text

ASK = user("Where?")
EVENTS = [start(), *text(0, "In ", "Oslo."), *end()]


@pytest.fixture
def restart(own_server):
    """It crashes and stops cleanly in turn."""
    modes = iter(["immediate", "fast"] * 100)
    return lambda: own_server[1]("restart", "--mode", next(modes))


@pytest.mark.slow
def test_a_restart_at_each_event_of_a_recording(own_server, restart, quick_saves):
    def source(name, place):
        for number, event in enumerate([*EVENTS, None]):
            if number == place:
                wait_for(lambda: not place or other.running(name))
                restart()
                other.set_metadata(name, {"title": "A write takes in what dead writers left."})
            if event:
                yield event

    with History(own_server[0]) as history, History(own_server[0]) as other:
        for place in range(len(EVENTS)):
            history.append(name := f"record {place}", ASK)
            history.record(name, source(name, place), expect=1)
            assert said(other, name) == [ASK, accumulate(EVENTS)]
            assert other.append(name, ASK).number == 3


@pytest.mark.slow
def test_a_restart_at_each_chunk_of_a_turn(own_server, restart, quick_saves):
    from accumulator.conversation import Conversation  # Only this needs the newest SDK.
    from tests.conversation.support import REQUEST, sdk_client

    with (
        ReplayServer() as server,
        sdk_client(server.base_url) as client,
        History(own_server[0]) as history,
    ):
        call = reply(use(name="unknown"), stop="tool_use")
        server.add(Reply(call), Reply(sse(EVENTS)))
        for _ in Conversation(client, history, "send", **REQUEST).stream("Where?"):
            restart()
        turns = said(history, "send")
        assert (turns[:2], turns[3:]) == ([ASK, call], [accumulate(EVENTS)])
        assert len(server.requests) == 2


@pytest.mark.slow
def test_a_reply_that_ends_while_the_server_is_down_waits_for_it(own_server):
    url, control = own_server
    starting = threading.Timer(0.5, control, ["start"])
    with History(url) as history:
        history.append("down", ASK)
        with history.recording("down") as recording:
            control("stop", "--mode", "immediate")
            with pytest.raises(HistoryError):  # What can be done again does not wait.
                history.append("other", ASK)
            recording.feed(sse(EVENTS))
            starting.start()
        starting.join()
        assert said(history, "down") == [ASK, accumulate(EVENTS)]


@contextmanager
def losing_each_first_answer(monkeypatch):
    """Every other commit that has written is carried out, and then fails as a cut connection."""
    import psycopg

    def commit(connection):
        [(has_written,)] = connection.execute("SELECT txid_current_if_assigned() IS NOT NULL")
        real_commit(connection)
        if has_written and len(commits) % 2 == 0:
            commits.append("lost")
            connection.close()
            raise psycopg.OperationalError("the connection is lost")
        commits.extend(["heard"] * (len(commits) % 2))

    real_commit, commits = psycopg.Connection.commit, []
    with monkeypatch.context() as patch:
        patch.setattr(psycopg.Connection, "commit", commit)
        yield commits


@pytest.mark.slow
@pytest.mark.parametrize("location", ["postgres"], indirect=True)
def test_a_write_whose_commit_goes_unanswered_is_stored_once(history, location, monkeypatch):
    with losing_each_first_answer(monkeypatch) as commits:
        assert history.append("trip", ASK, expect=0).number == 1
        assert [turn.number for turn in history.extend("trip", [ASK, ASK])] == [2, 3]
        history.record("trip", EVENTS, expect=3)
        history.fork("trip", "copy")
    assert commits.count("lost") >= 5
    assert said(history) == said(history, "copy") == [ASK, ASK, ASK, accumulate(EVENTS)]
    assert sql(location, "SELECT * FROM accumulator_leases") == []


@pytest.mark.slow
@pytest.mark.parametrize("location", ["postgres"], indirect=True)
def test_a_failure_of_the_driver_is_not_tried_again_for_ever(history):
    import psycopg

    def work(_):
        assert next(tries) < 10
        raise psycopg.OperationalError("sending query failed: out of memory")

    tries = count()
    with pytest.raises(HistoryError, match="out of memory"):
        history._database.write(work)
