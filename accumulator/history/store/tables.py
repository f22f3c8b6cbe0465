"""Format 1, which docs/history-format.md describes."""

from sqlalchemy import BigInteger, Boolean, Column, Integer, LargeBinary, MetaData, Table, Text

metadata = MetaData()

formats = Table("accumulator_format", metadata, Column("version", Integer, nullable=False))

conversations = Table(
    "accumulator_conversations",
    metadata,
    Column("name", Text, primary_key=True),
    Column("identity", BigInteger, nullable=False),
    Column("length", Integer, nullable=False),
)

# JSON is kept as bytes: a JSON column would reorder keys, and refuse NUL and lone surrogates.
turns = Table(
    "accumulator_turns",
    metadata,
    Column("conversation", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("created_at", Text, nullable=False),
    Column("checksum", BigInteger, nullable=False),
    Column("notes", LargeBinary, nullable=False),
    Column("message", LargeBinary, nullable=False),
)

drafts = Table(
    "accumulator_drafts",
    metadata,
    Column("conversation", Text, primary_key=True),
    Column("draft", Text, primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("writer", BigInteger, nullable=False),
    Column("checksum", BigInteger, nullable=False),
    Column("compressed", Boolean, nullable=False),
    Column("data", LargeBinary, nullable=False),
)
