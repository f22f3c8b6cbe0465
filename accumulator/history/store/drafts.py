"""Who is at work on a conversation, and what they have saved of the reply that they are reading.

A writer is a `History` in one process. For each piece of work it keeps a row in `leases`. Only
the writer's death or silence lets another remove that row, so a lease outlives any connection.
Whoever does so stores the draft as an interrupted turn; until then, readers show it as one.
"""

import sqlite3
import zlib
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import BigInteger, bindparam, cast, delete, extract, func, select, update

from accumulator.history.errors import DamagedStore
from accumulator.history.recording import recover
from accumulator.history.store.branch import Branch
from accumulator.history.store.database import Database, Row, Transaction, no_fork
from accumulator.history.store.sqlite import create_private, is_locked
from accumulator.history.store.tables import branches, drafts, leases, new_id
from accumulator.history.turn import Turn

SILENCE_SECONDS = 20  # After this, a writer whose lock file cannot be seen counts as dead.
CLOCK = cast(extract("epoch", func.current_timestamp()), BigInteger)  # Hosts' clocks may differ.
# A lease that is given up is found as a dead writer's is.
GIVE_UP = update(leases).where(leases.c.id == bindparam("key")).values(writer=0, renewed_at=0)

_WORTH_COMPRESSING = 64 * 1024

_LEASES = select(*leases.c["id", "writer", "renewed_at", "draft"], CLOCK)
_OF_BRANCH = _LEASES.where(leases.c.branch == bindparam("branch")).order_by(leases.c.id)
_OF_WRITER = select(func.count()).where(leases.c.writer == bindparam("writer"))
_NAME, _UPDATED_AT = (  # For a join, PostgreSQL might read every branch.
    select(column).where(branches.c.id == leases.c.branch).scalar_subquery()
    for column in branches.c["name", "updated_at"]
)
_BY_PREFIX = _LEASES.add_columns(_NAME, _UPDATED_AT).where(
    func.substr(_NAME, 1, bindparam("size")) == bindparam("prefix")
)
_END = delete(leases).where(leases.c.branch == bindparam("branch"), leases.c.id == bindparam("id"))
_END_IF_SILENT = _END.where(leases.c.renewed_at == bindparam("renewed_at"))
_PARTS = (
    select(*drafts.c["part", "checksum", "compressed", "data"])
    .where(drafts.c.draft == bindparam("draft"), drafts.c.part >= bindparam("first"))
    .order_by(drafts.c.part)
)
_DELETE_PARTS = delete(drafts).where(drafts.c.draft == bindparam("draft"))


class LockFile:
    """Shows at once, to all on this host, whether a writer lives. The system unlocks it."""

    def __init__(self, database: Database) -> None:
        self.writer = new_id()
        self._path = _lock_path(database, self.writer)
        self._connection: sqlite3.Connection | None = None
        try:  # An empty database: SQLite's locks work alike on every system.
            create_private(self._path)
            self._connection = sqlite3.connect(self._path, check_same_thread=False)
            self._connection.execute("PRAGMA journal_mode = OFF")
            self._connection.execute("BEGIN EXCLUSIVE")
        except (OSError, sqlite3.Error):  # Others then go by its renewals.
            self.remove()

    def remove(self) -> None:
        with no_fork:
            _unlink(self._path)
            self.close()
            _unlink(self._path)  # Windows removes no open file.

    def close(self) -> None:
        if self._connection:
            self._connection.close()


def _lock_path(database: Database, writer: int) -> Path:
    return Path(f"{database.lock_stem}-{writer}")


def _unlink(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _holds_lock(database: Database, writer: int) -> bool | None:
    """None if its file is not to be seen from here."""
    path = _lock_path(database, writer)
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=0)) as file:
            file.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        return is_locked(error) or None
    return False if path.exists() else None  # A writer that is done removes it first.


class LeaseRow(NamedTuple):
    id: int
    writer: int
    renewed_at: int
    draft: int
    is_live: bool


def _judged(transaction: Transaction, rows: list[Row], own: int = 0) -> list[LeaseRow]:
    database, found = transaction.database, []
    others = {writer for lease, writer, *_ in rows if lease != own}
    locks = {writer: _holds_lock(database, writer) for writer in others}
    uptime = 0.0
    for lease, writer, renewed_at, draft, clock, *_ in rows:
        if (is_live := lease == own or locks[writer]) is None:
            is_live = clock - renewed_at <= SILENCE_SECONDS or (
                renewed_at > 0
                and (uptime := uptime or database.uptime(transaction)) <= SILENCE_SECONDS
            )
        found.append(LeaseRow(lease, writer, renewed_at, draft, is_live))
    return found


class Drafts:
    """The leases on one conversation. `own` is the id of one that the caller holds."""

    def __init__(self, branch: Branch, own: int = 0) -> None:
        self._branch, self._transaction = branch, branch.transaction
        rows = self._transaction.rows(_OF_BRANCH, branch=branch.id) if branch.id else []
        found = _judged(self._transaction, rows, own)
        self.live = [lease for lease in found if lease.is_live]
        self.dead = [lease for lease in found if not lease.is_live]

    def parts(self, draft: int, first: int = 0) -> list[bytes]:
        parts = []
        rows = self._transaction.rows(_PARTS, draft=draft, first=first)
        for due, (part, checksum, is_compressed, data) in enumerate(rows, first):
            if part != due or type(data) is not bytes or zlib.crc32(data) != checksum:
                raise DamagedStore(f"{self._branch.owner}: part {due} of draft {draft} is damaged")
            parts.append(zlib.decompress(data) if is_compressed else data)
        return parts

    def running(self) -> list[Turn]:
        return [replace(turn, status="running", error=None) for turn, _ in self._folded(self.live)]

    def orphans(self, after: int = 0) -> list[Turn]:
        """The turns that dead writers left, numbered as the next writer will store them."""
        return [
            replace(turn, number=length + 1, discarded=expect not in (None, length))
            for length, (turn, expect) in enumerate(self._folded(self.dead), self._branch.length)
            if length >= after
        ]

    def adopt_orphans(self) -> None:
        """Only under the conversation's lock."""
        for lease in list(self.dead):
            values = {"branch": self._branch.id, "id": lease.id, "renewed_at": lease.renewed_at}
            if not self._transaction.run(_END_IF_SILENT, **values):  # It has just been renewed.
                self.dead.remove(lease)
                self.live.append(lease)
        if self.dead:
            self._branch.extend(self.orphans())
        for lease in list(self.dead):
            self.end(lease)

    def end(self, lease: LeaseRow) -> None:
        """The lease goes first: its row keeps the writer from saving another part."""
        transaction = self._transaction
        (self.live if lease.is_live else self.dead).remove(lease)
        transaction.run(_END, branch=self._branch.id, id=lease.id)
        self.delete_parts(lease.draft)
        if not lease.is_live and not transaction.value(_OF_WRITER, writer=lease.writer):
            path = _lock_path(transaction.database, lease.writer)
            transaction.after_commit.append(partial(_unlink, path))

    def delete_parts(self, draft: int) -> None:
        self._transaction.run(_DELETE_PARTS, draft=draft)

    def _folded(self, of: list[LeaseRow]) -> list[tuple[Turn, int | None]]:
        """Each draft as a turn, with the length that its writer expected."""
        recovered = [recover(parts) for lease in of if (parts := self.parts(lease.draft))]
        found = [(turn, expect) for turn, expect in recovered if turn]
        return sorted(found, key=lambda one: one[0].created_at)


def locked(transaction: Transaction, name: str, *, create: bool = True) -> Branch:
    """A conversation to write to, which has taken in what dead writers left."""
    branch = Branch(transaction, name, lock=True)
    if create:
        branch.create()
    Drafts(branch).adopt_orphans()
    return branch


def with_orphans(branch: Branch, after: int = 0, limit: int | None = None) -> list[Turn]:
    """The turns as a reader sees them. A reader never writes, so drafts stay drafts."""
    turns = branch.read(after, None if limit is None else after + limit)
    if len(turns) != limit:
        turns += Drafts(branch).orphans(after)
    return turns[:limit]


def part_row(draft: int, part: int, data: bytes) -> Row:
    """A stream shrinks tenfold, which pays where it comes as fast as the disk could take it."""
    is_large = len(data) > _WORTH_COMPRESSING
    data = zlib.compress(data, level=1) if is_large else data
    return draft, part, zlib.crc32(data), is_large, data


def with_dead_writers(transaction: Transaction, prefix: str = "") -> dict[str, str | None]:
    """The conversations that may have orphans: each name that begins so, and its `updated_at`."""
    rows = transaction.rows(_BY_PREFIX, prefix=prefix, size=len(prefix))
    judged = zip(rows, _judged(transaction, rows), strict=True)
    return {name: when for (*_, name, when), lease in judged if not lease.is_live}
