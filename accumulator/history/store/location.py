"""From a path or a URL to its database. No message here repeats a URL: it may hold a password."""

import os
import re

from sqlalchemy import exc, make_url

from accumulator.history.errors import HistoryError
from accumulator.history.store.database import Database
from accumulator.history.store.sqlite import SQLite

_URL = re.compile(r"://|^postgres(ql)?(\+\w+)?:|\bpassword\s*=")
_FORM = "a store is a file's path, or postgresql://USER:PASSWORD@HOST/DATABASE"


def open_database(location: str | os.PathLike[str], create: bool) -> Database:
    text = os.fspath(location)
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

    return PostgreSQL(url, create)


def _file(path: str, create: bool) -> Database:
    if path in ("", ":memory:"):
        raise HistoryError(f"{_FORM}; without one, `to_messages` works on a plain list")
    return SQLite(path, create)
