"""A real `kill -9` at each point around a tool, and then `resume`."""

import subprocess
import sys
from pathlib import Path

import pytest

from accumulator.serve import Reply
from tests.conversation.support import asks, result, says
from tests.support import call, start, text

VICTIM = Path(__file__).with_name("victim.py")
YES = Reply.text("Yes.")


def slow(*values):  # Each process takes a second or two to load the SDK.
    return pytest.param(*values, marks=pytest.mark.slow)


def kill_at(place, world, folder):
    """The cities that the tool had been run for."""
    command = [sys.executable, VICTIM, world.server.base_url, folder, place]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as victim:
        line = victim.stdout.readline()
        victim.kill()
    assert (line, victim.returncode) == (b"here\n", -9)
    runs = folder / "runs"
    return runs.read_text().split() if runs.exists() else []


@pytest.mark.parametrize(
    ("place", "before", "unknown"),
    [
        slow("before Oslo", [], None),
        slow("during Oslo", ["Oslo"], "Oslo"),
        slow("after Oslo", ["Oslo"], None),
        slow("before Rome", ["Oslo"], None),
        ("during Rome", ["Oslo", "Rome"], "Rome"),
        slow("after Bern", ["Oslo", "Rome", "Bern"], None),
    ],
)
def test_each_tool_runs_exactly_once(sync_world, tmp_path, place, before, unknown):
    cities = ["Oslo", "Rome", "Bern"]
    chat = sync_world.chat(asks(*cities), YES)
    assert kill_at(place, sync_world, tmp_path) == before
    assert chat.resume()["content"] == [says("Yes.")]
    assert before + sync_world.runs == cities
    for city, sent in zip(cities, sync_world.last_results, strict=True):
        if city == unknown:
            assert sent["is_error"] and "unknown" in sent["content"]
        else:
            assert sent == result(city)


@pytest.mark.slow
def test_killed_inside_the_input_of_a_call(world, tmp_path):
    half = [start(), *text(0, "Let me see."), *call(1, '{"city":"Oslo","hours":2', name="weather")]
    chat = world.chat(Reply(half).stall(events=-1), asks("Rome"), YES)
    assert kill_at("streaming", world, tmp_path) == []
    assert world.turns()[-1].status == "interrupted"
    assert chat.resume()["content"] == [says("Yes.")]
    assert world.runs == ["Rome"]
    assert "Let me see." in str(world.sent[-1]["messages"])
