"""From a path or a URL to a database that holds a store of today's format.

No message here repeats a URL: it may hold a password.
"""

import os
import re
import shutil
from functools import partial
from tempfile import mkdtemp
from weakref import finalize

from sqlalchemy import Table, exc, make_url, select, update
from sqlalchemy.schema import CreateIndex, CreateTable

from accumulator.history.errors import DamagedStore, HistoryError, NewerFormat, NotAStore
from accumulator.history.store import migration
from accumulator.history.store.database import Database, Patience, ReadOnly, Transaction
from accumulator.history.store.sqlite import SQLite
from accumulator.history.store.tables import formats, schema
from accumulator.history.turn import FORMAT

_URL = re.compile(r"://|^postgres(ql)?(\+\w+)?:|\bpassword\s*=")
_FORM = "a store is a file's path, or postgresql://USER:PASSWORD@HOST/DATABASE"
_VERSIONS = select(formats.c.version)
_SET_VERSION = update(formats).values(version=FORMAT)
_FOR_A_MIGRATION = Patience(3600, 0)  # Another process may be at it, and the store may be large.


def open_database(location: str | os.PathLike[str], create: bool) -> Database:
    database = _database_at(os.fspath(location), create)
    try:
        version = database.read(_version)
        if version is None and not create:
            raise NotAStore(f"{database.name} holds no history")
        if version != FORMAT:
            try:
                database.write(_make_current, _FOR_A_MIGRATION)
            except ReadOnly as refusal:
                if version is None:
                    raise
                return _migrated_copy(database, refusal)
        if create and isinstance(database, SQLite):
            database.use_write_ahead_log()
    except BaseException:
        database.close()
        raise
    return database


def _database_at(text: str, create: bool) -> Database:
    if not _URL.search(text):
        return _file(text, create)
    try:
        url = make_url(text)
    except (exc.ArgumentError, ValueError):
        url = None
    # After a bare @ in a password, the rest of it would be taken for the host, and be shown.
    if url is None or (url.password and "@" in text.split(":", 2)[2].partition("@")[2]):
        raise HistoryError(f"cannot read the URL: {_FORM}, with any other @ written as %40")
    if url.get_backend_name() == "sqlite":
        return _file(url.database or "", create)
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise HistoryError(f"cannot use {url.get_backend_name()}: {_FORM}")
    from accumulator.history.store.postgres import PostgreSQL

    return PostgreSQL(url)


def _file(path: str, create: bool) -> Database:
    if path in ("", ":memory:"):
        raise HistoryError(f"{_FORM}; without one, `to_messages` works on a plain list")
    return SQLite(path, create)


def _version(transaction: Transaction) -> int | None:
    """The format of the store, or None if there is none yet."""
    database = transaction.database
    names = database.table_names(transaction)
    if formats.name not in names:
        if names and isinstance(database, SQLite):
            raise database.not_ours("a history store, but another program's database")
        return None
    versions = [version for (version,) in transaction.rows(_VERSIONS)]
    if len(versions) != 1 or not isinstance(version := versions[0], int) or version < 1:
        raise DamagedStore(f"{database.name} is damaged: it does not say which format it has")
    if version > FORMAT:
        raise NewerFormat.of(database.name, version, FORMAT)
    if missing := set(schema.tables if version == FORMAT else migration.TABLES) - names:
        raise DamagedStore(f"{database.name} is damaged: the table {min(missing)} is missing")
    return version


def _make_current(transaction: Transaction) -> None:
    transaction.database.lock_store(transaction)
    version = _version(transaction)  # Another process may have been quicker.
    if version is None:
        _create(transaction, formats)
        transaction.insert(formats, [(FORMAT,)])
        _create_tables(transaction)
    elif version < FORMAT:
        transaction.run(_SET_VERSION)
        migration.in_place(transaction, _create_tables)


def _create_tables(transaction: Transaction) -> None:
    for table in schema.tables.values():
        if table is not formats:
            _create(transaction, table)


def _create(transaction: Transaction, table: Table) -> None:
    transaction.run(CreateTable(table))
    for index in table.indexes:
        transaction.run(CreateIndex(index))


def _migrated_copy(original: Database, refusal: ReadOnly) -> Database:
    """An older store that cannot be written is read from a private copy, until it is closed."""
    folder = mkdtemp(prefix="accumulator-")
    copy = SQLite(os.path.join(folder, "copy.db"), create=True)
    copy.on_close = finalize(copy, shutil.rmtree, folder, ignore_errors=True)
    copy.name = original.name
    copy.write(_make_current)
    original.read(lambda source: copy.write(partial(migration.copy, source)))
    original.close()
    copy.refusal = f"{refusal}, so it stays in format 1, and can only be read"
    return copy
