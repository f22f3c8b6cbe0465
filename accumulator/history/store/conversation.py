"""One conversation within one transaction."""

import secrets
from collections.abc import Iterable
from functools import cache
from itertools import groupby
from typing import Any
from zlib import crc32, decompress

from msgspec.structs import replace
from sqlalchemy import Connection, Text, bindparam, delete, select, update

from accumulator.history.errors import ConversationMoved, DamagedStore
from accumulator.history.recording import recover
from accumulator.history.sending.prefix import UNKNOWN, canonical
from accumulator.history.sending.replay import has_thinking
from accumulator.history.store.database import Database
from accumulator.history.store.rows import Parser, from_rows, now, to_row
from accumulator.history.store.tables import conversations, drafts, turns
from accumulator.history.turn import Turn

_KEY = bindparam("key", type_=Text)
_LENGTH = select(conversations.c.length, conversations.c.identity).where(
    conversations.c.name == _KEY
)
_SET_LENGTH = update(conversations).where(conversations.c.name == _KEY)
_ADD_TURNS = turns.insert()
_TURNS = (
    select(turns.c.number, turns.c.created_at, turns.c.checksum, turns.c.notes, turns.c.message)
    .where(turns.c.conversation == _KEY, turns.c.number > bindparam("after"))
    .order_by(turns.c.number)
)
_ONE_TURN = _TURNS.limit(1)
_WRITERS = select(drafts.c.writer).where(drafts.c.conversation == _KEY).distinct()


@cache
def _lock_statement(insert: Any) -> Any:
    """Creates the conversation's row or locks it, and gives its length."""
    same = {"length": conversations.c.length}
    statement = insert(conversations).on_conflict_do_update(index_elements=["name"], set_=same)
    return statement.returning(conversations.c.length)


class StoredConversation:
    def __init__(self, database: Database, connection: Connection, name: str) -> None:
        self.name = name
        self.length = self.identity = 0
        self._database, self._connection = database, connection
        self._owner = f"{database.name}, conversation {name!r}"

    def measure(self) -> None:
        row = self._connection.execute(_LENGTH, {"key": self.name}).first()
        length, self.identity = row or (0, 0)
        self._set_length(length)

    def lock(self) -> None:
        """Keep other writers out until the transaction ends, and take in what dead ones left."""
        statement = _lock_statement(self._database.insert)
        if_new = {"name": self.name, "identity": secrets.randbits(62) + 1, "length": 0}
        self._set_length(self._connection.scalar(statement, if_new))
        if dead := self.writers(alive=False):
            self.extend(self.orphans(dead))
            self._delete_drafts(drafts.c.writer.in_(dead))
            for writer in dead:
                self._database.clear_lease(writer)

    def read(self, after: int, parse: Parser) -> list[Turn]:
        with self._connection.execute(_TURNS, {"key": self.name, "after": after}) as result:
            rows = result.cursor.fetchall()  # Plain tuples take two thirds of the time.
        return from_rows(rows, after + 1, self.length, self._owner, parse)

    def read_one(self, number: int) -> Turn:
        rows = self._connection.execute(_ONE_TURN, {"key": self.name, "after": number - 1})
        return from_rows(rows.all(), number, number, self._owner)[0]

    def writers(self, *, alive: bool) -> set[int]:
        """Those with a draft here that are alive, or those that are dead."""
        writers = set(self._connection.scalars(_WRITERS, {"key": self.name}))
        return {one for one in writers if self._database.is_alive(self._connection, one) == alive}

    def drafts(self, writers: set[int]) -> list[tuple[Turn, int | None]]:
        """What these writers had saved, each with the length that its writer expected."""
        rows = self._connection.execute(
            select(drafts)
            .where(drafts.c.conversation == self.name, drafts.c.writer.in_(writers))
            .order_by(drafts.c.draft, drafts.c.part)
        ).all()
        found = []
        for draft, group in groupby(rows, key=lambda row: row.draft):
            parts = list(group)
            if parts[0].part:  # Its beginning became a turn while its writer was cut off.
                continue
            for due, row in enumerate(parts):
                if (
                    row.part != due
                    or type(row.data) is not bytes
                    or crc32(row.data) != row.checksum
                ):
                    raise DamagedStore(f"{self._owner}: part {due} of draft {draft} is damaged")
            turn, expect = recover(
                [decompress(row.data) if row.compressed else row.data for row in parts]
            )
            if turn:
                found.append((turn, expect))
        return found

    def orphans(self, dead: set[int]) -> list[Turn]:
        """The turns that dead writers left, numbered as the next writer will store them."""
        found: list[Turn] = []
        for turn, expect in self.drafts(dead):
            length = self.length + len(found)
            found.append(replace(turn, number=length + 1, discarded=expect not in (None, length)))
        return found

    def check_length(self, expect: int | None) -> None:
        if expect is not None and expect != self.length:
            raise ConversationMoved(self.name, expect, self.length)

    def add(self, turn: Turn, expect: int | None) -> Turn:
        """A writer that repeats its own append expected one turn fewer, and is not refused."""
        if (last := self._repeated(turn)) and expect in (None, last.number - 1, last.number):
            return last
        self.check_length(expect)
        prefix = turn.prefix
        if prefix and not has_thinking(turn):  # Only thinking is bound to the messages.
            prefix = replace(prefix, messages=None)
        return self.extend([replace(turn, prefix=None if prefix == UNKNOWN else prefix)])[0]

    def extend(self, new: Iterable[Turn]) -> list[Turn]:
        added = [
            replace(turn, number=number, created_at=turn.created_at or now())
            for number, turn in enumerate(new, self.length + 1)
        ]
        if added:
            self._connection.execute(_ADD_TURNS, [to_row(self.name, turn) for turn in added])
            self.length += len(added)
            self._connection.execute(_SET_LENGTH, {"key": self.name, "length": self.length})
        return added

    def renote(self, turn: Turn) -> None:
        """Store this turn's notes anew. Its message is never written twice."""
        row = to_row(self.name, turn)
        self._connection.execute(
            update(turns)
            .where(turns.c.conversation == self.name, turns.c.number == turn.number)
            .values(notes=row["notes"], checksum=row["checksum"])
        )

    def delete_draft(self, draft: str) -> None:
        self._delete_drafts(drafts.c.draft == draft)

    def delete(self) -> bool:
        """Whether there was anything to delete. It reads nothing, so damage cannot stop it."""
        for writer in self.writers(alive=False):
            self._database.clear_lease(writer)
        owners = conversations.c.name, turns.c.conversation, drafts.c.conversation
        deletions = [delete(column.table).where(column == self.name) for column in owners]
        _, *contents = [self._connection.execute(one).rowcount for one in deletions]
        return any(contents)

    def _repeated(self, turn: Turn) -> Turn | None:
        """The last turn, if it is this same response. An id alone does not show that."""
        is_response = "stop_reason" in turn.message or "id" in turn.message
        if not (self.length and is_response and not turn.discarded):
            return None
        last = self.read_one(self.length)
        is_alike = (
            last.message == turn.message and last.status == turn.status and not last.discarded
        )
        # Python takes 1, 1.0 and true for equal; JSON does not.
        return last if is_alike and canonical(last.message) == canonical(turn.message) else None

    def _delete_drafts(self, condition: Any) -> None:
        self._connection.execute(
            delete(drafts).where(drafts.c.conversation == self.name, condition)
        )

    def _set_length(self, length: object) -> None:
        if not isinstance(length, int) or length < 0:
            raise DamagedStore(f"{self._owner} is damaged: its length is {length!r:.40}")
        self.length = length
