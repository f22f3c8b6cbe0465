"""What came of each case, and of all cases together."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce
from operator import getitem
from shlex import quote
from typing import Any, Literal, NamedTuple

from accumulator.conformance.cases import Case, Checks
from accumulator.conformance.judge import Verdict, VerdictStatus
from accumulator.conformance.waivers import (
    NO_WAIVERS,
    Waivers,
    is_added_default,
    is_added_null,
    is_users_data,
)
from accumulator.equivalence.difference import ABSENT, Difference
from accumulator.fold.effects import ValuePath
from accumulator.wire.display import to_pointer

# The statuses, with the answers that lose no data counted apart from the other wrong ones.
Category = Literal["pass", "nulls", "defaults", "wrong", "crash", "skip"]
CATEGORIES: dict[Category, str] = {
    "pass": "pass",
    "nulls": "added nulls",
    "defaults": "added zero values",
    "wrong": "lost or wrong data",
    "crash": "crash",
    "skip": "skip",
}
Grading = Literal["body", "echo", "gateway"]

_LISTS_OF_BLOCKS = ("content", "messages", "system", "tools")
_SHOWN_DIFFERENCES, _SHOWN_LINES, _SHOWN_CHARACTERS = 4, 12, 400


class Misplaced(NamedTuple):
    """A list whose blocks are of other types than they should be, or in another order."""

    path: ValuePath
    expected: list[str]
    actual: list[str]

    def __str__(self) -> str:
        expected, actual = ", ".join(self.expected), ", ".join(self.actual)
        return f"{to_pointer(self.path)}: expected [{expected}], got [{actual}]"


@dataclass(frozen=True)
class Result:
    case: Case
    verdict: Verdict
    seconds: float = 0
    is_known: bool = False  # Listed among the known failures.

    @property
    def status(self) -> VerdictStatus:
        return self.verdict.status

    @property
    def category(self) -> Category:
        if self.status == "wrong" and self.verdict.only_added_defaults:
            return "nulls" if self.verdict.only_added_nulls else "defaults"
        return self.status

    @property
    def has_failed(self) -> bool:
        return self.status in ("wrong", "crash")

    @property
    def fails_run(self) -> bool:
        return self.has_failed and self.case.level == "required" and not self.is_known

    @property
    def differences(self) -> list[Difference]:
        """The smallest diff: added nulls and zero values are left out where there is worse."""
        found = self.verdict.differences
        return [one for one in found if not is_added_default(one)] or sorted(
            found, key=is_added_null
        )

    def expected_at(self, path: ValuePath) -> Any:
        return _at(self.verdict.nearest and self.verdict.nearest.message, path)

    def misplaced(self) -> Misplaced | None:
        """After the first stray block all else in its list differs, to no purpose."""
        for found in self.verdict.differences:
            match found.path:
                case (*_, key, int()) | (*_, key, int(), "type" | "role"):
                    path = found.path[: -1 if isinstance(found.path[-1], int) else -2]
                    if key in _LISTS_OF_BLOCKS and not is_users_data(found.path):
                        lists = self.expected_at(path), _at(self.verdict.body, path)
                        return Misplaced(path, *(list(map(type_of, one)) for one in lists))
        return None

    def details(self, *, whole: bool = False) -> list[str]:
        """What went wrong. The lines quote the adapter, so escape them for output."""
        misplaced = self.misplaced()
        if not self.differences:
            lines = self.verdict.reason.split("\n")
            return lines if whole else shortened(lines)
        if whole:
            found = sorted(self.verdict.differences, key=is_added_default)
            return [str(misplaced)] * bool(misplaced) + list(map(_in_full, found))
        lines = list(map(str, self.differences[: _SHOWN_DIFFERENCES + 1]))
        number = len(self.differences)
        if misplaced:
            depth = len(misplaced.path)
            others = [one for one in self.differences if one.path[:depth] != misplaced.path]
            lines, number = list(map(str, [misplaced, *others])), len(others) + 1
        if number > _SHOWN_DIFFERENCES + 1:
            lines[_SHOWN_DIFFERENCES:] = [f"and {number - _SHOWN_DIFFERENCES} more"]
        return shortened(lines)

    def explanation(self, *, whole: bool = False) -> list[str]:
        """The point of the case, its rule, and what went wrong."""
        rule = self.case.rule and f"Rule: {self.case.rule}"
        return [line for line in (self.case.about, rule, *self.details(whole=whole)) if line]


@dataclass
class Scorecard:
    """The results of one adapter or gateway.

    `invocation` is the shell command that `--case` can be added to.
    """

    name: str
    invocation: str
    versions: dict[str, str] = field(default_factory=dict)
    graded_by: Grading = "body"
    results: list[Result] = field(default_factory=list)
    waivers: Waivers = NO_WAIVERS
    beta_left_out: int = 0
    has_used_http: bool = True
    fuzzed: int = 0  # How many generated streams were graded. Only the failures are results.

    @property
    def has_tested(self) -> bool:
        return self.fuzzed > 0 or any(result.status != "skip" for result in self.results)

    @property
    def has_passed(self) -> bool:
        return self.has_tested and not any(result.fails_run for result in self.results)

    @property
    def conclusion(self) -> str:
        if fatal := sum(result.fails_run for result in self.results):
            return f"FAILED: {counted(fatal, 'required case')}"
        return "PASSED" if self.has_tested else "NOTHING TESTED: every case was skipped"

    @property
    def packages(self) -> str:
        return ", ".join(f"{name} {number}" for name, number in self.versions.items())

    def counts(self, level: str) -> Counter[Category]:
        return count(result for result in self.results if result.case.level == level)

    def scores(self) -> dict[Checks, tuple[int, int]]:
        """Of the required cases that check each thing, how many pass and how many there are."""
        required = [result for result in self.results if result.case.level == "required"]
        passed = Counter(result.case.checks for result in required if result.status == "pass")
        totals = Counter(result.case.checks for result in required)
        return {checks: (passed[checks], total) for checks, total in totals.items()}

    def waived(self) -> dict[str, int]:
        """Each waiver, with the number of cases in which it overlooked something."""
        used = [set(map(self.waivers.covering, one.verdict.waived)) for one in self.results]
        return {name: sum(name in names for names in used) for name in self.waivers.names()}

    def notes(self) -> list[str]:
        """All that makes this score mean less than it seems to."""
        notes = [
            f"{name} {'was ignored' if name.startswith('/') else 'were waived'} in {counted(cases)}"
            for name, cases in self.waived().items()
        ]
        if self.graded_by == "echo":
            notes.insert(0, "graded by the content that it sends back, which is an easier test")
        if self.beta_left_out:
            notes.append(f"--no-beta left out {counted(self.beta_left_out)}")
        if not self.has_used_http and any(one.case.needs_http for one in self.results):
            notes.append("it never called base_url, so how it reads a connection went untested")
        if known := sum(result.is_known and result.has_failed for result in self.results):
            notes.append(f"{counted(known)} failed as listed among the known failures")
        return notes

    def repeat(self, result: Result) -> str:
        """The command that runs this case alone."""
        return f"{self.invocation} --case {quote(result.case.name)}"


def count(results: Iterable[Result]) -> Counter[Category]:
    return Counter(result.category for result in results)


def counted(number: int, noun: str = "case") -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def shortened(lines: list[str]) -> list[str]:
    """The first line and the last few, each cut to a length that can be read."""
    kept = lines[:1] + lines[1:][-_SHOWN_LINES:]
    return [line[:_SHOWN_CHARACTERS] + "…" * (len(line) > _SHOWN_CHARACTERS) for line in kept]


def type_of(block: Any) -> str:
    """What a block, a turn or a tool is called in a list of them."""
    if isinstance(block, dict):
        block = block.get("type") or block.get("role") or block.get("name")
    return str(block)


def _at(value: Any, path: ValuePath) -> Any:
    return reduce(getitem, path, value)


def _in_full(found: Difference) -> str:
    expected, actual = (
        "(absent)" if value is ABSENT else json.dumps(value, ensure_ascii=False)
        for value in (found.expected, found.actual)
    )
    if len(expected + actual) < 80:  # Then the short form is whole, and shows hidden characters.
        expected, actual = found.shown()
    return f"{found.pointer}: expected {expected}, got {actual}"
