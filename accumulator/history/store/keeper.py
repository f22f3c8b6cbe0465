"""One thread that looks after all of a store's leases in this process.

It saves what their streams have received, renews them, and goes on with writes that failed. It
is a thread so that it also works while a source, a tool or an event loop is stalled. It saves all
streams in one transaction, so five hundred cost little more than one.
"""

import logging
import os
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING
from weakref import WeakSet

from sqlalchemy import bindparam, text, update

from accumulator.history.errors import HistoryError
from accumulator.history.store.database import (
    BRIEF,
    USUAL,
    Database,
    Patience,
    Transaction,
    no_fork,
)
from accumulator.history.store.drafts import CLOCK, GIVE_UP, LockFile
from accumulator.history.store.tables import drafts, leases

if TYPE_CHECKING:
    from accumulator.history.store.lease import Lease

INTERVAL_SECONDS = 0.2
RENEWAL_SECONDS = 4
_RETRY_SECONDS = 1

_RENEW = update(leases).where(leases.c.writer == bindparam("ours")).values(renewed_at=CLOCK)

log = logging.getLogger("accumulator.history")


class Keeper:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._stored = text(  # As one row: after each, this thread must wait behind a busy fold.
            f"SELECT {database.concatenation}(id || ' ' || draft, ' ') FROM {leases.name}"
            " WHERE writer = :ours"
        )
        self._begin()
        _keepers.add(self)

    def _begin(self) -> None:
        self.leases: set[Lease] = set()
        self._lock_file: LockFile | None = None
        self._thread: threading.Thread | None = None
        self._closed = threading.Event()
        self._saving = threading.RLock()
        self._renewed = self._retried = 0.0

    def enrol(self, lease: "Lease") -> int:
        """Returns the writer's number."""
        with no_fork:
            self.database.check_open()
            if self._lock_file is None:
                self._lock_file, self._renewed = LockFile(self.database), time.monotonic()
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._run, name="history", daemon=True)
                self._thread.start()
            self.leases.add(lease)
            return self._lock_file.writer

    def catch_up(self, conversation: str, patience: Patience) -> None:
        """Do the writes that were left undone, so that a later one cannot overtake them."""
        for lease in self.leases.copy():
            if lease.conversation == conversation and lease.is_ending:
                lease.catch_up(patience)

    def close(self) -> None:
        """Streams that are still running are left as drafts, which count as interrupted turns."""
        if self._lock_file and self.leases and not self.database.is_closed:
            self._retry()
            self._save(USUAL, is_last=True)
        with no_fork:
            self.database.close()
            self._rest()
        self._closed.set()

    def _run(self) -> None:
        while not self._closed.wait(INTERVAL_SECONDS):
            with no_fork:
                if self._thread is not threading.current_thread():
                    return
                if not self.leases:
                    self._rest()
                    return
            self._save(BRIEF)
            if time.monotonic() > self._retried + _RETRY_SECONDS:
                self._retry()

    def _rest(self) -> None:
        lock_file, self._lock_file, self._thread = self._lock_file, None, None
        if lock_file:
            lock_file.remove()

    def _retry(self) -> None:
        for lease in self.leases.copy():
            if lease.is_overdue:
                with suppress(HistoryError):  # Its holder has been told.
                    lease.catch_up(BRIEF)
        self._retried = time.monotonic()

    def _save(self, patience: Patience, *, is_last: bool = False) -> None:
        def save(transaction: Transaction) -> set[int]:
            transaction.run(_RENEW, ours=writer)  # So also none ends before its parts are in.
            numbers = [*map(int, (transaction.value(self._stored, ours=writer) or "").split())]
            stored, wanted = set(numbers[::2]), set(numbers[1::2])
            # A lease that has ended is still there if a failover has undone its last commit.
            held = set() if is_last else {lease.id for lease in self.leases.copy()}
            for lease in stored - held:
                transaction.run(GIVE_UP, key=lease)
            # A row is there already if only the answer to the last commit was lost.
            transaction.insert(drafts, [row for row in rows if row[0] in wanted], if_new=True)
            return wanted

        with self._saving:
            running = [draft for lease in self.leases.copy() if (draft := lease.draft)]
            rows = [row for draft in running for row in draft.unsaved_rows()]
            is_due = is_last or time.monotonic() > self._renewed + RENEWAL_SECONDS
            if not ((lock_file := self._lock_file) and (rows or is_due)):
                return
            writer = lock_file.writer
            try:
                saved = self.database.write(save, patience)
            except HistoryError as error:  # The next save may work.
                if rows and not self.database.is_closed:
                    log.warning("could not save a running stream: %s", error)
                return
            self._renewed = time.monotonic()
            for draft in running:
                if draft.id in saved:
                    draft.mark_saved()


_keepers: WeakSet[Keeper] = WeakSet()


def _leave_leases_to_the_parent() -> None:
    for keeper in _keepers:
        if keeper._lock_file:
            keeper._lock_file.close()
        keeper._begin()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_leases_to_the_parent)
