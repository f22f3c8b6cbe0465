"""The transactions in which a conversation is read or written."""

from collections.abc import Iterator
from contextlib import contextmanager

from accumulator.history.store.conversation import StoredConversation
from accumulator.history.store.database import Database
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
    return read_after(database, conversation, identity=0, length=0)[1]


def read_after(
    database: Database, conversation: str, identity: int, length: int
) -> tuple[int, list[Turn]]:
    """Its identity and its turns; only those after `length` if it still has this identity."""

    def read(stored: StoredConversation) -> list[Turn]:
        return stored.read(min(length, stored.length) if stored.identity == identity else 0)

    with reading(database, conversation) as stored:
        if not (dead := stored.writers(alive=False)):
            return stored.identity, read(stored)
    # Look again: a writer also lets go of its lease just after it has stored its turn.
    with reading(database, conversation) as stored:
        return stored.identity, read(stored) + stored.orphans(dead)
