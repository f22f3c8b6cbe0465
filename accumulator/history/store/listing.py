"""Which conversations a store holds."""

from typing import NamedTuple

from sqlalchemy import select

from accumulator.history.store.access import read_turns
from accumulator.history.store.database import Database
from accumulator.history.store.tables import conversations, drafts, turns


class Summary(NamedTuple):
    name: str
    length: int
    updated_at: str  # The `created_at` of the last turn.


def summaries(database: Database) -> list[Summary]:
    is_last = (turns.c.conversation == conversations.c.name) & (
        turns.c.number == conversations.c.length
    )
    query = select(conversations.c.name, conversations.c.length, turns.c.created_at)
    with database.reading() as connection:
        rows = connection.execute(query.outerjoin(turns, is_last)).all()
        drafted = set(connection.scalars(select(drafts.c.conversation).distinct()))
    found = {name: Summary(name, length, when or "") for name, length, when in rows if length}
    for name in drafted:  # A dead writer's draft counts as a turn.
        if stored := read_turns(database, name):
            found[name] = Summary(name, len(stored), stored[-1].created_at)
    return sorted(found.values())
