"""The report for people. What fails the run comes last, next to the totals."""

from collections.abc import Iterator

from rich.text import Text

from accumulator.conformance.results import ECHO_NOTE, OUTCOMES, Result, Run

_COLOURS = {"pass": "green", "nulls": "yellow", "wrong": "red", "crash": "magenta", "skip": "dim"}
_LISTED = 6


def terminal_report(run: Run, *, verbose: bool = False, is_finished: bool = True) -> Iterator[Text]:
    """Unless `verbose`, known failures and those that only add nulls are summed up."""
    verbose = verbose or len(run.results) == 1
    failures = [result for result in run.results if result.has_failed]
    new = [result for result in failures if not result.is_known]
    nulls = [] if verbose else [result for result in new if result.outcome == "nulls"]
    shown = failures if verbose else [result for result in new if result.outcome != "nulls"]
    if nulls:
        yield from _added_nulls(run, nulls)
    for result in sorted(shown, key=lambda result: result.fails_run):
        yield from _failure(result, run.repeat(result))
    if verbose:
        for result in run.results:
            if result.status == "skip":
                yield Text(f"SKIP {result.case.name}: {result.verdict.reason}", "dim")
    yield from _totals(run)
    yield _conclusion(run) if is_finished else Text("  INTERRUPTED", "bold yellow")


def _failure(result: Result, repeat: str) -> Iterator[Text]:
    label = "NULLS" if result.outcome == "nulls" else result.status.upper()
    level = result.case.level + ", known" * result.is_known
    colour = _COLOURS[result.outcome] if result.fails_run else "yellow"
    yield Text.assemble((label, f"bold {colour}"), " ", (result.case.name, "bold"), f" ({level})")
    yield from (Text(f"  {line}") for line in result.explanation())
    yield Text(f"  Repeat: {repeat}", "dim")
    yield Text()


def _added_nulls(run: Run, results: list[Result]) -> Iterator[Text]:
    """One stray null tends to be in every answer, and would bury the worse faults."""
    keys = sorted({str(found.path[-1]) for result in results for found in result.differences})
    yield Text.assemble(("NULLS", "bold yellow"), f" in {_cases(len(results))}, otherwise right")
    yield Text(f"  Keys that the stream does not hold were added as null: {_some(keys)}")
    yield Text("  --waive-nulls lets these pass, and --verbose shows each.")
    yield Text(f"  Repeat: {run.repeat(results[0])}", "dim")
    yield Text()


def _totals(run: Run) -> Iterator[Text]:
    yield Text.assemble((run.name, "bold"), f" ({run.packages})" if run.versions else "")
    if run.is_echoed:
        yield Text(f"  {ECHO_NOTE}")
    for level in "required", "advisory":
        if counts := run.counts(level):
            parts = [
                Text(f"{counts[outcome]} {label}", _COLOURS[outcome])
                for outcome, label in OUTCOMES.items()
                if counts[outcome]
            ]
            yield Text(f"  {level}: ") + Text(", ").join(parts)
    if waived := sum(result.is_waived for result in run.results):
        yield Text(f"  added nulls were waived in {_cases(waived)}")
    known = [result for result in run.results if result.is_known]
    if failing := sum(result.has_failed for result in known):
        yield Text(f"  {_cases(failing)} failed as listed among the known failures")
    if mended := [result.case.name for result in known if result.status == "pass"]:
        yield Text(f"  listed as known failures, but passing: {_some(mended)}", "yellow")


def _conclusion(run: Run) -> Text:
    if fatal := sum(result.fails_run for result in run.results):
        return Text(f"  FAILED: {_cases(fatal, 'required ')}", "bold red")
    if all(result.status == "skip" for result in run.results):
        return Text("  NOTHING TESTED: every case was skipped", "bold yellow")
    return Text("  PASSED", "bold green")


def _cases(number: int, kind: str = "") -> str:
    return f"{number} {kind}case{'s' * (number != 1)}"


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more
