"""A store in PostgreSQL, which several hosts can share."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import URL, BigInteger, Connection, cast, func, select
from sqlalchemy.dialects.postgresql import insert

from accumulator.extras import needs_extra
from accumulator.history.store.database import Database

_CREATION_LOCK = int.from_bytes(b"accumula", "big")

# The server then notices within half a minute that a writer's host has vanished.
_LEASE_SETTINGS = {
    "tcp_keepalives_idle": 10,
    "tcp_keepalives_interval": 5,
    "tcp_keepalives_count": 3,
}


class PostgreSQL(Database):
    begin_reading = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
    begin_writing = "BEGIN ISOLATION LEVEL READ COMMITTED"  # Writers lock the conversation's row.
    insert = staticmethod(insert)

    def __init__(self, url: URL, create: bool) -> None:
        # The query is left out of the name because it may hold a password too.
        name = url.set(drivername="postgresql", query={}).render_as_string(hide_password=True)
        query = {"connect_timeout": "10", "client_encoding": "utf8", **url.query}
        with needs_extra("postgres"):
            url = url.set(drivername="postgresql+psycopg", query=query)
            super().__init__(url, name, pool_pre_ping=True)
        self.open(create)

    def claim(self, connection: Connection, table_names: list[str]) -> None:
        connection.execute(select(func.pg_advisory_xact_lock(_CREATION_LOCK)))

    @contextmanager
    def hold_lease(self, writer: int) -> Iterator[None]:
        with self.explaining(), self.engine.connect() as connection:
            try:
                for setting, value in _LEASE_SETTINGS.items():
                    connection.execute(select(func.set_config(setting, str(value), False)))
                connection.execute(select(func.pg_advisory_lock(cast(writer, BigInteger))))
                yield
            finally:
                connection.invalidate()  # The lock ends with the session.

    def is_alive(self, connection: Connection, writer: int) -> bool:
        attempt = func.pg_try_advisory_xact_lock_shared(cast(writer, BigInteger))
        return not connection.scalar(select(attempt))

    def clear_lease(self, writer: int) -> None:
        """The server has done that."""
