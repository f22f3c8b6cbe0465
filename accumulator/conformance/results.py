"""What came of each case, and of a whole run."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from shlex import quote
from typing import Any, Literal

from accumulator.conformance.cases import Case
from accumulator.conformance.judge import Status, Verdict, is_added_null
from accumulator.equivalence.difference import ABSENT, Difference

# The statuses, with the answers that only add nulls counted apart from the other wrong ones.
Outcome = Literal["pass", "nulls", "wrong", "crash", "skip"]
OUTCOMES: dict[Outcome, str] = {
    "pass": "pass",
    "nulls": "added nulls",
    "wrong": "lost or wrong data",
    "crash": "crash",
    "skip": "skip",
}
ECHO_NOTE = "graded by the content that it sends back, which is an easier test"

_SHOWN_DIFFERENCES, _SHOWN_LINES = 4, 14


@dataclass(frozen=True)
class Result:
    case: Case
    verdict: Verdict
    seconds: float = 0
    waive_nulls: bool = False
    is_known: bool = False  # Listed among the known failures.

    @property
    def is_waived(self) -> bool:
        return self.waive_nulls and self.verdict.only_added_nulls

    @property
    def status(self) -> Status:
        return "pass" if self.is_waived else self.verdict.status

    @property
    def outcome(self) -> Outcome:
        return "nulls" if self.status == "wrong" and self.verdict.only_added_nulls else self.status

    @property
    def has_failed(self) -> bool:
        return self.status in ("wrong", "crash")

    @property
    def fails_run(self) -> bool:
        return self.has_failed and self.case.level == "required" and not self.is_known

    @property
    def differences(self) -> list[Difference]:
        """The smallest diff: added nulls are left out where there is worse."""
        found = self.verdict.differences
        return [difference for difference in found if not is_added_null(difference)] or list(found)

    def block_types(self) -> tuple[list[str], list[str]]:
        """The types of the blocks that were expected, and of those that came."""
        body = (self.verdict.nearest and self.verdict.nearest.message) or {}
        expected = list(map(_type_of, body.get("content") or []))
        actual = dict(enumerate(expected))
        for found in self.verdict.differences:
            match found.path:
                case ("content", int(position)) if found.actual is ABSENT:
                    del actual[position]
                case ("content", int(position)):
                    actual[position] = _type_of(found.actual)
                case ("content", int(position), "type") if found.actual is not ABSENT:
                    actual[position] = str(found.actual)
        return expected, list(actual.values())

    def details(self) -> list[str]:
        """What went wrong, in a few lines. They quote the adapter, so escape them for output."""
        differences = self.differences
        lines = list(map(str, differences)) or self.verdict.reason.split("\n")[:_SHOWN_LINES]
        expected, actual = self.block_types()
        if expected != actual:  # Then all after the first stray block differs, to no purpose.
            blocks = f"/content: expected [{', '.join(expected)}], got [{', '.join(actual)}]"
            lines = [blocks, *(str(one) for one in differences if one.path[0] != "content")]
        if differences and len(lines) > _SHOWN_DIFFERENCES + 1:
            lines[_SHOWN_DIFFERENCES:] = [f"and {len(lines) - _SHOWN_DIFFERENCES} more"]
        return [line if len(line) <= 400 else line[:400] + "…" for line in lines]

    def explanation(self) -> list[str]:
        """The point of the case, its rule, and what went wrong."""
        rule = self.case.rule and f"Rule: {self.case.rule}"
        return [line for line in (self.case.about, rule, *self.details()) if line]


@dataclass
class Run:
    """One adapter's results. `invocation` is the shell command that `--case` can be added to."""

    name: str
    invocation: str
    versions: dict[str, str] = field(default_factory=dict)
    is_echoed: bool = False
    results: list[Result] = field(default_factory=list)

    @property
    def has_passed(self) -> bool:
        return not any(result.fails_run for result in self.results)

    @property
    def packages(self) -> str:
        return ", ".join(f"{name} {number}" for name, number in self.versions.items())

    def counts(self, level: str) -> Counter[Outcome]:
        return count(result for result in self.results if result.case.level == level)

    def repeat(self, result: Result) -> str:
        """The command that runs this case alone."""
        return f"{self.invocation} --case {quote(result.case.name)}"


def count(results: Iterable[Result]) -> Counter[Outcome]:
    return Counter(result.outcome for result in results)


def _type_of(block: Any) -> str:
    return str(block.get("type") if isinstance(block, dict) else block)
