"""One thread that saves what all of a store's running streams have received.

It is a thread so that it also saves while a source, or an event loop, is stalled. It writes
all streams in one transaction, so five hundred cost little more than one.
"""

import logging
import secrets
import threading
import zlib
from contextlib import ExitStack, suppress

from accumulator.fold.shapes import JSONObject
from accumulator.fold.values import encode_json
from accumulator.history.errors import HistoryError
from accumulator.history.recording import Recording
from accumulator.history.store.database import Database
from accumulator.history.store.tables import drafts

INTERVAL_SECONDS = 0.5
_WORTH_COMPRESSING = 64 * 1024
_ROWS_A_STATEMENT = 1000

_log = logging.getLogger("accumulator.history")


class _Draft:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.saved_parts = 0
        self.waiting = [encode_json(recording.header)]  # Parts stay here until they are committed.
        self.is_ending = False

    def rows(self) -> list[JSONObject]:
        unsaved = self.recording.unsaved
        if self.is_ending or not (unsaved or len(self.waiting) > (self.saved_parts == 0)):
            return []
        if unsaved:
            self.waiting.append(b"".join([unsaved.popleft() for _ in range(len(unsaved))]))
        key = {"conversation": self.recording.conversation, "draft": self.recording.draft}
        return [
            key | {"part": part} | _packed(data)
            for part, data in enumerate(self.waiting, self.saved_parts)
        ]


def _packed(data: bytes) -> JSONObject:
    """A stream shrinks tenfold, which pays where it comes as fast as the disk could take it."""
    is_large = len(data) > _WORTH_COMPRESSING
    data = zlib.compress(data, level=1) if is_large else data
    return {"checksum": zlib.crc32(data), "compressed": is_large, "data": data}


class Saver:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._drafts: dict[Recording, _Draft] = {}
        self._listing = threading.Lock()  # Guards `_drafts` and `_thread`; never held over I/O.
        self._saving = threading.RLock()  # Guards the lease and each draft's parts.
        self._thread: threading.Thread | None = None
        self._closed = threading.Event()
        self._lease = ExitStack()
        self._writer: int | None = None
        self._needs_new_lease = False

    def watch(self, recording: Recording) -> None:
        """Begin to save this recording. It does not block."""
        with self._listing:
            self._drafts[recording] = _Draft(recording)
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._run, name="history-saver", daemon=True)
                self._thread.start()

    def stop_saving(self, recording: Recording) -> bool:
        """Whether any of it is in the store. Until `forget`, that still counts as running."""
        with self._saving:
            self._drafts[recording].is_ending = True
            return self._drafts[recording].saved_parts > 0

    def forget(self, recording: Recording, *, is_removed: bool) -> None:
        """A draft that could not be removed is left to be found, as a dead writer's is."""
        with self._saving:
            with self._listing:
                draft = self._drafts.pop(recording)
                is_needed = self._writer and any(one.saved_parts for one in self._drafts.values())
            if not is_needed:
                self._release_lease()
            elif draft.saved_parts and not is_removed:
                self._needs_new_lease = True

    def close(self) -> None:
        """Streams that are still running are left as interrupted turns."""
        with self._saving:
            self._save()
            self._closed.set()
            self._release_lease()

    def _run(self) -> None:
        while not self._closed.wait(INTERVAL_SECONDS):
            with self._listing:
                if not self._drafts:
                    self._thread = None
                    return
            with self._saving:
                self._save()

    def _save(self) -> None:
        if self._closed.is_set():
            return
        with self._listing:
            running = list(self._drafts.values())
        news = {draft: parts for draft in running if (parts := draft.rows())}
        try:
            if (news or self._writer) and not self._has_sound_lease():
                self._take_lease([draft.recording.draft for draft in running if draft.saved_parts])
            if rows := [row | {"writer": self._writer} for parts in news.values() for row in parts]:
                self._insert(rows)
        except HistoryError as error:  # The stream is still worth reading; the next save may work.
            _log.warning("could not save a running stream: %s", error)
            return
        for draft in news:
            draft.saved_parts += len(draft.waiting)
            draft.waiting.clear()

    def _insert(self, rows: list[JSONObject]) -> None:
        # Many rows a statement: after each, this thread must wait its turn behind the fold.
        # A row is there already if only the answer to the last commit was lost.
        insert = self._database.insert(drafts).on_conflict_do_nothing()
        with self._database.writing() as connection:
            for first in range(0, len(rows), _ROWS_A_STATEMENT):
                connection.execute(insert.values(rows[first : first + _ROWS_A_STATEMENT]))

    def _has_sound_lease(self) -> bool:
        """A lease is lost with its connection, as when the server restarts."""
        if self._writer is None or self._needs_new_lease:
            return False
        with self._database.reading() as connection:
            return self._database.is_alive(connection, self._writer)

    def _take_lease(self, saved_drafts: list[str]) -> None:
        """Under a new number, since one that was seen dead must stay dead."""
        writer = secrets.randbits(62) + 1
        with ExitStack() as lease:
            lease.enter_context(self._database.hold_lease(writer))
            if saved_drafts:
                with self._database.writing() as connection:
                    moved = drafts.update().where(drafts.c.draft.in_(saved_drafts))
                    connection.execute(moved.values(writer=writer))
            self._release_lease()
            self._lease, self._writer = lease.pop_all(), writer

    def _release_lease(self) -> None:
        self._writer, self._needs_new_lease = None, False
        with suppress(HistoryError):
            self._lease.close()
