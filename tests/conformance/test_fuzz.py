"""Fuzzing, and cutting a failure down."""

from accumulator import accumulate
from accumulator.conformance import judge, load_case, load_cases
from accumulator.conformance.fuzz import fuzz
from accumulator.conformance.minimal import events_of, minimal
from accumulator.conformance.results import Result
from tests.conformance.running import report, scripted


def without_signatures(case):
    body = accumulate(case.sse)
    for block in body["content"]:
        block.pop("signature", None)
    return Result(case, judge(case, {"message": body}))


def test_a_fault_is_found_once_and_shrunk():
    (found,) = fuzz(without_signatures, examples=40, seed=1)
    assert found.case.about == "Drops `signature` of `thinking` blocks."
    assert [block["type"] for block in found.case.message["content"]] == ["thinking"]
    assert len(events_of(found.case)) == 6


def test_a_failure_is_saved_as_a_case_that_this_library_passes(tmp_path):
    refuses = scripted("if name == 'fuzz': answer = {'error': 'no'}")
    code, results = report("--command", refuses, "--fuzz", "--examples", 5, "--save", tmp_path)
    assert code == 1
    assert [case.name for case in load_cases(tmp_path)] == list(results)
    assert report("--peer", "accumulator", "--cases", tmp_path)[0] == 0


def test_a_right_adapter_leaves_nothing_behind(tmp_path):
    options = "--fuzz", "--examples", 20, "--seed", 1, "--save", tmp_path
    assert report("--peer", "accumulator", *options) == (0, {})
    assert not list(tmp_path.iterdir())


def test_a_minimal_stream_stays_legal():
    smallest = minimal(load_case("tools/text-between-calls"), lambda case: True)
    assert [block["type"] for block in smallest.message["content"]] == ["tool_use"]
    assert accumulate(smallest.sse, strict=True)["stop_reason"] == "tool_use"
