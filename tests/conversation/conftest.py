import pytest

from accumulator.history import History, check_request
from accumulator.serve import ReplayServer
from tests.conversation.support import World
from tests.history.conftest import history, location, quick_saves  # noqa: F401


def _world(tmp_path, is_async):
    with ReplayServer(validate=True) as server, History(tmp_path / "chat.db") as store:
        world = World(server, store, is_async)
        yield world
        world.close()
    # Whatever a test did, the API would have accepted every request.
    assert [
        problem for body in world.sent for problem in check_request(body) if problem.certain
    ] == []


@pytest.fixture(params=["sync", "async"])
def world(request, tmp_path):
    yield from _world(tmp_path, request.param == "async")


@pytest.fixture
def sync_world(tmp_path):
    yield from _world(tmp_path, is_async=False)


@pytest.fixture
def async_world(tmp_path):
    yield from _world(tmp_path, is_async=True)
