"""Which cases to run, and which are known to fail."""

from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path

from accumulator.conformance.cases import Case, CaseError
from accumulator.wire.document import to_text


class Patterns:
    """Each is the name of a case, a folder of cases, or a glob."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._names = {pattern.rstrip("/") for pattern in patterns}
        self._globs = [name for name in self._names if set(name) & set("*?[")]

    def __contains__(self, name: str) -> bool:
        folders_and_name = (name.rsplit("/", up)[0] for up in range(name.count("/") + 1))
        return not self._names.isdisjoint(folders_and_name) or any(
            fnmatchcase(name, glob) for glob in self._globs
        )


def select(
    cases: Sequence[Case],
    patterns: Sequence[str] = (),
    excluded: Sequence[str] = (),
    level: str | None = None,
    no_beta: bool = False,
) -> list[Case]:
    """Raises a CaseError rather than let a misspelt pattern pass for a clean run."""
    for pattern in patterns:
        one = Patterns([pattern])
        if not any(case.name in one for case in cases):
            names = {name for case in cases for name in (case.name, case.subject)}
            close = get_close_matches(pattern, names, n=1)
            hint = f"did you mean {close[0]!r}?" if close else "a glob such as '*tool*' may help"
            raise CaseError(f"no case matches {pattern!r}; {hint}")
    wanted, unwanted = Patterns(patterns or ["*"]), Patterns(excluded)
    chosen = [
        case
        for case in cases
        if case.name in wanted and case.name not in unwanted and level in (None, case.level)
        if not (no_beta and case.beta)
    ]
    if not chosen:
        raise CaseError("the filters leave no case to run")
    return chosen


class KnownFailures(Patterns):
    """A list of cases that are known to fail: one pattern a line, and `#` begins a comment."""

    def __init__(self, lines: Iterable[str] = ()) -> None:
        self._lines = list(lines)
        super().__init__(filter(None, map(_pattern, self._lines)))

    @classmethod
    def parse(cls, data: bytes, source: str | Path) -> "KnownFailures":
        try:
            return cls(to_text(data, "strict").splitlines())
        except UnicodeError as error:
            raise CaseError(f"{source}: save the list as UTF-8: {error}") from error

    def updated(self, passed: Collection[str], failed: Iterable[str]) -> str:
        """The text of the list after a run. Comments, globs and cases that were not run stay."""
        kept = [line for line in self._lines if _pattern(line) not in passed]
        return "".join(f"{line}\n" for line in kept + [name for name in failed if name not in self])


def _pattern(line: str) -> str:
    return line.partition("#")[0].strip()
