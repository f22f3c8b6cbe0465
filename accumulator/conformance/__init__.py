"""Test any accumulator against small streams whose right results are known."""

from accumulator.conformance.cases import (
    Accepted,
    Case,
    CaseError,
    load_case,
    load_cases,
    save_case,
)
from accumulator.conformance.judge import Verdict, judge
from accumulator.conformance.waivers import Waivers

__all__ = [
    "Accepted",
    "Case",
    "CaseError",
    "Verdict",
    "Waivers",
    "judge",
    "load_case",
    "load_cases",
    "save_case",
]
