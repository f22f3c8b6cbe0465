"""The cases catch every planted fault, and those that the protocol settles fail the run."""

import pytest

from accumulator import StreamError, accumulate
from accumulator.conformance import Waivers, judge, load_case, load_cases
from tests.conformance.planted import PLANTED, events_of
from tests.conformance.zero_values import as_go_writes

# All that these do is add a null or a zero value.
ONLY_ADD_DEFAULTS = {"adds_a_null", "leaks_its_buffer", "gives_all_text_a_list_of_citations"}

each_fault = pytest.mark.parametrize("planted", PLANTED, ids=lambda planted: planted.name)


def answer(function, case, written=lambda body: body):
    """Only a refusal counts as an answer: a planted fault that crashes fails its test."""
    try:
        return {"message": written(function(case))}
    except StreamError as error:
        return {"error": str(error)}


@each_fault
def test_the_fault_is_caught(planted):
    case = load_case(planted.caught_by)
    verdict = judge(case, answer(planted.accumulate, case))
    assert (verdict.status, case.level) == ("wrong", planted.level)


@each_fault
def test_waiving_zero_values_hides_no_other_fault(planted):
    case = load_case(planted.caught_by)
    verdict = judge(case, answer(planted.accumulate, case, as_go_writes), Waivers(defaults=True))
    assert verdict.status == ("pass" if planted.name in ONLY_ADD_DEFAULTS else "wrong")


def test_those_cases_pass_without_the_fault():
    for case in map(load_case, {planted.caught_by for planted in PLANTED}):
        given = answer(lambda case: accumulate(events_of(case.sse)), case)
        assert judge(case, given).status == "pass", case.name


def test_each_subject_that_can_fail_a_run_catches_some_fault():
    required = {case.subject for case in load_cases() if case.level == "required"}
    assert required - {load_case(planted.caught_by).subject for planted in PLANTED} == set()
