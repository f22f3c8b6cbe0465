"""Who may write when.

Anyone may add a turn at any time, under the conversation's lock. Work that takes longer, such as
a reply or a tool, holds a lease from its start to its end, and writes through it. That settles
three things:

- Others can see the work: they can follow its reply, and need not ask for a second one.
- The lease belongs to the conversation as it was then, so nothing is written after a deletion.
- What the work has made is kept by the lease until it is stored, however many tries that takes.
"""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from msgspec.structs import replace
from sqlalchemy import bindparam, update

from accumulator.fold.values import encode_json
from accumulator.history.errors import ConversationDeleted, ConversationMoved, HistoryError
from accumulator.history.recording import Recording
from accumulator.history.store.branch import Branch
from accumulator.history.store.database import (
    BRIEF,
    LONG,
    USUAL,
    Patience,
    Row,
    Transaction,
    is_inside_transaction,
)
from accumulator.history.store.drafts import CLOCK, GIVE_UP, Drafts, locked, part_row
from accumulator.history.store.keeper import INTERVAL_SECONDS, Keeper, log
from accumulator.history.store.tables import leases, new_id
from accumulator.history.turn import Turn, checked_name, now

T = TypeVar("T")

_KEYS = ("branch", "id", "writer", "draft")
_TAKE = leases.insert().values({key: bindparam(key) for key in _KEYS} | {"renewed_at": CLOCK})
_NEXT_DRAFT = (
    update(leases)
    .where(leases.c.branch == bindparam("of"), leases.c.id == bindparam("key"))
    .values(draft=bindparam("draft"))
)


class Occupied(HistoryError):
    """Another holds a lease on the conversation."""


def once(add: Callable[[Branch], list[Turn]]) -> Callable[[Branch], list[Turn]]:
    """The same, but it adds nothing if an earlier try was committed without our hearing of it."""
    added: list[Turn] = []

    def add_once(branch: Branch) -> list[Turn]:
        if not (added and branch.holds(added[-1])):
            added[:] = add(branch)
        return added

    return add_once


class Draft:
    """The parts of a recording, until the keeper has saved them."""

    def __init__(self, id: int, recording: Recording) -> None:
        self.id, self.recording = id, recording
        self._parts = 0
        self._rows: list[Row] = []

    def unsaved_rows(self) -> list[Row]:
        if unsaved := self.recording.unsaved:
            new = [] if self._parts else [encode_json(self.recording.header())]
            new.append(b"".join([unsaved.popleft() for _ in range(len(unsaved))]))
            self._rows += [part_row(self.id, *one) for one in enumerate(new, self._parts)]
            self._parts += len(new)
        return self._rows

    def mark_saved(self) -> None:
        self._rows = []


class _Kept(NamedTuple):
    turn: Turn
    add: Callable[[Branch], list[Turn]]
    recording: Recording | None


class Lease:
    """`record`, `stop_recording`, `keep` and `end` do no I/O: they note what `flush` will do."""

    def __init__(
        self,
        keeper: Keeper,
        conversation: str,
        *,
        may_create: bool = True,
        hands_back: bool = False,
    ) -> None:
        """With `hands_back`, a turn that is raised as an error's `unsaved` is not tried again."""
        self.conversation = checked_name(conversation)
        self.draft: Draft | None = None
        self.is_ending = self._is_deferred = self._leaves_draft = False
        self._keeper, self._may_create, self._hands_back = keeper, may_create, hands_back
        self.id, self._draft_id = new_id(), new_id()
        self._writer = self._branch = 0
        self._kept: _Kept | None = None
        self._outcome: Turn | ConversationMoved | None = None  # Of the turn that was last kept.
        self._cause: BaseException | None = None  # Of its end.
        self._lock = threading.Lock()

    def take(
        self, work: Callable[[Branch], T], *, alone: bool = False, patience: Patience = USUAL
    ) -> T:
        """Begin with this work. With `alone`, raise `Occupied` if another lease is held."""
        self._keeper.catch_up(self.conversation, patience)
        with self._lock:
            self._writer = self._keeper.enrol(self)
            try:
                return self._write(work, patience, alone=alone)
            except HistoryError as error:
                if type(error) is not HistoryError:  # A refusal, so there is no row to remove.
                    self._keeper.leases.discard(self)
                raise

    def write(self, work: Callable[[Branch], T]) -> T:
        with self._lock:
            if self.is_ending:  # Its task was cancelled while this waited for a thread.
                raise HistoryError(f"the work on {self.conversation!r} has been given up")
            return self._write(work, LONG)

    def check(self, branch: int) -> None:
        """Raise unless this is the branch that the lease was taken on, or may be."""
        if not (branch == self._branch if self._branch else branch or self._may_create):
            raise ConversationDeleted(self.conversation)

    def record(self, recording: Recording) -> None:
        """Have its stream saved while it arrives."""
        self.draft, self._outcome = Draft(self._draft_id, recording), None

    def stop_recording(self, cause: BaseException | None = None) -> Turn | None:
        """Keep what has arrived as a turn."""
        if not (draft := self.draft):
            return None
        if turn := draft.recording.outcome(cause):
            self.keep(turn, draft.recording)
        self._draft_id, self.draft = new_id(), None
        return turn

    def keep(self, turn: Turn, recording: Recording | None = None) -> None:
        """Have this turn stored, whoever else has written."""
        turn = replace(turn, created_at=turn.created_at or now())
        expect = recording.expect if recording else None
        self._kept = _Kept(turn, once(lambda branch: [_add(branch, turn, expect)]), recording)

    def end(self, cause: BaseException | None = None) -> None:
        """The next write is the last. If the holder cannot do it, the keeper will."""
        if not self.is_ending:
            self._cause, self.is_ending = cause, True

    def flush(self) -> Turn | None:
        """Store the turn that is kept, if there is one, and return it as stored."""
        try:
            self.catch_up(LONG)
        except HistoryError:
            if self._hands_back:
                self._kept, self._leaves_draft = None, True
            raise
        outcome, self._outcome = self._outcome, None
        if isinstance(outcome, ConversationMoved):
            raise outcome
        return outcome

    def release(self, cause: BaseException | None) -> None:
        """`end` and `flush`. Its failure never takes the place of a Ctrl-C or the like."""
        self.end(cause)
        may_raise = isinstance(cause, Exception | None) and not isinstance(cause, HistoryError)
        if may_raise and (self.draft or self._kept or self._outcome):
            self.flush()
        elif not is_inside_transaction():
            try:
                self.catch_up(BRIEF)
            except HistoryError as error:
                if error.unsaved and not self._keeper.database.is_closed:
                    log.warning("could not store a turn: %s", error)

    def add_when_idle(self, turn: Turn) -> None:
        """After the lease's end. It waits, since it would overtake any work that is under way."""

        def add_if_idle(transaction: Transaction) -> bool:
            branch = locked(transaction, self.conversation, create=False)
            self.check(branch.id)
            return not Drafts(branch).live and bool(add(branch))

        add = once(lambda branch: [branch.add(turn, None)])
        while not self._keeper.database.write(add_if_idle, LONG):
            if not threading.main_thread().is_alive():
                raise Occupied(f"the program ended while {self.conversation!r} was busy")
            time.sleep(INTERVAL_SECONDS)

    def defer(self) -> None:
        """Have the keeper take the lease, since `take` has failed."""
        self._writer, self._is_deferred = self._keeper.enrol(self), True

    @property
    def is_settled(self) -> bool:
        """Whether it has ended, with nothing left to store or to report."""
        return not (self in self._keeper.leases or self._outcome)

    @property
    def is_overdue(self) -> bool:
        """Whether it has a write to do, and nobody is doing it."""
        return (self.is_ending or self._is_deferred) and not self._lock.locked()

    def catch_up(self, patience: Patience) -> None:
        """Bring the store up to date with the lease. Any thread may."""
        with self._lock:
            if self not in self._keeper.leases:
                return
            if is_last := self.is_ending:
                self.stop_recording(self._cause)
            kept = self._kept
            try:
                added = self._write(kept.add if kept else lambda _: [], patience, is_last=is_last)
            except ConversationDeleted as error:
                if kept:
                    error.unsaved, self._outcome = kept.turn.message, error
            except HistoryError as error:
                error.unsaved = kept.turn.message if kept else None
                raise
            else:
                if kept:
                    self._outcome = self._as_stored(kept, added[0])
            if kept:
                self._kept = None
            self._is_deferred = False
            if is_last:
                self._cause = None
                self._keeper.leases.discard(self)

    def _as_stored(self, kept: _Kept, stored: Turn) -> Turn | ConversationMoved:
        if kept.recording:
            kept.recording.turn = stored
            if stored.discarded and not kept.turn.discarded:
                expect = kept.recording.expect or 0
                moved = ConversationMoved(self.conversation, expect, stored.number - 1)
                moved.unsaved = stored.message
                return moved
        return stored

    def _write(
        self,
        work: Callable[[Branch], T],
        patience: Patience,
        *,
        alone: bool = False,
        is_last: bool = False,
    ) -> T:
        def under_lease(transaction: Transaction) -> tuple[int, T]:
            branch = Branch(transaction, self.conversation, lock=True)
            self.check(branch.id)
            branch.create()
            drafts = Drafts(branch, own=self.id)
            drafts.adopt_orphans()
            own = next((lease for lease in drafts.live if lease.id == self.id), None)
            if alone and len(drafts.live) > bool(own):
                raise Occupied(f"another call is at work on {self.conversation!r}")
            outcome, draft = work(branch), self._draft_id
            if is_last and self._leaves_draft:
                transaction.run(GIVE_UP, key=self.id)
            elif is_last:
                if own:
                    drafts.end(own)
                if not (branch.exists or drafts.live):
                    branch.delete()
            elif own is None:  # It is new, or we were silent for so long that another ended it.
                row = {"branch": branch.id, "id": self.id, "writer": self._writer, "draft": draft}
                transaction.run(_TAKE, **row)
            elif own.draft != draft:
                transaction.run(_NEXT_DRAFT, of=branch.id, key=self.id, draft=draft)
                drafts.delete_parts(own.draft)
            return branch.id, outcome

        self._branch, outcome = self._keeper.database.write(under_lease, patience)
        return outcome


def _add(branch: Branch, turn: Turn, expect: int | None) -> Turn:
    """A reply to what is no longer the conversation's end is kept, but is never sent."""
    try:
        return branch.add(turn, expect)
    except ConversationMoved as moved:
        # Its own beginning is among these if its writer was taken for dead.
        since = branch.read(moved.expected) if moved.expected < branch.length else []
        holds = bool(since) and all(t.discarded or t.created_at == turn.created_at for t in since)
        return branch.add(turn if holds else replace(turn, discarded=True), None)
