"""The life of a recording in a store: prepared, watched by the saver, and concluded."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import finalize

from accumulator.history.errors import ConversationMoved, HistoryError
from accumulator.history.recording import Recording
from accumulator.history.store.access import reading, writing
from accumulator.history.store.database import Database
from accumulator.history.store.rows import now
from accumulator.history.store.saver import Saver
from accumulator.history.turn import Fingerprint, checked_name

_APART_SECONDS = 5


class Recorder:
    def __init__(self, database: Database) -> None:
        self.saver = Saver(database)
        self._database = database
        finalize(self, self.saver.close)  # At exit, running streams are saved once more.

    def prepare(
        self,
        conversation: str,
        prefix: Fingerprint | None,
        expect: int | None = None,
        **options: Any,
    ) -> Recording:
        """Whatever can be known to fail does so now, before any of the stream is read."""
        self._database.check_open()
        if expect is not None:
            with reading(self._database, conversation) as stored:
                stored.length += len(stored.orphans(stored.writers(alive=False)))
                stored.check_length(expect)
        return Recording(checked_name(conversation), prefix, expect, now(), **options)

    @contextmanager
    def block(self, recording: Recording) -> Iterator[Recording]:
        self.saver.watch(recording)
        try:
            yield recording
        except GeneratorExit as cause:
            self._conclude_apart(recording, cause)
            raise
        except BaseException as cause:
            self.conclude(recording, cause)
            raise
        self.conclude(recording, None)

    def conclude(self, recording: Recording, cause: BaseException | None) -> None:
        """Store the recording's turn and remove its draft, in one transaction."""
        turn, moved, is_removed = None, None, False
        try:
            turn = recording.outcome(cause)
            has_draft = self.saver.stop_saving(recording)
            if turn or has_draft:
                with writing(self._database, recording.conversation) as stored:
                    if has_draft:
                        stored.delete_draft(recording.draft)
                    try:
                        added = turn and stored.add(turn, recording.expect)
                    except ConversationMoved as error:  # The draft must go all the same.
                        moved = error
                is_removed = True
                if moved:
                    raise moved
                recording.turn = added
        except HistoryError as error:
            error.unsaved = turn.message if turn else None
            if cause is None or isinstance(cause, Exception):  # Never in place of a Ctrl-C.
                raise
        finally:
            self.saver.forget(recording, is_removed=is_removed)

    def _conclude_apart(self, recording: Recording, cause: GeneratorExit) -> None:
        """The garbage collector may close a generator on a thread that holds the store's locks."""
        if not sys.is_finalizing():  # By then the saver has left the draft for the next reader.
            thread = threading.Thread(target=self.conclude, args=(recording, cause), daemon=False)
            thread.start()
            thread.join(_APART_SECONDS)
