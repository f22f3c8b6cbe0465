"""A store in a SQLite file."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, event
from sqlalchemy.dialects.sqlite import insert

from accumulator.history.errors import DamagedStore, HistoryError, NotAStore
from accumulator.history.store import tables
from accumulator.history.store.database import PATIENCE_SECONDS, Database

_SMALLEST_DATABASE = 512  # SQLite may take a smaller file for an empty one, and overwrite it.

# To close a file drops all of the process's locks on it, those of SQLite's connections too.
_creating = threading.Lock()


class SQLite(Database):
    begin_reading = "BEGIN"
    begin_writing = "BEGIN IMMEDIATE"
    insert = staticmethod(insert)

    def __init__(self, path: str, create: bool) -> None:
        self._path = Path(path).expanduser().resolve()
        url = URL.create("sqlite", database=str(self._path))
        super().__init__(url, path, connect_args={"timeout": PATIENCE_SECONDS})
        self.write_lock = threading.Lock()  # Threads queue here; SQLite would make them poll.
        event.listen(self.engine, "connect", _configure)
        try:
            if create:
                _create_private(self._path)
            size = self._path.stat().st_size
        except OSError as error:
            kind = HistoryError if create else NotAStore
            raise kind(f"{path}: {error.strerror}") from None
        if not self._path.is_file() or 0 < size < _SMALLEST_DATABASE:
            raise self._not_ours("a SQLite database")
        self.open(create)
        if create:
            self._use_write_ahead_log()

    def claim(self, connection: Connection, table_names: list[str]) -> None:
        if table_names and tables.formats.name not in table_names:
            raise self._not_ours("a history store, but another program's database")

    @contextmanager
    def hold_lease(self, writer: int) -> Iterator[None]:
        # An empty database, locked: SQLite's locks work alike on every system.
        path = self._lease_path(writer)
        try:
            _create_private(path)
            with closing(sqlite3.connect(path, check_same_thread=False)) as lease:
                lease.execute("PRAGMA journal_mode = OFF")
                lease.execute("BEGIN EXCLUSIVE")
                yield
        except (OSError, sqlite3.Error) as error:
            raise self.explain(error) from None
        finally:
            self.clear_lease(writer)

    def is_alive(self, connection: Connection, writer: int) -> bool:
        uri = f"{self._lease_path(writer).as_uri()}?mode=ro"
        try:
            with closing(sqlite3.connect(uri, uri=True, timeout=0)) as lease:
                lease.execute("PRAGMA schema_version")
        except sqlite3.OperationalError as error:
            return _is_locked(error) or self._lease_path(writer).exists()
        return False

    def clear_lease(self, writer: int) -> None:
        with suppress(OSError):
            self._lease_path(writer).unlink()

    def explain(self, error: BaseException) -> HistoryError:
        if "not a database" in str(error):
            return self._not_ours("a SQLite database")
        if "malformed" in str(error):
            return DamagedStore(f"{self.name} is damaged: {error}")
        if "disk I/O" in str(error):
            return HistoryError(f"{self.name}: {error}; the disk may be full, or a quota used up")
        return super().explain(error)

    def _not_ours(self, what: str) -> NotAStore:
        return NotAStore(f"{self.name} is not {what}; it was left as it is")

    def _lease_path(self, writer: int) -> Path:
        return self._path.with_name(f"{self._path.name}-writer-{writer}")

    def _use_write_ahead_log(self) -> None:
        """Readers then never wait for a writer. This switch does not itself wait for a lock."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                with self.explaining(), self.engine.connect() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                return
            except HistoryError as error:
                if not _is_locked(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)


def _configure(connection: sqlite3.Connection, _: Any) -> None:
    for pragma in "synchronous = FULL", "fullfsync = ON", "secure_delete = ON":
        connection.execute(f"PRAGMA {pragma}")


def _create_private(path: Path) -> None:
    with _creating, suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def _is_locked(error: Exception) -> bool:
    return "is locked" in str(error)
