"""A store in a SQLite file."""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Literal

from sqlalchemy import Table, bindparam, func, select, text, update
from sqlalchemy.dialects import sqlite

from accumulator.history.errors import DamagedStore, HistoryError, NotAStore
from accumulator.history.store.database import (
    USUAL,
    Database,
    Patience,
    ReadOnly,
    Transaction,
    no_fork,
)
from accumulator.history.store.tables import annotations, branches, drafts, turns

_SMALLEST_DATABASE = 512  # SQLite may take a smaller file for an empty one, and overwrite it.
_WAIT_SECONDS = 0.05  # SQLite's own wait for a lock holds up a Ctrl-C and a fork, so it is short.

_TABLE_NAMES = text("SELECT name FROM sqlite_master WHERE type = 'table'")
_BLANK = -1  # The checksum of a row that was a turn.
_BLANK_TURNS = (
    update(turns)
    .where(turns.c.branch == bindparam("of"), turns.c.number > bindparam("after"))
    .values(checksum=_BLANK, notes=b"", message=b"{}")
)
_ROWS = select(func.count()).select_from(turns)
_TURNS = select(func.total(branches.c.length - branches.c.shared))


class SQLite(Database):
    dialect = sqlite.dialect(paramstyle="named")
    placeholder = "?"
    concatenation = "group_concat"
    driver_error = sqlite3.Error

    def __init__(self, path: str, create: bool) -> None:
        self._path = Path(path).expanduser().resolve()
        super().__init__(path, Path(f"{self._path}-writer"), readers=8, writers=1)
        try:
            if create:
                create_private(self._path)
            size = self._path.stat().st_size
        except OSError as error:
            kind = HistoryError if create else NotAStore
            raise kind(f"{path}: {error.strerror}") from None
        if not self._path.is_file() or 0 < size < _SMALLEST_DATABASE:
            raise self.not_ours("a SQLite database")
        self._is_writable = _may_write(self._path) and _may_write(self._path.parent)
        self.keeps_connections = self._is_writable  # Another user may begin to write at any time.

    def connect(self) -> sqlite3.Connection:
        if self._is_writable:
            mode, pragmas = "rw", ["synchronous = FULL", "fullfsync = ON", "secure_delete = ON"]
        elif not Path(f"{self._path}-wal").exists():  # To read as usual, SQLite would make a log.
            mode, pragmas = "ro&immutable=1", []
        elif Path(f"{self._path}-shm").exists():
            mode, pragmas = "ro", []
        else:  # A copy, made with its log. The log's index must be kept in memory.
            mode, pragmas = "ro&vfs=unix-none", ["locking_mode = EXCLUSIVE"]
        connection = sqlite3.connect(
            f"{self._path.as_uri()}?mode={mode}",
            uri=True,
            timeout=_WAIT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            for pragma in pragmas:
                connection.execute(f"PRAGMA {pragma}")
        except BaseException:
            connection.close()
            raise
        return connection

    def begin_reading(self) -> str:
        return "BEGIN"

    def begin_writing(self, patience: Patience) -> str:
        return "BEGIN IMMEDIATE"

    def obstacle(self, error: Exception) -> Literal["locked"] | None:
        return "locked" if is_locked(error) else None

    def explain(self, error: Exception) -> HistoryError:
        if "not a database" in str(error):
            return self.not_ours("a SQLite database")
        if "malformed" in str(error):
            return DamagedStore(f"{self.name} is damaged: {error}")
        if "readonly" in str(error):
            return ReadOnly(f"{self.name} cannot be written: the file or its folder is read-only")
        if "disk I/O" in str(error):
            return HistoryError(f"{self.name}: {error}; the disk may be full, or a quota used up")
        return HistoryError(f"{self.name}: {error}")

    def table_names(self, transaction: Transaction) -> set[str]:
        return {name for (name,) in transaction.rows(_TABLE_NAMES)}

    def not_ours(self, what: str) -> NotAStore:
        return NotAStore(f"{self.name} is not {what}; it was left as it is")

    def use_write_ahead_log(self) -> None:
        """Readers then never wait for a writer."""

        def switch(transaction: Transaction) -> None:
            transaction.cursor.execute("PRAGMA journal_mode = WAL").fetchall()

        if self._is_writable:
            self._transact(self._writers, "", switch, USUAL)

    # `secure_delete` zeroes a row where it lies. But when rows are removed or grow, SQLite moves
    # their neighbours between pages, and leaves the old copies behind. So turns are only ever
    # added at the end or blanked in place, and the small tables that hold text are written anew.

    def remove_turns(self, transaction: Transaction, branch: int, after: int) -> None:
        transaction.run(_BLANK_TURNS, of=branch, after=after)

    def erase(self, transaction: Transaction) -> None:
        _write_anew(transaction, annotations)
        _write_anew(transaction, drafts)
        if transaction.value(_ROWS) >= 2 * transaction.value(_TURNS):  # Half of them are blank.
            _write_anew(transaction, turns, f"checksum != {_BLANK}")
        transaction.after_commit.append(self._empty_log)

    def _empty_log(self) -> None:
        def checkpoint(transaction: Transaction) -> None:
            [(is_busy, _, _)] = transaction.cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            if is_busy:
                raise sqlite3.OperationalError("the log is locked by a reader")

        try:
            self._transact(self._writers, "", checkpoint, USUAL)
        except HistoryError as error:
            outcome = "the conversation is deleted, but its text stays until a later `delete`"
            raise HistoryError(f"{error}; {outcome}") from None


def _write_anew(transaction: Transaction, table: Table, condition: str = "1") -> None:
    for statement in (
        f"CREATE TEMP TABLE kept AS SELECT * FROM {table.name} WHERE {condition}",
        f"DELETE FROM {table.name}",
        f"INSERT INTO {table.name} SELECT * FROM kept",
        "DROP TABLE kept",
    ):
        transaction.cursor.execute(statement)


def _may_write(path: Path) -> bool:
    return os.access(path, os.W_OK, effective_ids=os.access in os.supports_effective_ids)


def create_private(path: Path) -> None:
    # To close a file drops all of the process's locks on it, so no other thread may open it yet.
    with no_fork, suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def is_locked(error: Exception) -> bool:
    return "is locked" in str(error)
