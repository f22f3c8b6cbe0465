"""Format 2, which docs/history-format.md describes."""

import secrets

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

schema = MetaData()

_ID = BigInteger().with_variant(Integer(), "sqlite")  # Only this spelling is SQLite's own key.
_SORTED_TEXT = Text().with_variant(Text(collation="C"), "postgresql")  # As Python sorts it.

formats = Table("accumulator_format", schema, Column("version", Integer, nullable=False))

branches = Table(
    "accumulator_branches",
    schema,
    Column("id", _ID, primary_key=True, autoincrement=False),
    Column("name", _SORTED_TEXT, unique=True),
    Column("folder", _SORTED_TEXT, nullable=False),
    Column("parent", BigInteger),
    Column("shared", Integer, nullable=False),
    Column("length", Integer, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("updated_at", _SORTED_TEXT),
    Column("usage", LargeBinary, nullable=False),
    Index("accumulator_branches_by_parent", "parent"),
    Index("accumulator_branches_by_time", "updated_at", "name"),
    Index("accumulator_branches_by_folder", "folder", "updated_at", "name"),
)

# JSON is kept as bytes: a JSON column would reorder keys, and refuse NUL and lone surrogates.
turns = Table(
    "accumulator_turns",
    schema,
    Column("branch", BigInteger, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("created_at", Text, nullable=False),
    Column("checksum", BigInteger, nullable=False),
    Column("notes", LargeBinary, nullable=False),
    Column("message", LargeBinary, nullable=False),
)

annotations = Table(
    "accumulator_annotations",
    schema,
    Column("branch", BigInteger, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("checksum", BigInteger, nullable=False),
    Column("data", LargeBinary, nullable=False),
    sqlite_with_rowid=False,
)
METADATA = 0  # The `number` of the annotation that is about the whole conversation.

leases = Table(
    "accumulator_leases",
    schema,
    Column("branch", BigInteger, primary_key=True),
    Column("id", BigInteger, primary_key=True),
    Column("writer", BigInteger, nullable=False),
    Column("renewed_at", BigInteger, nullable=False),
    Column("draft", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

drafts = Table(
    "accumulator_drafts",
    schema,
    Column("draft", BigInteger, primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("checksum", BigInteger, nullable=False),
    Column("compressed", Boolean, nullable=False),
    Column("data", LargeBinary, nullable=False),
)


def new_id() -> int:
    """Random, so that none comes again after a deletion, or after a backup is restored."""
    return secrets.randbits(62) + 1
