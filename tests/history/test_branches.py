"""Forks that share their turns, and deletion."""

import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest

from accumulator import accumulate
from accumulator.history import ConversationDeleted, History, HistoryError, total_usage
from tests.history.support import reply, result, said, sql, use, user, wait_for, words
from tests.support import end, sse, start, text

ASK, MORE = user("Where?"), user("And then?")
BEGINNING = [start(), *text(0, "A secret ")[:-1]]
REST = [*text(0, "reply.")[1:], *end()]


def in_the_files(location):
    """By another process: for this one to close a file would drop SQLite's locks on it."""
    files = Path(location).parent.glob("chat.db*")
    return subprocess.check_output(["cat", *(one for one in files if "writer" not in one.name)])


def test_a_fork_goes_its_own_way(history):
    history.extend("trip", [ASK, reply(words("A")), MORE])
    history.set_metadata("trip", {"title": "Oslo"})
    history.fork("trip", "detour", at=2)
    history.append("detour", user("No."))
    assert history.delete("trip")
    assert not history.delete("trip")
    assert said(history, "detour") == [ASK, reply(words("A")), user("No.")]
    assert [one.metadata for one in history.conversations()] == [{"title": "Oslo"}]
    wrong = ("trip", "x", None), ("detour", "x", 4), ("detour", "x", -1), ("detour", "detour", 1)
    for source, name, at in wrong:
        with pytest.raises(HistoryError, match="cannot fork"):
            history.fork(source, name, at=at)


def test_a_fork_at_0_lets_the_first_prompt_be_edited(history):
    history.append("trip", ASK)
    history.fork("trip", "edited", at=0)
    assert [one[:2] for one in history.conversations()] == [("edited", 0), ("trip", 1)]
    history.append("edited", MORE, expect=0)
    assert (said(history), said(history, "edited")) == ([ASK], [MORE])


def test_each_fork_begins_its_own_calls(history):
    history.extend("trip", [ASK, reply(use("a"), use("b"), stop="tool_use")])
    history.begin_call("trip", "a")
    history.fork("trip", "copy")
    assert [history.begin_call("copy", call) for call in "ab"] == [False, True]
    assert history.turns("trip")[1].begun == ("a",)


def test_twenty_forks_of_a_chat_with_a_large_document_add_little(history, location):
    def size():
        if "://" in location:
            tables = "pg_class WHERE relkind = 'r' AND relnamespace = current_schema::regnamespace"
            return sql(location, f"SELECT sum(pg_total_relation_size(oid)) FROM {tables}")[0][0]
        return sql(location, "PRAGMA page_count")[0][0] * sql(location, "PRAGMA page_size")[0][0]

    history.extend("0", [user(random.Random(1).randbytes(2_000_000).hex()), reply(), MORE])
    before = size()
    for number in range(20):
        history.fork(str(number), str(number + 1), at=3)
        history.append(str(number + 1), reply(words(str(number))))
    assert before > 4_000_000
    assert size() - before < 200_000


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
def test_any_forks_and_deletions_act_as_copies_would(history, location, seed):
    draw, numbers, model = random.Random(seed), count(), {}
    for _ in range(2000 if seed and "://" not in location else 300):
        name = draw.choice([*model, f"chat {next(numbers)}"])
        action = draw.random() if name in model else 0
        if action < 0.7:
            label = f"<{next(numbers)}>"
            usage = {"input_tokens": 1, "output_tokens": draw.randrange(100)}
            body = reply(words(label * draw.choice([1, 20, 200, 2000])), id=label, usage=usage)
            history.append(name, body)
            history.set_metadata(name, {"title": f"<{name}>" * draw.choice([1, 50])})
            model.setdefault(name, []).append(body)
        elif action < 0.87:
            at, fork = draw.randint(0, len(model[name])), f"chat {next(numbers)}"
            history.fork(name, fork, at=at)
            history.set_metadata(fork, {})
            model[fork] = model[name][:at]
        else:
            assert history.delete(name)
            deleted = model.pop(name)
            kept = {body["id"]: body for bodies in model.values() for body in bodies}
            assert history.usage() == total_usage(kept.values())
            gone = {f"<{name}>", *(body["id"] for body in deleted)} - kept.keys()
            if "://" not in location:
                data = in_the_files(location)
                assert [label for label in gone if label.encode() in data] == []
    assert {one.name: said(history, one.name) for one in history.conversations()} == model
    assert all(history.usage(name) == total_usage(model[name]) for name in model)
    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(history.delete, model))
    for table in "branches", "turns", "annotations":
        assert sql(location, f"SELECT * FROM accumulator_{table}") == []


@pytest.mark.parametrize("is_first_turn", [False, True])
@pytest.mark.parametrize("is_begun_again", [False, True])
def test_a_running_reply_does_not_bring_a_deleted_conversation_back(
    history, location, quick_saves, is_first_turn, is_begun_again
):
    history.extend("trip", [] if is_first_turn else [user("A secret prompt.")])
    with (
        History(location) as other,
        pytest.raises(ConversationDeleted) as caught,
        history.recording("trip") as recording,
    ):
        recording.feed(sse(BEGINNING))
        wait_for(lambda: other.running("trip"))
        assert other.delete("trip")
        other.extend("trip", [ASK] * is_begun_again)
        recording.feed(sse(REST))
        wait_for(lambda: not recording.unsaved)  # The keeper has had them.
    assert caught.value.unsaved == accumulate(BEGINNING + REST)
    assert (said(history), history.running("trip")) == ([ASK] * is_begun_again, [])
    assert sql(location, "SELECT * FROM accumulator_drafts") == []
    assert "://" in location or b"secret" not in in_the_files(location)


@pytest.mark.parametrize("late", ["stream", "body", "result"])
def test_nor_does_what_was_asked_for_before_the_deletion(history, location, late):
    history.extend("trip", [ASK, reply(use(), stop="tool_use")])
    history.begin_call("trip", "toolu_1") if late == "result" else history.messages("trip")
    with History(location) as other:
        other.delete("trip")
    with pytest.raises(ConversationDeleted):
        if late == "stream":
            history.record("trip", BEGINNING + REST)
        history.append("trip", user(result()) if late == "result" else reply())
    assert history.conversations() == []
    assert history.append("trip", ASK).number == 1
