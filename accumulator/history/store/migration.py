"""From format 1 to format 2, in the caller's one transaction.

Format 1 kept turns and drafts under their conversation's name, and a fork was a copy.
"""

from collections.abc import Callable
from itertools import groupby

from sqlalchemy import text

from accumulator.history.errors import DamagedStore
from accumulator.history.store import rows
from accumulator.history.store.branch import Branch
from accumulator.history.store.copies import Copies
from accumulator.history.store.database import Row, Transaction
from accumulator.history.store.tables import drafts, leases, new_id, turns

TABLES = ("accumulator_conversations", "accumulator_drafts", "accumulator_turns")
_SET_ASIDE = "_format_1"


def in_place(transaction: Transaction, create_tables: Callable[[Transaction], None]) -> None:
    for table in TABLES:
        transaction.cursor.execute(f"ALTER TABLE {table} RENAME TO {table}{_SET_ASIDE}")
    create_tables(transaction)
    copy(transaction, transaction, _SET_ASIDE)
    for table in TABLES:
        transaction.cursor.execute(f"DROP TABLE {table}{_SET_ASIDE}")


def copy(source: Transaction, target: Transaction, suffix: str = "") -> None:
    all_lengths = text(f"SELECT name, length FROM accumulator_conversations{suffix}")
    all_names = text(
        f"SELECT conversation FROM accumulator_turns{suffix}"
        f" UNION SELECT conversation FROM accumulator_drafts{suffix}"
    )
    its_turns = text(
        f"SELECT number, created_at, checksum, notes, message FROM accumulator_turns{suffix}"
        " WHERE conversation = :name ORDER BY number"
    )
    its_drafts = text(
        f"SELECT draft, part, checksum, compressed, data FROM accumulator_drafts{suffix}"
        " WHERE conversation = :name ORDER BY draft, part"
    )
    lengths = {name: length for name, length in source.rows(all_lengths) if length}
    copies = Copies()
    for name in sorted({*lengths, *(name for (name,) in source.rows(all_names))}):
        branch = Branch(target, name)
        branch.create()
        _copy_turns(branch, source.rows(its_turns, name=name), lengths.get(name, 0), copies)
        _copy_drafts(branch, source.rows(its_drafts, name=name))


def _copy_turns(branch: Branch, found: list[Row], length: int, copies: Copies) -> None:
    length = length if type(length) is int and length >= 0 else len(found)
    try:
        copies.complete(branch, rows.from_rows(found, 1, length, branch.owner)[0])
    except DamagedStore:  # It is kept as it is, to be named when it is read, and stops no other.
        branch.transaction.insert(turns, [(branch.id, *row) for row in found])
        branch.save(length, found[-1][1] if found else "")


def _copy_drafts(branch: Branch, found: list[Row]) -> None:
    """Each gets a lease that has run out: its writer cannot finish in a newer format."""
    first_id = new_id()  # In order, for drafts that began in the same millisecond.
    for lease, (_, group) in enumerate(groupby(found, key=lambda row: row[0]), first_id):
        parts, draft = list(group), new_id()
        if parts[0][1] == 0:  # Or else its beginning became a turn while its writer was cut off.
            branch.transaction.insert(leases, [(branch.id, lease, 0, 0, draft)])
            moved = [(draft, part, crc, bool(packed), data) for _, part, crc, packed, data in parts]
            branch.transaction.insert(drafts, moved)
