"""Stores and exports of format 1.

Version 0.1.0 wrote everything in the folder format-1: a store in each database, whose writer was
killed with two replies running, and then the export and the messages that it gave for them. Never
make those files anew.
"""

import json
import os
import shutil
import tempfile
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path
from zlib import crc32

import pytest

from accumulator.history import DamagedStore, History, HistoryError, export_lines, import_lines
from tests.history.support import also_behind_pgbouncer, connect, running, sql, user
from tests.support import sse, start

writers = pytest.importorskip("tests.history.writers", reason="needs POSIX processes")

FOLDER = Path(__file__).with_name("format-1")
MESSAGES = json.loads((FOLDER / "messages.json").read_bytes())


@pytest.fixture
def exported(location):
    """Puts the old store at the location, and gives the lines that 0.1.0 exported from it."""
    if "://" in location:
        sql(location, (FOLDER / "postgres.sql").read_text("utf-8"))
    else:
        shutil.copy(FOLDER / "sqlite.db", location)
    name = "postgres.jsonl" if "://" in location else "sqlite.jsonl"
    return (FOLDER / name).read_text("utf-8").splitlines()


def as_format_1(lines):
    return [json.loads(line) | {"format": 1} for line in lines]


def check_whole(history, exported):
    assert as_format_1(export_lines(history, *MESSAGES)) == as_format_1(exported)
    assert {name: history.messages(name) for name in MESSAGES} == MESSAGES


def test_an_old_store_opens_whole_and_can_go_on(location, exported):
    with History(location, create=False) as history:
        check_whole(history, exported)
        lengths = {one.name: one.length for one in history.conversations()}
        assert list(lengths.values()) == [4, 2, 4, 4, 1, 1]
        for name, length in lengths.items():
            assert history.append(name, user("Go on."), expect=length).number == length + 1
        assert history.turns("cut")[3].blocks[0]["text"] == "Its writer died"
    assert sql(location, "SELECT version FROM accumulator_format") == [(2,)]
    assert sql(location, "SELECT * FROM accumulator_drafts") == []


@pytest.mark.parametrize("way", ["migrated", "imported"])
def test_old_forks_come_to_share_their_turns(location, exported, tmp_path, way):
    with History(location if way == "migrated" else tmp_path / "new.db") as history:
        if way == "imported":
            import_lines(history, exported)
        check_whole(history, exported)
        by_model = history.usage(by_model=True)
        assert by_model["claude-sonnet-4-6"] == history.usage("ann/early")
        assert by_model["model-b"] == {"input_tokens": 1000, "output_tokens": 20}
        history.delete("ann/again")
        assert history.begin_call("ann/early", "toolu_01Forecast")
        assert history.messages("ann/trip") == MESSAGES["ann/trip"]


def test_drafts_that_began_in_one_millisecond_keep_their_order(location, exported):
    def add_draft(name, parts):
        marks = ", ".join(["%s" if "://" in location else "?"] * 7)
        columns = "conversation, draft, writer, part, checksum, compressed, data"
        for part, data in enumerate(parts):
            row = "rivals", name, 1, part, crc32(data), False, data
            connection.execute(f"INSERT INTO accumulator_drafts ({columns}) VALUES ({marks})", row)

    header = {"created_at": "2027-01-01T00:00:00.000Z", "prefix": None, "expect": None}
    with closing(connect(location)) as connection:
        for name in "abcdefgh":
            add_draft(name, [json.dumps(header | {"options": {}}).encode(), sse([start(id=name)])])
    with History(location) as history:
        assert [turn.message["id"] for turn in history.turns("rivals")] == list("abcdefgh")


def test_damage_stays_where_it_was(location, exported):
    sql(location, "UPDATE accumulator_turns SET checksum = 1 WHERE conversation = 'ann/again'")
    with History(location) as history:
        with pytest.raises(DamagedStore, match="'ann/again': turn 1 is damaged"):
            history.turns("ann/again")
        assert history.delete("ann/again")
        assert history.messages("ann/trip") == MESSAGES["ann/trip"]


@pytest.mark.parametrize("step", [40, pytest.param(3, marks=pytest.mark.slow)])
def test_a_migration_that_is_killed_changes_nothing(location, exported, step):
    def contents():
        tables = "format", "conversations", "turns", "drafts"
        return [sorted(sql(location, f"SELECT * FROM accumulator_{one}")) for one in tables]

    before = contents()
    for statements in count(0, step):
        with running(writers.migrate_slowly, location, statements) as (_, pipe):
            if pipe.recv() == "done":
                break
        assert contents() == before
    assert statements > 50
    with History(location) as history:
        check_whole(history, exported)


@also_behind_pgbouncer
def test_eight_processes_open_an_old_store_at_once(location, exported):
    with ExitStack() as stack:
        pipes = [stack.enter_context(running(writers.open_store, location))[1] for _ in range(8)]
        assert [pipe.recv() for pipe in pipes] == ["ready"] * 8
        for pipe in pipes:
            pipe.send("go")
        assert sorted(pipe.recv() for pipe in pipes) == list(range(1, 9))
    with History(location) as history:
        check_whole(history, exported)


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
@pytest.mark.parametrize("state", ["format 1", "closed", "open", "copied with its log"])
def test_a_file_without_the_right_to_write_can_be_read(location, exported, state):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        path = shutil.copy(location, folder)
        if state == "closed":
            History(path).close()
        elif state != "format 1":  # The migration is then still in the log.
            stack.enter_context(History(path if state == "open" else location))
        if state == "copied with its log":
            shutil.copy(location, folder), shutil.copy(f"{location}-wal", folder)
        names = sorted(os.listdir(folder))
        for name in names:
            (folder / name).chmod(0o444)
        folder.chmod(0o555)
        with running(writers.read_without_rights, folder) as (_, pipe):
            lines, messages, complaint = pipe.recv()
        assert sorted(os.listdir(folder)) == names
        folder.chmod(0o755)
    assert (as_format_1(lines), messages) == (as_format_1(exported), MESSAGES["ann/trip"])
    assert "read-only" in complaint


@pytest.mark.slow
@pytest.mark.parametrize("location", ["postgres"], indirect=True)
@pytest.mark.parametrize("version", [1, 2])
def test_a_replica_can_be_read(location, exported, version):
    if version == 2:
        History(location).close()
    with History(f"{location}%20-cdefault_transaction_read_only%3Don") as history:
        check_whole(history, exported)
        with pytest.raises(HistoryError, match="read-only"):
            history.append("trip", user("Hello"))
    with closing(connect(location)) as connection:
        assert list(connection.execute("SELECT version FROM accumulator_format")) == [(version,)]
