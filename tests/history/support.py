"""Builders of turns and blocks, and ways to look behind a store."""

import sqlite3
import time
from contextlib import closing, suppress

from accumulator import StreamError
from tests.support import message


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
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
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


def sql(location, statement):
    """Run a statement as another program would."""
    if "://" in str(location):
        import psycopg

        connection = psycopg.connect(location, autocommit=True)
    else:
        connection = sqlite3.connect(location, isolation_level=None)
    with closing(connection):
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None
