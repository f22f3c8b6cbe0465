"""What is asked of many conversations at once."""

from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Select, bindparam, select, tuple_

from accumulator.fold.shapes import JSONObject
from accumulator.history.errors import DamagedStore
from accumulator.history.store import rows
from accumulator.history.store.branch import Branch, folder_of
from accumulator.history.store.database import Transaction
from accumulator.history.store.drafts import Drafts, with_dead_writers
from accumulator.history.store.tables import METADATA, annotations, branches
from accumulator.history.turn import MAX_NAME_LENGTH, Turn
from accumulator.history.usage import UsageByModel, add_counters, add_usage

_NO_LIMIT = 2**31 - 1
_SUMS = select(branches.c.usage)


class Summary(NamedTuple):
    name: str
    length: int
    updated_at: str  # The `created_at` of the last turn, or the time of the fork.
    metadata: JSONObject


def summaries(
    transaction: Transaction,
    prefix: str,
    newest_first: bool,
    limit: int | None,
    after: Summary | None,
) -> list[Summary]:
    def place(summary: Summary) -> tuple[str, ...]:
        return (summary.updated_at, summary.name) if newest_first else (summary.name,)

    scope = "all" if not prefix else "folder" if prefix == folder_of(prefix) else "names"
    page = transaction.rows(
        _query(scope if newest_first else "names", newest_first, after is not None),
        prefix=prefix,
        first=max(prefix, after.name) if after and not newest_first else prefix,
        last=prefix.ljust(MAX_NAME_LENGTH, "\U0010ffff"),
        name=after and after.name,
        time=after and after.updated_at,
        limit=_NO_LIMIT if limit is None else min(limit, _NO_LIMIT),
    )
    found = {}
    for name, length, when, checksum, data in page:
        owner = f"{transaction.database.name}, conversation {name!r}"
        metadata = {} if data is None else rows.from_annotation_row(METADATA, checksum, data, owner)
        found[name] = Summary(name, length, when, metadata)
    # What dead writers left counts as turns, and may be all that a conversation has.
    for name, when in with_dead_writers(transaction, prefix).items():
        if summary := found.get(name):
            found[name] = summary._replace(length=summary.length + len(_orphans(transaction, name)))
        elif when is None and (orphans := _orphans(transaction, name)):
            new = Summary(name, len(orphans), orphans[-1].created_at, {})
            if not after or (place(new) < place(after) if newest_first else name > after.name):
                found[name] = new
    return sorted(found.values(), key=place, reverse=newest_first)[:limit]


def _orphans(transaction: Transaction, name: str) -> list[Turn]:
    try:
        return Drafts(Branch(transaction, name)).orphans()
    except DamagedStore:  # Like a damaged turn, it is named when its conversation is read.
        return []


@cache
def _query(scope: str, newest_first: bool, has_after: bool) -> Select[Any]:
    """Each has an index that gives its order, but for the newest among a range of names."""
    name, when = branches.c.name, branches.c.updated_at
    is_metadata = (annotations.c.branch == branches.c.id) & (annotations.c.number == METADATA)
    query = (
        select(name, branches.c.length, when, annotations.c.checksum, annotations.c.data)
        .select_from(branches.outerjoin(annotations, is_metadata))
        .where(when.is_not(None))
        .limit(bindparam("limit"))
    )
    if scope == "folder":
        query = query.where(branches.c.folder == bindparam("prefix"))
    elif scope == "names":
        query = query.where(name >= bindparam("first"), name <= bindparam("last"))
    if not newest_first:
        return (query.where(name != bindparam("name")) if has_after else query).order_by(name)
    if has_after:
        query = query.where(tuple_(when, name) < tuple_(bindparam("time"), bindparam("name")))
    return query.order_by(when.desc(), name.desc())


def usage_of_all(transaction: Transaction) -> UsageByModel:
    """Each turn has one owner, so a reply counts once."""
    total: UsageByModel = {}
    for (data,) in transaction.rows(_SUMS):
        add_counters(total, rows.from_usage_column(data, transaction.database.name))
    for name in with_dead_writers(transaction):
        add_usage(total, Drafts(Branch(transaction, name)).orphans())
    return total
