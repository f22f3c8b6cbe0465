"""Whole conversations from elsewhere, stored so that forks share their turns again."""

from hashlib import blake2b

from msgspec.structs import replace

from accumulator.fold.values import encode_json
from accumulator.history.errors import HistoryError
from accumulator.history.store import rows
from accumulator.history.store.branch import Branch
from accumulator.history.store.database import Transaction
from accumulator.history.store.drafts import locked, with_orphans
from accumulator.history.transfer import Exported
from accumulator.history.turn import Turn


class Copies:
    """Two turns are one if they, and all before them, have the same time and message."""

    def __init__(self) -> None:
        self._holders: dict[bytes, Branch] = {}  # By the digest of a run of first turns.

    def complete(self, branch: Branch, turns: list[Turn]) -> None:
        """Give the conversation those of these turns that come after its own."""
        digest, holder, shared = b"", None, 0
        for turn in turns:
            if not turn.created_at:
                break
            facts = [turn.created_at, turn.status, turn.discarded, turn.message]
            digest = blake2b(digest + encode_json(facts), digest_size=16).digest()
            if (found := self._holders.setdefault(digest, branch)) is not branch:
                holder, shared = found, turn.number
        if holder and not branch.length:
            branch.share(holder, shared)
            branch.save(shared, turns[shared - 1].created_at)
            for turn in filter(rows.annotation_of, turns[:shared]):
                branch.annotate(turn)
        branch.extend(turns[branch.length :])


def exported(branch: Branch) -> Exported:
    return Exported(with_orphans(branch), branch.metadata(), branch.updated_at)


def merge(conversations: dict[str, Exported], transaction: Transaction) -> dict[str, int]:
    """Returns how many turns each has gained."""
    copies = Copies()
    # In one order, so that two imports cannot each wait for the other.
    branches = {name: locked(transaction, name) for name in sorted(conversations)}
    added = dict.fromkeys(conversations, 0)
    # Those that are stored go first: only an empty branch can come to share another's turns.
    for name in sorted(conversations, key=lambda name: not branches[name].length):
        added[name] = _merge(branches[name], conversations[name], copies)
    return added


def _merge(branch: Branch, theirs: Exported, copies: Copies) -> int:
    length, existed = branch.length, branch.exists
    for ours, turn in zip(branch.read(), theirs.turns, strict=False):
        if (ours.message, ours.status) != (turn.message, turn.status):
            raise HistoryError(f"the store has a different turn {ours.number} in {branch.name!r}")
        # A call that has begun anywhere must not begin again.
        merged = replace(ours, begun=tuple(dict.fromkeys(ours.begun + turn.begun)))
        if len(theirs.turns) >= length:  # Or else the export is the older one.
            omitted, summary = turn.omitted or ours.omitted, turn.summary or ours.summary
            merged = replace(merged, omitted=omitted, summary=summary)
        if merged != ours:
            branch.annotate(merged)
    copies.complete(branch, theirs.turns)
    if theirs.updated_at and not existed:
        branch.save(branch.length, theirs.updated_at)
    if theirs.metadata and len(theirs.turns) >= length:  # Or else the export is the older one.
        branch.set_metadata(theirs.metadata)
    return branch.length - length
