"""The turns of one conversation, within one transaction.

Conversations form a tree. A branch shares its first turns with its parent, and owns the rest:

    trip      1 ─ 2 ─ 3 ─ 4
    detour         └─ 3 ─ 4 ─ 5        parent: trip, shared: 2

So a fork is one row, and a stored turn never changes. What may change about a turn is an
annotation, of which each conversation has its own. A branch that is deleted loses its name, and
keeps only the turns that others share.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import BigInteger, bindparam, delete, func, select, update

from accumulator.fold.shapes import JSONObject
from accumulator.fold.values import encode_json
from accumulator.history.errors import ConversationMoved, DamagedStore
from accumulator.history.sending.prefix import UNKNOWN, canonical
from accumulator.history.sending.replay import has_thinking
from accumulator.history.store import rows
from accumulator.history.store.database import Row, Transaction
from accumulator.history.store.tables import METADATA, annotations, branches, new_id, turns
from accumulator.history.turn import Turn, now
from accumulator.history.usage import UsageByModel, add_usage

_FOLDER = re.compile(r"[^/]{0,100}/")  # Bounded, since a key of PostgreSQL's index is.
_NO_END = 2**31 - 1

_ID, _AFTER, _THROUGH = (bindparam(name, type_=BigInteger) for name in ("key", "after", "through"))
_COLUMNS = ("id", "parent", "shared", "length", "revision", "updated_at", "usage")
_BY_NAME = select(*branches.c[_COLUMNS]).where(branches.c.name == bindparam("name"))
_LOCK = _BY_NAME.with_for_update()
_BY_ID = select(branches.c.parent, branches.c.shared, branches.c.length, branches.c.name).where(
    branches.c.id == _ID
)
_UPDATE = update(branches).where(branches.c.id == _ID)
_SAVE = _UPDATE.values({name: bindparam(name) for name in ("length", "updated_at", "usage")})
_REVISE = _UPDATE.values(revision=branches.c.revision + 1)
_ATTACH = _UPDATE.values({name: bindparam(name) for name in ("parent", "shared")})
_UNNAME = _UPDATE.values(name=None, folder="", updated_at=None)
_MOST_SHARED = select(func.max(branches.c.shared)).where(branches.c.parent == _ID)
_DELETE = delete(branches).where(branches.c.id == _ID)

_TURNS = (
    select(*turns.c["number", "created_at", "checksum", "notes", "message"])
    .where(turns.c.branch == _ID, turns.c.number > _AFTER, turns.c.number <= _THROUGH)
    .order_by(turns.c.number)
)
_ANNOTATED = (
    annotations.c.branch == _ID,
    annotations.c.number > _AFTER,
    annotations.c.number <= _THROUGH,
)
_ANNOTATIONS = select(*annotations.c["number", "checksum", "data"]).where(*_ANNOTATED)
_DELETE_ANNOTATIONS = delete(annotations).where(*_ANNOTATED)


def folder_of(name: str) -> str:
    """A name up to its first slash, by which one user's conversations are found together."""
    return match[0] if (match := _FOLDER.match(name)) else ""


class _Span(NamedTuple):
    """Turns that one branch owns."""

    branch: int
    after: int
    through: int


class Branch:
    """`id` is 0 if the name has no row. `updated_at` is None until the conversation exists."""

    id: int
    parent: int | None
    shared: int
    length: int
    revision: int
    updated_at: str | None
    _usage: bytes

    def __init__(self, transaction: Transaction, name: str, *, lock: bool = False) -> None:
        """With `lock`, other writers are kept out until the transaction ends."""
        self.transaction, self.name = transaction, name
        self.owner = f"{transaction.database.name}, conversation {name!r}"
        self._load(transaction.rows(_LOCK if lock else _BY_NAME, name=name))

    def create(self) -> None:
        """Give the name a row, unless it has one. Either way it is then locked."""
        while not self.id:
            row = (new_id(), self.name, folder_of(self.name), None, 0, 0, 0, None, b"{}")
            self.transaction.insert(branches, [row], if_new=True)
            self._load(self.transaction.rows(_LOCK, name=self.name))

    @property
    def exists(self) -> bool:
        return self.updated_at is not None

    # Reading.

    def read(self, after: int = 0, through: int | None = None) -> list[Turn]:
        return self.read_with_texts(after, through, rows.parse_whole)[0]

    def read_with_texts(self, after: int, through: int | None, parse: rows.Parser) -> rows.Read:
        if type(self.length) is not int or not 0 <= self.shared <= self.length:
            raise DamagedStore(f"{self.owner} is damaged: its length is {self.length!r:.40}")
        through = _NO_END if through is None else min(through, _NO_END)
        last = min(through, self.length)
        if after >= last:
            return [], ()
        found: list[Row] = []
        for span in reversed(list(self._spans(after, through))):
            found += self.transaction.rows(
                _TURNS, key=span.branch, after=span.after, through=span.through
            )
        read, texts = rows.from_rows(found, after + 1, last, self.owner, parse)
        found = self.transaction.rows(_ANNOTATIONS, key=self.id, after=after, through=last)
        rows.annotate(read, after + 1, found, self.owner)
        return read, texts

    def latest_first(self, down_to: int = 0) -> Iterator[Turn]:
        """For a search that soon ends."""
        through, size = self.length, 2
        while through > down_to:
            after = max(through - size, down_to)
            yield from reversed(self.read(after, through))
            through, size = after, size * 2

    def holds(self, turn: Turn) -> bool:
        """Whether this very turn is stored at its number."""
        same = self.read(turn.number - 1, turn.number)
        return [(one.created_at, one.message) for one in same] == [(turn.created_at, turn.message)]

    def annotated(self, key: str) -> list[Turn]:
        """The turns that have this annotation."""
        numbers = [n for n, one in self._annotations(0, self.length).items() if key in one]
        return [turn for number in numbers for turn in self.read(number - 1, number)]

    def metadata(self) -> JSONObject:
        return self._annotations(METADATA - 1, METADATA).get(METADATA, {})

    def usage(self) -> UsageByModel:
        """The sum over its own turns is kept in its row."""
        own = rows.from_usage_column(self._usage, self.owner)
        return add_usage(own, self.read(0, self.shared)) if self.shared else own

    def check_length(self, expect: int | None) -> None:
        if expect is not None and expect != self.length:
            raise ConversationMoved(self.name, expect, self.length)

    # Writing.

    def add(self, turn: Turn, expect: int | None) -> Turn:
        """A writer that repeats its own append expected one turn fewer, and is not refused."""
        if (last := self._repeated(turn)) and expect in (None, last.number - 1, last.number):
            return last
        self.check_length(expect)
        prefix = turn.prefix
        if prefix and not has_thinking(turn):  # Only thinking is bound to the messages.
            prefix = replace(prefix, messages=None)
        return self.extend([replace(turn, prefix=None if prefix == UNKNOWN else prefix)])[0]

    def extend(self, new: Iterable[Turn]) -> list[Turn]:
        added = [
            replace(turn, number=number, created_at=turn.created_at or now())
            for number, turn in enumerate(new, self.length + 1)
        ]
        if added:
            self.transaction.insert(turns, [rows.turn_row(self.id, turn) for turn in added])
            annotated = ((turn.number, rows.annotation_of(turn)) for turn in added)
            self._add_annotations({number: one for number, one in annotated if one})
            if any("usage" in turn.message for turn in added):
                own = rows.from_usage_column(self._usage, self.owner)
                self._usage = encode_json(add_usage(own, added))
            self.save(self.length + len(added), added[-1].created_at)
        return added

    def begin_call(self, number: int, call_id: str) -> bool:
        """Note a call of the latest reply as started, unless it is already."""
        annotation = self._annotations(number - 1, number).get(number, {})
        if is_first := call_id not in (begun := annotation.get("begun", [])):
            self._set_annotation(number, annotation | {"begun": [*begun, call_id]})
        return is_first

    def annotate(self, turn: Turn) -> None:
        """Store any turn's annotation anew. The new `revision` voids cached replays."""
        self._set_annotation(turn.number, rows.annotation_of(turn))
        self.transaction.run(_REVISE, key=self.id)

    def set_metadata(self, metadata: JSONObject) -> None:
        self._set_annotation(METADATA, metadata)

    def share(self, source: "Branch", at: int) -> None:
        """Begin this empty branch with the source's first turns, and none of its annotations."""
        self.parent = next(source._spans(0, at)).branch if at else None
        self.shared = at
        self.transaction.run(_ATTACH, key=self.id, parent=self.parent, shared=at)
        self.save(at, now())

    def fork_from(self, source: "Branch", at: int) -> None:
        self.share(source, at)
        self._add_annotations(source._annotations(METADATA - 1, at))

    def save(self, length: int, updated_at: str | None) -> None:
        self.length, self.updated_at = length, updated_at
        self.transaction.run(
            _SAVE, key=self.id, length=length, updated_at=updated_at, usage=self._usage
        )

    def delete(self) -> None:
        """Remove the name, and each turn that no other conversation has."""
        transaction = self.transaction
        transaction.run(_DELETE_ANNOTATIONS, key=self.id, after=METADATA - 1, through=_NO_END)
        transaction.run(_UNNAME, key=self.id)
        branch = self.id
        while found := transaction.rows(_BY_ID, key=branch):
            [(parent, shared, length, name)] = found
            needed = transaction.value(_MOST_SHARED, key=branch)
            if name is not None or needed == length:
                break
            if needed:
                self._cut(branch, shared, needed)
                break
            transaction.database.remove_turns(transaction, branch, 0)
            transaction.run(_DELETE, key=branch)
            branch = parent or 0

    def _cut(self, branch: int, shared: int, length: int) -> None:
        """Keep this many turns of a branch that has lost its name."""
        usage: UsageByModel = {}
        for row in self.transaction.rows(_TURNS, key=branch, after=shared, through=length):
            try:
                add_usage(usage, rows.from_rows([row], row[0], row[0], self.owner)[0])
            except DamagedStore:  # Damage must never stop a deletion.
                continue
        self.transaction.database.remove_turns(self.transaction, branch, length)
        self.transaction.run(
            _SAVE, key=branch, length=length, updated_at=None, usage=encode_json(usage)
        )

    def _load(self, found: list[Row]) -> None:
        row = found[0] if found else (0, None, 0, 0, 0, None, b"{}")
        self.id, self.parent, self.shared, self.length = row[:4]
        self.revision, self.updated_at, self._usage = row[4:]

    def _spans(self, after: int, through: int) -> Iterator[_Span]:
        """Where these turns are, the latest first."""
        branch, parent, shared = self.id, self.parent, self.shared
        while True:
            if through > shared:
                yield _Span(branch, max(after, shared), through)
            if shared <= after:
                return
            through = min(through, shared)
            branch = parent or 0
            found = self.transaction.rows(_BY_ID, key=branch)
            if not found or found[0][1] >= shared:
                raise DamagedStore(f"{self.owner}: the branch with turn {through} is missing")
            [(parent, shared, _, _)] = found

    def _annotations(self, after: int, through: int) -> dict[int, JSONObject]:
        found = self.transaction.rows(_ANNOTATIONS, key=self.id, after=after, through=through)
        return {n: rows.from_annotation_row(n, crc, data, self.owner) for n, crc, data in found}

    def _add_annotations(self, new: dict[int, JSONObject]) -> None:
        added = [rows.annotation_row(self.id, number, one) for number, one in new.items()]
        self.transaction.insert(annotations, added)

    def _set_annotation(self, number: int, annotation: JSONObject) -> None:
        self.transaction.run(_DELETE_ANNOTATIONS, key=self.id, after=number - 1, through=number)
        self._add_annotations({number: annotation} if annotation else {})

    def _repeated(self, turn: Turn) -> Turn | None:
        """The last turn, if it is this same response. An id alone does not show that."""
        is_response = "stop_reason" in turn.message or "id" in turn.message
        if not (self.length and is_response and not turn.discarded):
            return None
        [last] = self.read(self.length - 1)
        is_alike = (
            last.message == turn.message and last.status == turn.status and not last.discarded
        )
        # Python takes 1, 1.0 and true for equal; JSON does not.
        return last if is_alike and canonical(last.message) == canonical(turn.message) else None
