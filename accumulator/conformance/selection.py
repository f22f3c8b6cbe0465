"""Which cases to run, and which are known to fail."""

import json
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path

from accumulator.conformance.cases import Case, CaseError


def matches(name: str, patterns: Iterable[str]) -> bool:
    """A pattern is the name of a case, a folder of cases, or a glob."""
    return any(
        name == pattern or name.startswith(pattern.rstrip("/") + "/") or fnmatchcase(name, pattern)
        for pattern in patterns
    )


def select(
    cases: Sequence[Case],
    patterns: Sequence[str] = (),
    excluded: Sequence[str] = (),
    level: str | None = None,
) -> list[Case]:
    """Raises a CaseError rather than let a misspelt pattern pass for a clean run."""
    for pattern in patterns:
        if not any(matches(case.name, [pattern]) for case in cases):
            names = {name for case in cases for name in (case.name, case.subject)}
            close = get_close_matches(pattern, names, n=1)
            hint = f"did you mean {close[0]!r}?" if close else "a glob such as '*tool*' may help"
            raise CaseError(f"no case matches {pattern!r}; {hint}")
    chosen = [
        case
        for case in cases
        if matches(case.name, patterns or ["*"])
        and not matches(case.name, excluded)
        and level in (None, case.level)
    ]
    if not chosen:
        raise CaseError("the filters leave no case to run")
    return chosen


def parse_known_failures(data: bytes, source: str | Path) -> list[str]:
    """One pattern a line; `#` begins a comment."""
    try:
        lines = data.decode(json.detect_encoding(data)).splitlines()
    except UnicodeError as error:
        raise CaseError(f"{source}: save the list as UTF-8: {error}") from error
    return [pattern for line in lines if (pattern := line.partition("#")[0].strip())]


def format_known_failures(names: Iterable[str]) -> str:
    heading = "# Cases that are known to fail. Delete a line once its case passes."
    return "".join(f"{line}\n" for line in [heading, *sorted(set(names))])
