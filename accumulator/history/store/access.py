"""The transactions in which a conversation is read or written."""

from collections.abc import Iterator
from contextlib import contextmanager

from accumulator.fold.values import parse_plain_json
from accumulator.history.store.conversation import StoredConversation
from accumulator.history.store.database import Database
from accumulator.history.store.rows import Parser
from accumulator.history.turn import Turn, checked_name


@contextmanager
def reading(database: Database, conversation: str) -> Iterator[StoredConversation]:
    with database.reading() as connection:
        stored = StoredConversation(database, connection, checked_name(conversation))
        stored.measure()
        yield stored


@contextmanager
def writing(database: Database, conversation: str) -> Iterator[StoredConversation]:
    with database.writing() as connection:
        stored = StoredConversation(database, connection, checked_name(conversation))
        stored.lock()
        yield stored


def read_turns(database: Database, conversation: str) -> list[Turn]:
    """With those that dead writers left as drafts. A reader never writes, so they stay drafts."""
    return read_after(database, conversation, 0, 0, parse_plain_json)[1]


def read_after(
    database: Database, conversation: str, identity: int, length: int, parse: Parser
) -> tuple[int, list[Turn]]:
    """Its identity and its turns; only those after `length` if it still has this identity."""

    def read(stored: StoredConversation) -> list[Turn]:
        known = min(length, stored.length) if stored.identity == identity else 0
        return stored.read(known, parse)

    with reading(database, conversation) as stored:
        if not (dead := stored.writers(alive=False)):
            return stored.identity, read(stored)
    # Look again: a writer also lets go of its lease just after it has stored its turn.
    with reading(database, conversation) as stored:
        return stored.identity, read(stored) + stored.orphans(dead)
