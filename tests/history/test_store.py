import json
import os
import sqlite3
import stat
import traceback
from contextlib import closing

import pytest

from accumulator import IncompleteStream, accumulate, accumulate_all
from accumulator.history import (
    ConversationMoved,
    DamagedStore,
    History,
    HistoryError,
    NewerFormat,
    NotAStore,
    Turn,
    cache,
    fingerprint,
    replay,
    total_usage,
)
from tests.history.support import (
    assistant,
    reply,
    result,
    said,
    sql,
    thought,
    use,
    user,
    wait_for,
    words,
)
from tests.support import WEATHER, needs_shared, whole_recorded_streams

ASK, MORE = user("Where?"), user("And then?")


def test_turns_come_back_in_order_after_reopening(location):
    with History(location) as history:
        history.append("trip", ASK)
        body = history.record("trip", WEATHER)
        history.append("other", MORE)
    with History(location, create=False) as history:
        assert said(history) == [ASK, body]
        assert body == accumulate(WEATHER)
        assert [(turn.number, turn.status) for turn in history.turns("trip")] == [
            (1, "complete"),
            (2, "complete"),
        ]
        assert [one[:2] for one in history.conversations()] == [("other", 1), ("trip", 2)]
        assert history.turns("none") == history.messages("none") == []


@needs_shared
@pytest.mark.slow
def test_every_real_stream_comes_back_equal_to_its_fold(history):
    paths = whole_recorded_streams()
    assert len(paths) > 680
    for path in paths:
        history.record(str(path), path)
        assert json.dumps(said(history, str(path))) == json.dumps(list(accumulate_all(path)))


def test_odd_values_and_key_order_come_back_exactly(history):
    value = {"z": "\0", "a": "\ud83d alone", "\udc00": 10**29 + 1, "m": [1.0, -0.0, 1e300, True]}
    turns = [user("\0\ud800"), reply(use(input=value), novel={"b": None, "a": -(10**30)})]
    history.extend("naïve 'trip'; --", turns)
    assert json.dumps(said(history, "naïve 'trip'; --")) == json.dumps(turns)


@pytest.mark.parametrize(
    "turn", ["Hi", {"content": "x"}, user(words(float("nan"))), user(object())]
)
def test_what_is_no_turn_is_refused_with_all_beside_it(history, turn):
    with pytest.raises(ValueError, match="turn 2"):
        history.extend("trip", [ASK, turn])
    assert history.conversations() == []


@pytest.mark.parametrize("name", ["", "a\0b", "\ud800", "x" * 501])
def test_names_that_a_database_cannot_hold_are_refused(history, name):
    with pytest.raises(ValueError, match="name"):
        history.append(name, ASK)


def test_the_same_response_twice_in_a_row_is_stored_once(history):
    body = history.record("trip", WEATHER)
    history.record("trip", WEATHER)
    assert history.append("trip", dict(reversed(body.items())), expect=0).number == 1
    assert said(history) == [body]


def test_a_reused_id_or_a_repeated_question_loses_nothing(history):
    turns = [
        ASK,
        ASK,
        reply(use(input={"a": 1})),
        reply(use(input={"a": True})),
        ASK,
        reply(words("A")),
    ]
    for turn in turns:
        history.append("trip", turn)
    assert json.dumps(said(history)) == json.dumps(turns)


def test_a_writer_can_ask_to_fail_if_the_conversation_has_moved_on(history):
    first = history.append("trip", ASK, expect=0)
    history.append("trip", MORE, expect=first.number)
    with pytest.raises(ConversationMoved, match="has 2 turns where 1 were expected"):
        history.append("trip", reply(words("A")), expect=first.number)
    with pytest.raises(ConversationMoved):
        history.append("new", ASK, expect=1)
    assert [one[:2] for one in history.conversations()] == [("trip", 2)]


def test_usage_is_summed_with_the_iterations_that_the_top_level_leaves_out(history):
    iterations = [
        {"type": "compaction", "input_tokens": 900, "output_tokens": 40},
        {"type": "message", "input_tokens": 50, "output_tokens": 5},
    ]
    usage = {"input_tokens": 50, "output_tokens": 5, "server_tool_use": {"web_search_requests": 2}}
    history.extend("trip", [ASK, reply(usage=usage | {"iterations": iterations, "tier": "a"})])
    history.append("other", reply(usage=usage | {"cache_read_input_tokens": None}))
    assert history.usage("trip") == usage | {"input_tokens": 950, "output_tokens": 45}
    assert history.usage()["server_tool_use"] == {"web_search_requests": 4}


def test_usage_by_model_gives_each_iteration_to_its_model(history):
    def tokens(read, written, **fields):
        return {"input_tokens": read, "output_tokens": written} | fields

    iterations = [tokens(50, 5), tokens(700, 70, type="advisor_message", model="advisor")]
    bodies = [
        reply(usage=tokens(50, 5, iterations=iterations)),
        reply(model="b", usage=tokens(1, 2)),
    ]
    history.extend("trip", bodies)
    expected = {"model-a": tokens(50, 5), "advisor": tokens(700, 70), "b": tokens(1, 2)}
    assert history.usage(by_model=True) == history.usage("trip", by_model=True) == expected
    assert history.usage() == total_usage([ASK, *bodies]) == tokens(751, 77)
    assert (history.usage("none", by_model=True), history.usage("none")) == ({}, tokens(0, 0))


def test_a_page_of_turns_is_a_slice_of_them_all(history):
    history.extend("trunk", [user(str(number)) for number in range(3)])
    history.fork("trunk", "trip", at=2)
    history.extend("trip", [ASK, reply(use(), stop="tool_use")])
    history.begin_call("trip", "toolu_1")
    turns = history.turns("trip")
    for after in range(6):
        for limit in 0, 1, 3, 10**30, None:
            assert history.turns("trip", after=after, limit=limit) == turns[after:][:limit]
    with pytest.raises(ValueError, match="after must be"):
        history.turns("trip", after=-1)


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("prefix", ["", "ann/", "ann", "ann/b/", "a_", "%", "Ann/", "é"])
def test_conversations_come_by_pages(history, prefix, newest_first):
    names = ["ann/z", "bo/a", "ann/b/c", "ann/", "anna/a", "ann/\U0010ffff!", "a_b", "Ann/a", "éa"]
    for number, name in enumerate(names):  # Each two have one time.
        history.append(name, Turn(ASK, created_at=f"2027-01-0{1 + number // 2}T00:00:00.000Z"))
    expected = sorted(
        (name for name in names if name.startswith(prefix)),
        key=lambda name: (names.index(name) // 2 if newest_first else 0, name),
        reverse=newest_first,
    )
    found, options = [None], {"prefix": prefix, "newest_first": newest_first, "limit": 2}
    while page := history.conversations(**options, after=found[-1]):
        assert len(page) == min(2, len(expected) - len(found) + 1)
        found += page
    assert [summary.name for summary in found[1:]] == expected


def test_the_conversation_that_was_written_last_is_the_newest(history):
    for name in "bcab":
        history.append(name, ASK)
    history.fork("c", "d")
    history.set_metadata("a", {"title": "It does not move a conversation."})
    assert [one.name for one in history.conversations(newest_first=True)] == list("dbac")


def test_metadata_is_replaced_whole_and_needs_a_conversation(history):
    with pytest.raises(HistoryError, match="no conversation 'trip'"):
        history.set_metadata("trip", {"title": "Too early"})
    history.append("trip", ASK)
    for metadata in {"title": "Tromsø\0\ud800", "tags": [10**30]}, {"pinned": True}, {}:
        history.set_metadata("trip", metadata)
        assert [one.metadata for one in history.conversations()] == [metadata]
    with pytest.raises(ValueError, match="must be a JSON object"):
        history.set_metadata("trip", "Tromsø")


def test_calls_are_pending_until_they_are_answered_or_passed_over(history):
    def pending():
        return [call["id"] for call in history.pending_calls("trip")]

    assert pending() == []
    cut = use("cut", input={"INVALID_JSON": "{"})
    history.extend("trip", [ASK, reply(use("a"), use("b"), cut, use("c"), stop="tool_use")])
    assert pending() == ["a", "b", "c"]
    history.extend("trip", [user(result("b")), Turn(reply(words("A rival's")), discarded=True)])
    assert (pending(), history.begin_call("trip", "a")) == (["a", "c"], True)
    history.append("trip", MORE)
    assert pending() == []
    history.append("trip", reply(use("d"), stop="max_tokens"))
    assert pending() == []


def test_a_turn_of_a_partial_body_is_interrupted_unless_it_is_said_not_to_be(history):
    whole = WEATHER.read_bytes()
    with pytest.raises(IncompleteStream) as caught:
        accumulate(whole[: whole.rindex(b"input_json_delta")])
    turns = [Turn(caught.value.partial), Turn(reply(words("A"), stop=None), "complete")]
    assert "tool_use" not in str(replay([ASK, turns[0]]).messages)
    history.extend("trip", turns)
    for kept in history.turns("trip"), [Turn.from_json(turn.to_json()) for turn in turns]:
        assert [turn.status for turn in kept] == ["interrupted", "complete"]


def test_a_turn_as_json_loses_nothing():
    message = reply(use(input={"z": "\ud800", "a": 10**30}), stop=None)
    prefix = fingerprint([ASK], system="A")
    turn = Turn(message, "interrupted", 2, "2027", prefix, {0: "{"}, "cut", True, ("toolu_1",))
    text = turn.to_json()
    assert Turn.from_json(text) == Turn.from_json(json.loads(text)) == turn
    for wrong in "", "[]", text[:-1], '{"message": {"content": [1]}}', "[" * 100_000:
        with pytest.raises(ValueError):
            Turn.from_json(wrong)


def test_a_call_is_begun_once_and_then_its_outcome_is_unknown(history):
    for round in range(2):  # A gateway may use the same id in each reply.
        history.extend("trip", [ASK, reply(use(), stop="tool_use")])
        history.messages("trip")
        assert [history.begin_call("trip", "toolu_1") for _ in "ab"] == [True, False]
        assert history.turns("trip")[2 * round + 1].begun == ("toolu_1",)
    history.append("trip", MORE)
    assert "outcome is unknown" in history.messages("trip")[-1]["content"][0]["content"]
    with pytest.raises(ConversationMoved):
        history.begin_call("trip", "toolu_1", expect=4)
    with pytest.raises(HistoryError, match="no call 'toolu_2'"):
        history.begin_call("trip", "toolu_2")


def test_a_thinking_turn_has_the_fingerprint_of_the_request_that_was_handed_out(history):
    history.append("trip", ASK)
    messages = history.messages("trip", system="A", tools=[])
    history.append("trip", reply(thought(), words("Oslo")))
    assert history.turns("trip")[1].prefix == fingerprint(messages, system="A", tools=[])
    assert history.messages("trip", system="A")[1] == assistant(thought(), words("Oslo"))
    assert history.messages("trip", system="B")[1] == assistant(words("Oslo"))


@pytest.mark.parametrize("read", [{}, {"system": "Give it a title."}])
def test_a_read_between_a_request_and_its_reply_does_not_take_its_place(history, read):
    for number in range(2):
        history.append("trip", ASK)
        history.messages("trip", system="A")
        history.messages("trip", **read if number else {})
        history.append("trip", reply(thought(), words("Oslo")))
    for system, thoughts in ("A", 2), ("C", 0):
        assert str(history.messages("trip", system=system)).count("signature") == thoughts


def test_thinking_of_unknown_origin_is_bound_to_the_first_system_that_it_was_sent_with(
    history, location
):
    history.extend("trip", [ASK, reply(thought(), words("Oslo")), MORE, reply(words("A")), MORE])
    with History(location) as other:
        for one, system in (history, "B"), (other, "A"):
            assert one.messages("trip", system=system)[1] == assistant(thought(), words("Oslo"))
        other.append("trip", reply(words("Bergen")))
    assert history.messages("trip", system="B")[1] == assistant(words("Oslo"))
    assert history.messages("trip", system="A")[1] == assistant(thought(), words("Oslo"))


def test_the_store_sends_each_key_that_replay_reads(history):
    system = {
        "role": "system",
        "content": "A",
        "clear_at": "never",
        "output_config": {"effort": "low"},
    }
    turns = [ASK, system, reply(words("A"), container={"id": "c1"}), MORE, reply(stop="refusal")]
    history.extend("trip", turns)
    assert history.replay("trip") == replay(turns)
    assert history.replay("trip")[::2] == ([ASK, system, assistant(words("A")), MORE], "c1")


def test_thinking_from_a_request_with_other_messages_is_left_out(history):
    history.append("trip", ASK)
    request = {"messages": [ASK, user("A reminder that was never stored.")]}
    history.append("trip", reply(thought(), words("Oslo")), request=request)
    assert history.messages("trip")[1] == assistant(words("Oslo"))


def test_messages_follow_what_other_writers_do_and_not_what_the_caller_did(history, location):
    turns = [ASK, reply(words("A")), MORE, reply(words("B"))]
    history.extend("trip", turns)
    history.messages("trip")[0]["content"] = "Changed."
    assert history.messages("trip")[0] == ASK
    with History(location) as other:
        other.delete("trip")
        other.extend("trip", [user("Anew."), *turns[1:], MORE])
    assert history.messages("trip")[::4] == [user("Anew."), MORE]


@pytest.mark.parametrize("regrown", [0, 2, 3, 5])
def test_messages_follow_a_store_that_is_restored_from_a_backup(tmp_path, regrown):
    def branch(day):
        turns = [assistant(words(day)), user(day)] * 3
        return [Turn(turn, created_at=f"2027-01-{day}T00:00:00.000Z") for turn in turns]

    with (
        History(tmp_path / "chat.db") as history,
        closing(sqlite3.connect(tmp_path / "chat.db")) as live,
        closing(sqlite3.connect(":memory:")) as backup,
    ):
        history.append("trip", ASK)
        live.backup(backup)
        history.extend("trip", branch("01")[:3])
        history.messages("trip")
        backup.backup(live)
        added = history.extend("trip", branch("02")[:regrown])
        assert history.messages("trip") == [ASK, *(turn.message for turn in added)]


def test_a_conversation_without_a_turn_does_not_exist(history):
    history.extend("trip", [])
    assert (history.conversations(), history.delete("trip")) == ([], False)


def test_what_is_remembered_of_requests_is_bounded(history, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", 340)
    monkeypatch.setattr(cache, "_MOST_CONVERSATIONS", 3)
    for name in "abcdeab":
        history.delete(name)
        history.extend(name, [user(name * 80), reply(words("A"))])
        assert history.messages(name) == [user(name * 80), assistant(words("A"))]
    kept = history._cache._entries
    assert {name: one.progress.length for name, one in kept.items()} == {"e": 0, "a": 1, "b": 1}


# Stores that are not as they should be.


def test_a_newer_format_is_refused(history, location):
    sql(location, "UPDATE accumulator_format SET version = 3")
    with pytest.raises(NewerFormat, match="has format 3"):
        History(location)


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        ("UPDATE accumulator_turns SET message = '{' WHERE number = 2", "turn 2 is damaged"),
        (
            "UPDATE accumulator_turns SET checksum = checksum + 1 WHERE number = 2",
            "turn 2 is damaged",
        ),
        ("DELETE FROM accumulator_turns WHERE number = 2", "turn 2 is missing"),
        ("DELETE FROM accumulator_turns WHERE number = 3", "turn 3 is missing"),
        ("UPDATE accumulator_branches SET length = 2", "more than its 2 recorded turns"),
    ],
)
def test_a_damaged_row_is_named(history, location, damage, complaint):
    history.extend("trip", [ASK, reply(words("A")), MORE])
    sql(location, damage)
    for read in history.turns, history.messages:
        with pytest.raises(DamagedStore, match=f"'trip'.*{complaint}"):
            read("trip")
    assert history.delete("trip")


def test_a_missing_table_is_not_made_anew(history, location):
    sql(location, "DROP TABLE accumulator_turns")
    with pytest.raises(DamagedStore, match="accumulator_turns"):
        History(location)


def test_a_truncated_file_is_damaged(tmp_path):
    with History(tmp_path / "chat.db") as history:
        history.append("trip", user("x" * 50_000))
    os.truncate(tmp_path / "chat.db", 20_000)
    with pytest.raises(DamagedStore, match=r"chat\.db"):
        History(tmp_path / "chat.db").turns("trip")


@pytest.mark.parametrize("content", [b"x", b"My notes.\n" * 500, "a database"])
def test_a_file_that_is_not_ours_is_left_as_it_is(tmp_path, content):
    path = tmp_path / "theirs.db"
    sql(path, "CREATE TABLE turns (x)") if isinstance(content, str) else path.write_bytes(content)
    before = path.read_bytes()
    with pytest.raises(NotAStore, match=r"theirs\.db"):
        History(path)
    assert path.read_bytes() == before
    assert os.listdir(tmp_path) == ["theirs.db"]


def test_a_reader_creates_nothing(location, tmp_path):
    for _ in range(2):
        with pytest.raises(NotAStore):
            History(location, create=False)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("path", ["no/such/folder.db", ".", ":memory:"])
def test_a_path_that_cannot_be_a_store_is_an_error(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(HistoryError):
        History(path)
    assert os.listdir() == []


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_new_files_are_their_owners_alone(tmp_path, quick_saves):
    with History(tmp_path / "a?b#c %41.db") as history, history.recording("trip") as recording:
        recording.feed(WEATHER.read_bytes()[:900])
        wait_for(lambda: history.running("trip"))
        modes = [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()]
    assert modes == [0o600] * 4  # The store, its log, the log's index and the writer's lease.
    assert os.listdir(tmp_path) == ["a?b#c %41.db"]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ana:hunter2@/chat?host={folder}",
        "postgres://ana@/chat?host={folder}&password=hunter2",
        "postgresql://ana:hunter2@/chat?host={folder}&no_such_option=1",
        "postgresql://ana:x@hunter2@/chat?host={folder}",
        "postgresql://ana:hunter2/chat?host={folder}",
        "postgresql:/ana:hunter2@/chat",
        "other://ana:hunter2@/chat",
        "host={folder} user=ana password=hunter2",
    ],
)
def test_a_password_is_never_shown(tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)  # No server listens in this folder.
    with pytest.raises(HistoryError) as caught:
        History(url.format(folder=tmp_path))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert os.listdir() == []


def test_a_closed_store_says_so(history):
    history.close()
    for use_it in history.conversations, lambda: history.record("trip", WEATHER):
        with pytest.raises(HistoryError, match="is closed"):
            use_it()
