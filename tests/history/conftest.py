import os
import re
import shutil
import subprocess
from contextlib import closing
from pathlib import Path
from uuid import uuid4

import pytest

from accumulator.history import History
from accumulator.history.store import keeper
from tests.history.support import connect
from tests.support import ROOT

POSTGRES = os.environ.get("ACCUMULATOR_TEST_POSTGRES")


def need_postgres():
    if not POSTGRES:
        pytest.skip("needs PostgreSQL: set ACCUMULATOR_TEST_POSTGRES to the URL from .ci/postgres")


def started(script, *arguments):
    """The URL of a server that this script starts, and a function that controls it."""
    need_postgres()
    run = subprocess.run([ROOT / script, *arguments], capture_output=True, text=True, check=True)
    control = Path(re.findall(r"is running: (.*)", run.stderr)[-1])
    yield run.stdout.strip(), lambda *words: subprocess.run([control, *words], check=True)
    subprocess.run([control, "stop"])
    shutil.rmtree(control.parent, ignore_errors=True)


@pytest.fixture(scope="session")
def pgbouncer():
    if not shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin"):
        pytest.skip("needs PgBouncer: run .ci/pgbouncer")
    for url, _ in started(".ci/pgbouncer", POSTGRES):
        yield url


@pytest.fixture(scope="module")
def own_server():
    """A PostgreSQL that a test may stop: its URL, and its `pg_ctl`."""
    yield from started(".ci/postgres")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def location(request, tmp_path):
    """Where no store is yet, in each database. A test may also ask for "pgbouncer"."""
    if request.param == "sqlite":
        yield str(tmp_path / "chat.db")
        return
    need_postgres()
    name = f"test_{uuid4().hex}"
    with closing(connect(POSTGRES)) as connection:
        if request.param == "postgres":
            connection.execute(f"CREATE SCHEMA {name}")
            yield f"{POSTGRES}{'&' if '?' in POSTGRES else '?'}options=-csearch_path%3D{name}"
            connection.execute(f"DROP SCHEMA {name} CASCADE")
        else:  # It passes no options on.
            server = request.getfixturevalue("pgbouncer").rpartition("/")[0]
            connection.execute(f"CREATE DATABASE {name}")
            yield f"{server}/{name}"
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def history(location):
    with History(location) as history:
        yield history


@pytest.fixture
def quick_saves(monkeypatch):
    monkeypatch.setattr(keeper, "INTERVAL_SECONDS", 0.01)
