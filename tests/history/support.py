"""Builders of turns and blocks, and ways to look behind a store."""

import multiprocessing
import sqlite3
import time
from contextlib import closing, contextmanager, suppress

import pytest

from accumulator import StreamError
from tests.support import message

also_behind_pgbouncer = pytest.mark.parametrize(
    "location",
    ["sqlite", *(pytest.param(one, marks=pytest.mark.slow) for one in ("postgres", "pgbouncer"))],
    indirect=True,
)


def user(*content):
    is_plain = len(content) == 1 and isinstance(content[0], str)
    return {"role": "user", "content": content[0] if is_plain else list(content)}


def assistant(*content):
    return {"role": "assistant", "content": list(content)}


def reply(*content, stop="end_turn", **fields):
    return message(*content, stop_reason=stop, **fields)


def words(text, **fields):
    return {"type": "text", "text": text} | fields


def thought(text="Hm.", signature="c2ln"):
    return {"type": "thinking", "thinking": text, "signature": signature}


def use(id="toolu_1", **fields):
    return {"type": "tool_use", "id": id, "name": "find", "input": {"q": "Oslo"}} | fields


def result(id="toolu_1", content="Found.", **fields):
    return {"type": "tool_result", "tool_use_id": id, "content": content} | fields


def search(id="srvtoolu_1"):
    return use(id, type="server_tool_use", name="web_search")


def found(id="srvtoolu_1"):
    return {"type": "web_search_tool_result", "tool_use_id": id, "content": []}


FALLBACK = {"type": "fallback", "from": {"model": "model-a"}, "to": {"model": "model-b"}}
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
CITATION = {"type": "char_location", "cited_text": "Oslo", "document_index": 0}


def record_cut(history, conversation, source, **options):
    with suppress(StreamError):
        history.record(conversation, source, **options)


def said(history, conversation="trip"):
    return [turn.message for turn in history.turns(conversation)]


def wait_for(condition):
    """The first true value of `condition`. The limit only keeps a fault from hanging the run."""
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return value


@contextmanager
def locked_by_another(location):
    """Another program keeps every writer out, and lets readers in."""
    with closing(connect(location)) as connection:
        if "://" in location:
            connection.execute("BEGIN; LOCK accumulator_branches IN EXCLUSIVE MODE")
        else:
            connection.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def refusing_turns(location):
    """Each write of a turn fails, as on a full disk."""
    if "://" in location:
        sql(location, "ALTER TABLE accumulator_turns ADD CONSTRAINT room CHECK (false) NOT VALID")
        yield
        sql(location, "ALTER TABLE accumulator_turns DROP CONSTRAINT room")
    else:
        refusal = "BEGIN SELECT RAISE(ABORT, 'no room'); END"
        sql(location, f"CREATE TRIGGER room BEFORE INSERT ON accumulator_turns {refusal}")
        yield
        sql(location, "DROP TRIGGER room")


def connect(location):
    if "://" in str(location):
        import psycopg

        return psycopg.connect(location, autocommit=True, prepare_threshold=None)
    return sqlite3.connect(location, isolation_level=None, timeout=60)


@contextmanager
def running(work, *arguments):
    """A process that does this work of `writers`, and a pipe to it. It ends by `kill -9`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([work.__module__, "accumulator.history.store.postgres"])
    ours, theirs = context.Pipe()
    process = context.Process(target=work, args=(theirs, *arguments))
    process.start()
    theirs.close()
    try:
        yield process, ours
    finally:
        process.kill()
        process.join()


def sql(location, statement):
    """Run a statement as another program would."""
    with closing(connect(location)) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None
