"""A connection pool, its transactions, and the check that the database is a store of ours."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from weakref import WeakSet, finalize

from sqlalchemy import URL, Connection, Engine, create_engine, exc, inspect, select

from accumulator.history.errors import DamagedStore, HistoryError, NewerFormat, NotAStore
from accumulator.history.store import tables
from accumulator.history.turn import FORMAT

PATIENCE_SECONDS = 60  # How long to wait for another writer.

_engines: WeakSet[Engine] = WeakSet()


def _close_idle_connections() -> None:
    for engine in list(_engines):
        engine.dispose()


if hasattr(os, "register_at_fork"):  # Neither database lets a connection cross a fork.
    os.register_at_fork(before=_close_idle_connections)


class Database(ABC):
    """Each engine says how it begins a transaction, and how a writer shows that it is alive."""

    begin_reading: str
    begin_writing: str
    insert: Callable[..., Any]  # The dialect's own, which has `on_conflict_do_update`.

    def __init__(self, url: URL, name: str, **options: Any) -> None:
        self.name = name  # For messages, so never with a password.
        self._is_closed = False
        self.write_lock: AbstractContextManager[Any] = nullcontext()
        self.engine = create_engine(
            url,
            isolation_level="AUTOCOMMIT",  # The transactions below are begun by name.
            hide_parameters=True,
            pool_timeout=PATIENCE_SECONDS,
            **options,
        )
        _engines.add(self.engine)
        finalize(self, self.engine.dispose)  # For a store that is never closed.

    @abstractmethod
    def claim(self, connection: Connection, table_names: list[str]) -> None:
        """Make it safe to create our tables beside these, or raise."""

    @abstractmethod
    def hold_lease(self, writer: int) -> AbstractContextManager[None]:
        """Hold a lock of this number, which the system releases if the process dies."""

    @abstractmethod
    def is_alive(self, connection: Connection, writer: int) -> bool:
        """Whether anyone holds the lease of this number."""

    @abstractmethod
    def clear_lease(self, writer: int) -> None:
        """Remove what is left of a dead writer's lease."""

    def reading(self) -> AbstractContextManager[Connection]:
        """A transaction that sees the store as it was at one moment."""
        return self._transaction(self.begin_reading, nullcontext())

    def writing(self) -> AbstractContextManager[Connection]:
        """A transaction that is durable once the block has ended."""
        return self._transaction(self.begin_writing, self.write_lock)

    def open(self, create: bool) -> None:
        try:
            with self.reading() as connection:
                if self._is_store(connection):
                    return
            if not create:
                raise NotAStore(f"{self.name} holds no history")
            with self.writing() as connection:
                self.claim(connection, inspect(connection).get_table_names())
                if not self._is_store(connection):  # Another process may have been quicker.
                    tables.metadata.create_all(connection, checkfirst=False)
                    connection.execute(tables.formats.insert(), {"version": FORMAT})
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._is_closed = True
        self.engine.dispose()

    def check_open(self) -> None:
        if self._is_closed:
            raise HistoryError(f"{self.name} is closed")

    def explain(self, error: BaseException) -> HistoryError:
        """The error to raise for one of the driver's."""
        return HistoryError(f"{self.name}: {' '.join(str(error).split())}")

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except exc.DBAPIError as error:
            raise self.explain(error.orig or error) from None
        except (exc.TimeoutError, self.engine.dialect.loaded_dbapi.Error) as error:
            raise self.explain(error) from None

    @contextmanager
    def _transaction(self, begin: str, lock: AbstractContextManager[Any]) -> Iterator[Connection]:
        self.check_open()
        with lock, self.explaining(), self.engine.connect() as connection:
            connection.exec_driver_sql(begin)
            yield connection
            connection.commit()

    def _is_store(self, connection: Connection) -> bool:
        names = inspect(connection).get_table_names()
        if tables.formats.name not in names:
            return False
        versions = connection.scalars(select(tables.formats.c.version)).all()
        if len(versions) != 1 or not isinstance(versions[0], int) or versions[0] < 1:
            raise DamagedStore(f"{self.name} is damaged: it does not say which format it has")
        if versions[0] > FORMAT:
            raise NewerFormat.of(self.name, versions[0], FORMAT)
        if missing := sorted(set(tables.metadata.tables) - set(names)):
            raise DamagedStore(f"{self.name} is damaged: the table {missing[0]} is missing")
        return True
