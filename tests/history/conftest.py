import os
from uuid import uuid4

import pytest

from accumulator.history import History
from accumulator.history.store import saver

POSTGRES = os.environ.get("ACCUMULATOR_TEST_POSTGRES")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def location(request, tmp_path):
    """Where no store is yet, in each database."""
    if request.param == "sqlite":
        yield str(tmp_path / "chat.db")
        return
    if not POSTGRES:
        pytest.skip("needs PostgreSQL: set ACCUMULATOR_TEST_POSTGRES to the URL from .ci/postgres")
    import psycopg

    schema = f"test_{uuid4().hex}"
    with psycopg.connect(POSTGRES, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
        yield f"{POSTGRES}{'&' if '?' in POSTGRES else '?'}options=-csearch_path%3D{schema}"
        connection.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture
def history(location):
    with History(location) as history:
        yield history


@pytest.fixture
def quick_saves(monkeypatch):
    monkeypatch.setattr(saver, "INTERVAL_SECONDS", 0.01)
