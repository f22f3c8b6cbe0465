import pytest

from accumulator.history import History, check_history
from accumulator.serve import ReplayServer
from tests.conversation.support import World


def _world(tmp_path, is_async):
    with ReplayServer() as server, History(tmp_path / "chat.db") as history:
        world = World(server, history, is_async)
        yield world
        world.wait(world.client.close())
        world.loop.run_until_complete(world.loop.shutdown_asyncgens())
        world.loop.close()
    # Whatever a test did, the API would have accepted every request.
    assert [problem for body in world.sent for problem in check_history(body["messages"])] == []


@pytest.fixture(params=["sync", "async"])
def world(request, tmp_path):
    yield from _world(tmp_path, request.param == "async")


@pytest.fixture
def sync_world(tmp_path):
    yield from _world(tmp_path, is_async=False)


@pytest.fixture
def async_world(tmp_path):
    yield from _world(tmp_path, is_async=True)
