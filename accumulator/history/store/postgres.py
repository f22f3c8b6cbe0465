"""A store in PostgreSQL, which several hosts can share.

Nothing here outlives a transaction: no lock, setting or prepared statement. So a pooler may give
each transaction another connection.
"""

from pathlib import Path
from tempfile import gettempdir
from typing import Any, Literal

from sqlalchemy import URL, Dialect, text
from sqlalchemy.dialects.postgresql import psycopg as psycopg_dialect

from accumulator.extras import needs_extra
from accumulator.history.errors import HistoryError
from accumulator.history.store.database import USUAL, Database, Patience, ReadOnly, Transaction

with needs_extra("postgres"):
    import psycopg

# With these, a server whose host has vanished is given up within half a minute.
_DEFAULTS = {
    "connect_timeout": "10",
    "client_encoding": "utf8",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
}
_LOCKED = ("55P03", "40P01")  # A lock's timeout, and a deadlock.
_UNREACHABLE = ("08", "57P")  # A broken connection, and a server that stops or starts.
_READ_ONLY = ("25006", "42501")  # A replica, and a role that lacks the right.

_LOCK_STORE = text(f"SELECT pg_advisory_xact_lock({int.from_bytes(b'accumula', 'big')})")
_UPTIME = text("SELECT extract(epoch FROM now() - pg_postmaster_start_time())")
_TABLE_NAMES = text(
    "SELECT relname FROM pg_class WHERE relkind IN ('r', 'p') AND pg_table_is_visible(oid)"
    " AND starts_with(relname, 'accumulator_')"
)


class PostgreSQL(Database):
    dialect: Dialect = psycopg_dialect.dialect(paramstyle="pyformat")  # type: ignore[no-untyped-call]
    placeholder = "%s"
    concatenation = "string_agg"
    driver_error = psycopg.Error

    def __init__(self, url: URL) -> None:
        # The query is left out of the name because it may hold a password too.
        name = url.set(drivername="postgresql", query={}).render_as_string(hide_password=True)
        super().__init__(name, Path(gettempdir(), "accumulator-writer"), readers=6, writers=6)
        self._options: dict[str, Any] = _DEFAULTS | dict(self.dialect.create_connect_args(url)[1])

    def connect(self) -> Any:
        return psycopg.connect(**self._options, autocommit=True, prepare_threshold=None)

    def begin_reading(self) -> str:
        return "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"

    def begin_writing(self, patience: Patience) -> str:
        """Writers lock the conversation's row. One that vanishes must not keep it locked."""
        return (
            "BEGIN ISOLATION LEVEL READ COMMITTED;"
            f" SET LOCAL lock_timeout = '{patience.while_locked}s';"
            f" SET LOCAL idle_in_transaction_session_timeout = '{USUAL.while_locked}s'"
        )

    def obstacle(self, error: Exception) -> Literal["locked", "unreachable"] | None:
        state = getattr(error, "sqlstate", None)
        if state is None:  # No server has answered.
            return "unreachable" if isinstance(error, psycopg.OperationalError) else None
        if state.startswith(_UNREACHABLE):
            return "unreachable"
        return "locked" if state in _LOCKED else None

    def explain(self, error: Exception) -> HistoryError:
        kind = ReadOnly if getattr(error, "sqlstate", None) in _READ_ONLY else HistoryError
        return kind(f"{self.name}: {' '.join(str(error).split())}")

    def table_names(self, transaction: Transaction) -> set[str]:
        return {name for (name,) in transaction.rows(_TABLE_NAMES)}

    def lock_store(self, transaction: Transaction) -> None:
        transaction.run(_LOCK_STORE)

    def uptime(self, transaction: Transaction) -> float:
        return float(transaction.value(_UPTIME))
