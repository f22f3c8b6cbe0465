"""The pytest plugin, as another project meets it."""

import subprocess
import sys
import urllib.request

import pytest

from accumulator import accumulate
from accumulator.conformance import load_case
from accumulator.conformance.trial import Trial, chosen_cases
from accumulator.serve import Reply
from tests.conformance.running import ADVISORY, CUT, HELLO, TWO

ANOTHER_PROJECT = """
import sys

def test_nothing_heavy_is_loaded():
    assert not {"accumulator.conformance", "accumulator.serve", "rich", "h11"} & set(sys.modules)
"""


def fetch(base_url):
    with urllib.request.urlopen(f"{base_url}/v1/messages", b'{"stream": true}') as response:
        return accumulate(response)


async def fold_async(stream):
    return accumulate(stream)


def loses_id(stream):
    return accumulate(stream) | {"id": "other"}


@pytest.mark.conformance("text", CUT, exclude="text/*-*", level="required")
@pytest.mark.parametrize(
    ("fold", "takes"),
    [(accumulate, "text"), (fold_async, "bytes"), (accumulate, "events"), (fetch, "base_url")],
)
def test_each_form_of_input(conformance, fold, takes):
    assert conformance.case.name == CUT or conformance.case.subject == "text"
    conformance.check(fold, takes=takes)


@pytest.mark.parametrize(
    ("name", "fold", "options", "outcome", "words"),
    [
        (HELLO, loses_id, {}, pytest.fail, '/id: expected "msg_01Fixture", got "other"'),
        (HELLO, lambda stream: 1 / 0, {}, pytest.fail, "ZeroDivisionError.*test_plugin.py"),
        (CUT, lambda stream: None, {}, pytest.fail, "must return a dict or raise"),
        (CUT, lambda stream: {"id": "a"}, {}, pytest.fail, "was cut off"),
        (TWO, loses_id, {"known_failures": ["text"]}, pytest.xfail, "known"),
        (ADVISORY, loses_id, {}, pytest.xfail, "advisory"),
    ],
)
def test_failures(name, fold, options, outcome, words):
    with pytest.raises(outcome.Exception, match=words) as raised:
        Trial(load_case(name)).check(fold, **options)
    assert raised.type is outcome.Exception


def test_a_misspelt_mark_names_its_cause():
    with pytest.raises(pytest.Collector.CollectError, match="did you mean 'text/hello'"):
        chosen_cases("text/helo")


def test_the_replay_server_fixture(replay_server):
    replay_server.add(Reply.text("Hi"))
    assert fetch(replay_server.base_url)["content"] == [{"type": "text", "text": "Hi"}]
    assert len(replay_server.requests) == 1


def test_a_project_that_does_not_use_it_loads_nothing_heavy(tmp_path):
    (tmp_path / "test_other.py").write_text(ANOTHER_PROJECT)
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True)
    assert b"message-accumulator" in done.stdout
    assert done.returncode == 0, done.stdout.decode()
