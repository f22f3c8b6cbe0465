"""Connections and transactions that survive a Ctrl-C, a fork and a server's restart.

SQLAlchemy writes the SQL, but its pool and its results are not used: a Ctrl-C between any two
of their steps can leave a lock held. Here a transaction is one function call under one `try`,
and a connection is used again only if that call left it in a known state.
"""

import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from sqlalchemy import ClauseElement, Dialect, Table, bindparam, delete

from accumulator.history.errors import HistoryError
from accumulator.history.store.tables import turns

T = TypeVar("T")
Row = tuple[Any, ...]

_ROWS_A_STATEMENT = 500
_REMOVE_TURNS = delete(turns).where(
    turns.c.branch == bindparam("branch"), turns.c.number > bindparam("after")
)


class Patience(NamedTuple):
    """How many seconds a transaction is tried for."""

    while_locked: float
    while_unreachable: float


BRIEF = Patience(1, 0)  # For what will be tried again later.
USUAL = Patience(60, 0)
LONG = Patience(60, 30)  # For what cannot be had again, such as a reply.


class ReadOnly(HistoryError):
    """The store may be read, and not written."""


class Transaction:
    def __init__(self, database: "Database", cursor: Any) -> None:
        self.database, self.cursor = database, cursor
        self.after_commit: list[Callable[[], object]] = []
        self.is_committing = False

    def run(self, statement: ClauseElement, /, **values: Any) -> int:
        """Returns the number of rows that were changed."""
        text, constants = _compiled(statement, self.database.dialect)
        self.cursor.execute(text, constants | values)
        return int(self.cursor.rowcount)

    def rows(self, statement: ClauseElement, /, **values: Any) -> list[Row]:
        self.run(statement, **values)
        rows: list[Row] = self.cursor.fetchall()
        return rows

    def value(self, statement: ClauseElement, /, **values: Any) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(statement, **values)
        return rows[0][0] if rows else None

    def insert(self, table: Table, rows: Sequence[Row], *, if_new: bool = False) -> int:
        """Many rows a statement: after each, a thread must wait its turn behind a busy fold."""
        one = f"({','.join([self.database.placeholder] * len(table.columns))})"
        ending, count = " ON CONFLICT DO NOTHING" if if_new else "", 0
        for first in range(0, len(rows), _ROWS_A_STATEMENT):
            some = rows[first : first + _ROWS_A_STATEMENT]
            text = f"INSERT INTO {table.name} VALUES {','.join([one] * len(some))}{ending}"
            count += self.cursor.execute(text, [*chain.from_iterable(some)]).rowcount
        return count


@lru_cache(maxsize=256)
def _compiled(statement: ClauseElement, dialect: Dialect) -> tuple[str, dict[str, Any]]:
    compiled = statement.compile(dialect=dialect)
    return str(compiled), dict(compiled.params or {})


class _Slot:
    """Room for one connection, which one thread at a time may use."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.connection: Any = None

    def empty(self) -> None:
        connection, self.connection = self.connection, None
        if connection is not None:
            connection.close()


class Database(ABC):
    dialect: Dialect
    placeholder: str
    concatenation: str  # The function that joins a column's texts.
    driver_error: type[Exception]
    keeps_connections = True
    refusal = ""  # Why it may not be written, if the engine does not know that.
    on_close: Callable[[], object] | None = None

    def __init__(self, name: str, lock_stem: Path, *, readers: int, writers: int) -> None:
        self.name = name  # For messages, so never with a password.
        self.lock_stem = lock_stem  # How the path of each writer's lock file begins.
        self.is_closed = False
        # Apart, so that writers that wait never keep a reader waiting.
        self._readers = [_Slot() for _ in range(readers)]
        self._writers = [_Slot() for _ in range(writers)]
        with no_fork:
            _databases[id(self)] = self

    def read(self, work: Callable[[Transaction], T], patience: Patience = USUAL) -> T:
        """Do the work on the store as it was at one moment."""
        return self._transact(self._readers, self.begin_reading(), work, patience)

    def write(self, work: Callable[[Transaction], T], patience: Patience = USUAL) -> T:
        """Do all of the work, durably, or none of it.

        If a connection is lost the work is done again, and its first try may have been committed.
        """
        if self.refusal:
            raise ReadOnly(self.refusal)
        return self._transact(self._writers, self.begin_writing(patience), work, patience)

    def close(self) -> None:
        self.is_closed = True
        for slot in *self._readers, *self._writers:
            if not slot.lock.locked():  # Or else its user empties it.
                with slot.lock:
                    slot.empty()
        if self.on_close:
            self.on_close()

    def check_open(self) -> None:
        if self.is_closed:
            raise HistoryError(f"{self.name} is closed")

    # What each engine does in its own way.

    @abstractmethod
    def connect(self) -> Any:
        """A connection of the driver, which begins no transaction by itself."""

    @abstractmethod
    def begin_reading(self) -> str: ...

    @abstractmethod
    def begin_writing(self, patience: Patience) -> str: ...

    @abstractmethod
    def obstacle(self, error: Exception) -> Literal["locked", "unreachable"] | None:
        """What the driver's error means, if it may pass."""

    @abstractmethod
    def explain(self, error: Exception) -> HistoryError:
        """The error to raise for one of the driver's."""

    @abstractmethod
    def table_names(self, transaction: Transaction) -> set[str]: ...

    def lock_store(self, transaction: Transaction) -> None:  # noqa: B027
        """Wait for others who create, migrate or delete, and keep them out until the end."""

    def uptime(self, transaction: Transaction) -> float:
        """For how many seconds writers have been able to renew their leases."""
        return float("inf")

    def remove_turns(self, transaction: Transaction, branch: int, after: int) -> None:
        transaction.run(_REMOVE_TURNS, branch=branch, after=after)

    def erase(self, transaction: Transaction) -> None:  # noqa: B027
        """Leave no copy of what this transaction has deleted, if the engine can see to that."""

    def _transact(
        self, slots: list[_Slot], begin: str, work: Callable[[Transaction], T], patience: Patience
    ) -> T:
        """Without `begin`, the work is done outside a transaction."""
        began, is_in_doubt = time.monotonic(), False
        while True:
            free = (one for one in slots if not one.lock.locked())
            slot = next(free, slots[threading.get_native_id() % len(slots)])
            transaction = Transaction(self, None)
            with slot.lock:
                self.check_open()
                was_connected = slot.connection is not None
                try:
                    outcome = self._attempt(slot, transaction, begin, work)
                    break
                except self.driver_error as error:
                    obstacle, failure = self.obstacle(error), self.explain(error)
                    if obstacle == "unreachable":  # Even if it seems sound, or this might not end.
                        slot.empty()
            waited = time.monotonic() - began
            if obstacle == "unreachable":
                if transaction.is_committing and slots is self._writers and not is_in_doubt:
                    is_in_doubt = True  # Only another try can tell what became of it.
                    patience = LONG if patience == USUAL else patience
                if was_connected:  # It may have broken long ago.
                    continue
                if waited < patience.while_unreachable:
                    time.sleep(0.1)
                    continue
            elif obstacle == "locked" and waited < patience.while_locked:
                time.sleep(0.002)
                continue
            if is_in_doubt:
                failure = HistoryError(f"{failure}; the write may have been stored all the same")
            raise failure
        for action in transaction.after_commit:
            action()
        return outcome

    def _attempt(
        self, slot: _Slot, transaction: Transaction, begin: str, work: Callable[[Transaction], T]
    ) -> T:
        connection, slot.connection = slot.connection or self.connect(), None
        cursor = transaction.cursor = connection.cursor()
        is_sound = False
        try:
            try:
                _this_thread.is_busy = True
                if begin:
                    cursor.execute(begin)
                outcome = work(transaction)
                transaction.is_committing = True
                connection.commit()
            except (HistoryError, self.driver_error):
                with suppress(self.driver_error):
                    cursor.close()
                    connection.rollback()
                    is_sound = True
                raise
            is_sound = True
            return outcome
        finally:
            _this_thread.is_busy = False
            cursor.close()  # SQLite keeps its locks while any statement is half run.
            if is_sound and self.keeps_connections and not self.is_closed:
                slot.connection = connection
            else:
                connection.close()


_this_thread = threading.local()


def is_inside_transaction() -> bool:
    """The garbage collector or a signal may run any code there, and that must not begin another."""
    return getattr(_this_thread, "is_busy", False)


# No connection may cross a fork, and a lock that another thread holds would stay held in the child.
no_fork = threading.RLock()  # For short work outside a transaction. A fork waits for it.
_databases: WeakValueDictionary[int, Database] = WeakValueDictionary()
_held_for_fork: list[_Slot] = []


def _before_fork() -> None:
    no_fork.acquire()
    _this_thread.is_busy = True
    for database in list(_databases.values()):
        for slot in *database._readers, *database._writers:
            slot.lock.acquire()
            _held_for_fork.append(slot)
            slot.empty()


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().lock.release()
    _this_thread.is_busy = False
    no_fork.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
