"""Run each adapter or the gateway in turn, with progress, and show its results."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.text import Text

from accumulator.cli.common import Failure, read_bytes, tell, write_text
from accumulator.cli.conform.options import Options
from accumulator.cli.conform.targets import targets
from accumulator.conformance.cases import Case, load_cases, save_case
from accumulator.conformance.gateway import gateway_checks
from accumulator.conformance.reports.terminal import terminal_report
from accumulator.conformance.results import Result, Run, shortened
from accumulator.conformance.selection import KnownFailures, select
from accumulator.conformance.session import Session, Untestable
from accumulator.wire.display import printable


def run_targets(options: Options) -> list[Run]:
    cases, beta_left_out = _chosen(options)
    known, runs = _read_known(options), []
    for run, opening in targets(options):
        runs.append(run)
        run.waivers, run.beta_left_out = options.waivers, beta_left_out
        try:
            with opening as session:
                run.graded_by = session.graded_by
                if options.fuzz:
                    _fuzz(run, session, options)
                else:
                    _run_cases(run, session, cases, known)
                run.has_used_http = session.has_used_http
        except Untestable as error:
            lines = str(error).split("\n")
            said = "\n".join(lines if options.verbose else shortened(lines))
            raise Failure(f"{run.name} cannot be tested: {said}") from error
        except KeyboardInterrupt:
            if run.results and not options.printed_reports:
                _show(terminal_report(run, verbose=options.verbose, is_finished=False))
            raise
        if options.known_failures and options.update_known:
            _update_known(run, known, options.known_failures)
        if not options.printed_reports and run.results:
            _show(terminal_report(run, verbose=options.verbose))
    return runs


def _chosen(options: Options) -> tuple[list[Case], int]:
    """The cases to run, and how many more there would be without --no-beta."""
    cases = load_cases(*options.folders)
    if options.gateway:
        cases = gateway_checks(cases, are_bundled=not options.folders)
    cases = select(cases, options.patterns, options.excluded, options.level)
    chosen = select(cases, no_beta=options.no_beta)
    return chosen, len(cases) - len(chosen)


def _run_cases(run: Run, session: Session, cases: list[Case], known: KnownFailures) -> None:
    with _progress() as progress:
        task = progress.add_task("", total=len(cases))
        for case in cases:
            progress.update(task, description=printable(case.name), completed=len(run.results))
            run.results.append(replace(session.run(case), is_known=case.name in known))
            if run.results[-1].status == "crash" and not progress.console.is_terminal:
                tell(f"[{len(run.results)}/{len(cases)}] {case.name}: crash")  # These are slow.


def _fuzz(run: Run, session: Session, options: Options) -> None:
    from accumulator.conformance.fuzz import fuzz  # Hypothesis is slow to load, and an extra.

    outcomes: list[str] = []
    with _progress() as progress:
        task = progress.add_task("streams tried", total=None)

        def attempt(case: Case) -> Result:
            progress.advance(task)
            outcomes.append((result := session.run(case)).status)
            run.fuzzed += result.status != "skip"
            return result

        level = options.level or "required"
        for result in fuzz(attempt, examples=options.examples, seed=options.seed, level=level):
            run.results.append(result)
            tell(f"Saved {save_case(result.case, options.save)}")
    skipped = f", {outcomes.count('skip')} skipped" * ("skip" in outcomes)
    found = f"faults found: {len(run.results)}" if run.results else "no fault found"
    tell(f"Tried {len(outcomes)} streams with --seed {options.seed}{skipped}; {found}")


def _read_known(options: Options) -> KnownFailures:
    file = options.known_failures
    if not file or (options.update_known and not Path(file).exists()):
        return KnownFailures()
    return KnownFailures.parse(read_bytes(file), file)


def _update_known(run: Run, known: KnownFailures, file: str) -> None:
    passed = {result.case.name for result in run.results if result.status == "pass"}
    failed = [result.case.name for result in run.results if result.has_failed]
    write_text(file, known.updated(passed, failed))
    run.results = [replace(result, is_known=result.has_failed) for result in run.results]


def _progress() -> Progress:
    console = Console(stderr=True)
    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}", markup=False)
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def _show(lines: Iterable[Text]) -> None:
    console = Console(soft_wrap=True)
    for line in lines:
        text = printable(line.plain).encode(console.encoding, "backslashreplace")
        line.plain = text.decode(console.encoding)
        console.print(line)
