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

SPLIT = "transport/split-in-a-character"
WITH_WAIVERS = """
import pytest
from accumulator import accumulate

@pytest.mark.conformance("text/hello", "text/one-piece", "compaction", no_beta=True)
def test_mine(conformance):
    conformance.check(
        lambda sse: accumulate(sse) | {"id": "mine", "n": 0}, waive_defaults=True, ignore=["/id"]
    )
"""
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


def decodes_each_read(chunks):
    return accumulate(chunk.decode(errors="replace") for chunk in chunks)


def fetch_by_reads(base_url):
    with urllib.request.urlopen(f"{base_url}/v1/messages", b'{"stream": true}') as response:
        return decodes_each_read(iter(response.read1, b""))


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
        (CUT, lambda stream: None, {}, pytest.fail, "gave null"),
        (CUT, lambda stream: "cut", {}, pytest.fail, "must return a dict or raise"),
        (HELLO, loses_id, {"waive_defaults": True, "ignore": "/model"}, pytest.fail, "/id"),
        ("compaction/summary", loses_id, {"no_beta": True}, pytest.skip, "needs the beta compact"),
        (SPLIT, decodes_each_read, {"takes": "chunks"}, pytest.fail, "/content/0/text"),
        (SPLIT, fetch_by_reads, {"takes": "base_url"}, pytest.fail, "/content/0/text"),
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


def test_the_summary_says_what_was_waived(tmp_path):
    (tmp_path / "test_mine.py").write_text(WITH_WAIVERS)
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True)
    assert b"conformance: added zero values waived in 2 of the tests" in done.stdout
    assert b"conformance: /id waived in 2 of the tests" in done.stdout
    assert b" 2 passed in " in done.stdout


def test_a_project_that_does_not_use_it_loads_nothing_heavy(tmp_path):
    (tmp_path / "test_other.py").write_text(ANOTHER_PROJECT)
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True)
    assert b"message-accumulator" in done.stdout
    assert done.returncode == 0, done.stdout.decode()
