"""The report for people: the failures, and then the totals."""

from collections.abc import Iterator

from rich.text import Text

from accumulator.conformance.causes import Group, by_cause
from accumulator.conformance.results import OUTCOMES, Result, Run, counted

_COLOURS = {"pass": "green", "wrong": "red", "crash": "magenta", "skip": "dim"}
_OPTIONS = {"nulls": "--waive-nulls", "defaults": "--waive-defaults"}
_FEW_FAILURES, _SHOWN_CAUSES, _SHOWN_NAMES, _EXAMPLE_WIDTH = 3, 14, 6, 200


def terminal_report(run: Run, *, verbose: bool = False, is_finished: bool = True) -> Iterator[Text]:
    """Unless `verbose`, known failures are only counted, and many others are grouped by cause."""
    shows_all = verbose or len(run.results) == 1
    failures = [one for one in run.results if one.has_failed and (shows_all or not one.is_known)]
    if verbose or run.fuzzed or len(failures) <= _FEW_FAILURES:
        for result in sorted(failures, key=lambda result: result.fails_run):
            yield from _failure(result, run.repeat(result), verbose)
    else:
        yield from _causes(run, by_cause(failures))
    for result in run.results if shows_all else ():
        if result.status == "skip":
            yield Text(f"SKIP {result.case.name}: {result.verdict.reason}", "dim")
    yield from _totals(run, verbose)
    if is_finished:
        yield Text(f"  {run.conclusion}", "bold green" if run.has_passed else "bold red")
    else:
        yield Text("  INTERRUPTED", "bold yellow")


def _failure(result: Result, repeat: str, whole: bool) -> Iterator[Text]:
    level = result.case.level + ", known" * result.is_known
    yield Text.assemble(_label(result), " ", (result.case.name, "bold"), f" ({level})")
    yield from (Text(f"  {line}") for line in result.explanation(whole=whole))
    if option := _OPTIONS.get(result.outcome):
        yield Text(f"  {option} lets this pass.")
    yield Text(f"  Repeat: {repeat}", "dim")
    yield Text()


def _causes(run: Run, groups: list[Group]) -> Iterator[Text]:
    """Two lines for each: the cause, and its clearest example."""
    for group in groups[:_SHOWN_CAUSES]:
        example, advisory = group.results[0], len(group.results) - group.required
        levels = {"required": group.required, "advisory": advisory}
        numbers = ", ".join(f"{number} {level}" for level, number in levels.items() if number)
        title = (_some(group.causes, 2, "; "), "bold")
        option = (
            f"; {_OPTIONS[example.outcome]} lets these pass" if example.outcome in _OPTIONS else ""
        )
        yield Text.assemble(_label(example), " ", title, f" ({numbers}{option})")
        line = Text(f"  {example.case.name}: {group.detail}")
        line.truncate(_EXAMPLE_WIDTH, overflow="ellipsis")
        yield line
    if others := groups[_SHOWN_CAUSES:]:
        required = sum(group.required > 0 for group in others)
        yield Text(
            f"and {counted(len(others), 'rarer cause')}, {required} of them in required cases"
        )
    yield Text("--verbose shows each failure, and --html FILE writes a page of them.", "dim")
    yield Text(f"Repeat: {run.repeat(groups[0].results[0])}", "dim")
    yield Text()


def _label(result: Result) -> tuple[str, str]:
    colour = _COLOURS.get(result.outcome, "yellow") if result.fails_run else "yellow"
    return result.outcome.upper(), f"bold {colour}"


def _totals(run: Run, verbose: bool) -> Iterator[Text]:
    yield Text.assemble((run.name, "bold"), f" ({run.packages})" if run.versions else "")
    for level in "required", "advisory":
        if counts := run.counts(level):
            parts = [
                Text(f"{counts[outcome]} {label}", _COLOURS.get(outcome, "yellow"))
                for outcome, label in OUTCOMES.items()
                if counts[outcome]
            ]
            yield Text(f"  {level}: ") + Text(", ").join(parts)
    if run.graded_by == "gateway":
        scores = [f"{name} {passed}/{total}" for name, (passed, total) in run.scores().items()]
        yield Text(f"  required, by what is checked: {', '.join(scores) or 'none'}")
    yield from (Text(f"  {note}") for note in run.notes())
    if mended := [one.case.name for one in run.results if one.is_known and one.status == "pass"]:
        names = _some(mended, len(mended) if verbose else _SHOWN_NAMES)
        yield Text(f"  listed as known failures, but passing: {names}", "yellow")


def _some(names: list[str], most: int, separator: str = ", ") -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return separator.join(names[:most]) + more
