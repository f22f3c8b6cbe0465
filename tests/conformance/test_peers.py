"""The ready adapters. `.ci/peers` installs the two official SDKs for the slow tests."""

import shutil

import pytest

from accumulator.conformance import load_case, load_cases
from accumulator.conformance.peers import ADAPTERS, PEERS
from scoreboard.faults import faults_page, run_peers
from scoreboard.scores import scores_page
from tests.conformance.running import CALL, CUT, HELLO, report
from tests.support import ROOT

SDKS = ["python-sdk", "python-sdk-beta", "typescript-sdk", "typescript-sdk-beta"]
SCOREBOARD = ROOT / "docs/scoreboard.md"


def require(name):
    if not PEERS[name].is_current():
        pytest.skip(f"needs `accumulator conform --peer {name} --install`")


def test_each_peer_has_its_adapter():
    assert {peer.script for peer in PEERS.values()} == {path.name for path in ADAPTERS.glob("*.*")}


def test_a_peer_inherits_no_key_and_no_home(monkeypatch):
    for name in "ANTHROPIC_API_KEY", "LANGSMITH_API_KEY", "HTTPS_PROXY", "HOME":
        monkeypatch.setenv(name, "the-users")
    monkeypatch.setenv("ACCUMULATOR_PEERS", "peers")
    env = PEERS["litellm"].launch().env
    assert not [value for value in env.values() if "the-users" in value]
    assert env["LITELLM_LOCAL_MODEL_COST_MAP"] == "True"


def test_the_scoreboard_lists_every_peer_at_its_version():
    page = SCOREBOARD.read_text(encoding="utf-8")
    assert f"on the {len(load_cases())} [conformance cases]" in page, "run `make scoreboard`"
    for peer in PEERS.values():
        packages = ", ".join(f"{name} {number}" for name, number in peer.packages.items())
        assert f"| {peer.title} | {packages}" in page


@pytest.mark.slow
@pytest.mark.parametrize("name", SDKS)
def test_an_official_sdk_runs_the_whole_suite(name):
    require(name)
    _, results = report("--peer", name, "--waive-nulls")
    assert len(results) == len(load_cases())
    assert {one["status"] for one in results.values()} == {"pass", "wrong"}
    assert results[HELLO]["status"] == results[CALL]["status"] == "pass"
    # Faults that these versions are known to have, so the adapter does reach the SDK named.
    assert (results[CUT]["status"] == "wrong") == name.startswith("python")
    assert (results["numbers/integer-beyond-53-bits"]["status"] == "pass") == ("python" in name)
    assert (results["server-tools/mcp"]["status"] == "pass") == name.endswith("beta")


@pytest.mark.slow
def test_fuzzing_finds_lost_data_in_the_python_sdk(tmp_path):
    require("python-sdk")
    options = "--fuzz", "--seed", 1, "--waive-nulls", "--save", tmp_path
    code, results = report("--peer", "python-sdk", *options)
    assert code == 1
    assert all(len(case.message["content"]) <= 1 for case in load_cases(tmp_path))
    assert report("--peer", "python-sdk", "--cases", tmp_path)[1].keys() == results.keys()
    assert report("--peer", "accumulator", "--cases", tmp_path)[0] == 0


@pytest.mark.slow
def test_the_scoreboard_gives_one_stream_for_a_shared_fault():
    require("python-sdk")
    cases = map(load_case, [HELLO, CUT, "endings/cut-in-thinking"])
    runs, witnesses = run_peers(["accumulator", "python-sdk", "python-sdk-beta"], list(cases))
    assert "| endings | 2/2 | **0/2** | **0/2** |" in scores_page(runs, [])
    page = faults_page(runs, [], witnesses)
    assert page.count("```sse") == page.count("event: ") == 1
    assert "- Python SDK; Python SDK, beta: " in page


@pytest.mark.slow
def test_the_scoreboard_lists_a_cause_once():
    require("python-sdk")
    for names in ["compaction/encrypted-content", "compaction/summary"], ["unknown/usage-field"]:
        assert len(run_peers(["python-sdk"], list(map(load_case, names)))[1]) == 1


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_the_documented_adapter_in_javascript():
    example = ROOT / "docs/examples/adapter.mjs"
    source = example.read_text()
    assert len(source.splitlines()) < 30
    assert source in (ROOT / "docs/conformance.md").read_text(encoding="utf-8")
    code, results = report("--command", f"node '{example}'", cases=[HELLO, CALL, CUT])
    assert (code, len(results)) == (0, 3)
