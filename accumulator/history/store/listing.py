"""Which conversations a store holds."""

from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import select

from accumulator.history.store.database import Database
from accumulator.history.store.tables import conversations, drafts, turns
from accumulator.history.turn import Turn


class Summary(NamedTuple):
    name: str
    length: int
    updated_at: str  # The `created_at` of the last turn.


def summaries(database: Database, read: Callable[[str], list[Turn]]) -> list[Summary]:
    """`read` gives a conversation's turns. It is needed only where a draft may be one of them."""
    is_last = (turns.c.conversation == conversations.c.name) & (
        turns.c.number == conversations.c.length
    )
    query = select(conversations.c.name, conversations.c.length, turns.c.created_at)
    with database.reading() as connection:
        rows = connection.execute(query.outerjoin(turns, is_last)).all()
        drafted = set(connection.scalars(select(drafts.c.conversation).distinct()))
    found = {name: Summary(name, length, when or "") for name, length, when in rows if length}
    for name in drafted:
        if stored := read(name):
            found[name] = Summary(name, len(stored), stored[-1].created_at)
    return sorted(found.values())
