"""The cases catch every planted fault, and those that the protocol settles fail the run."""

import pytest

from accumulator import StreamError, accumulate
from accumulator.conformance.cases import load_case
from accumulator.conformance.judge import judge
from tests.conformance.planted import PLANTED, events_of


def status(function, case):
    """Only a refusal counts as an answer: a planted fault that crashes fails its test."""
    try:
        return judge(case, {"message": function(case.sse)}).status
    except StreamError as error:
        return judge(case, {"error": str(error)}).status


@pytest.mark.parametrize("planted", PLANTED, ids=lambda planted: planted.name)
def test_the_fault_is_caught(planted):
    case = load_case(planted.caught_by)
    assert (status(planted.accumulate, case), case.level) == ("wrong", planted.level)


def test_those_cases_pass_without_the_fault():
    for name in {planted.caught_by for planted in PLANTED}:
        assert status(lambda sse: accumulate(events_of(sse)), load_case(name)) == "pass", name


def test_there_are_many_different_faults():
    assert len({planted.name for planted in PLANTED}) == len(PLANTED) >= 100
