"""Run each adapter or the gateway in turn, with progress, and show its results."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.text import Text

from accumulator.cli.common import Failure, read_bytes, tell, write_text
from accumulator.cli.conform.options import ConformOptions
from accumulator.cli.conform.targets import targets
from accumulator.conformance.candidate import Candidate, Untestable
from accumulator.conformance.cases import Case, load_cases, save_case
from accumulator.conformance.gateway import gateway_checks
from accumulator.conformance.reports.terminal import terminal_report
from accumulator.conformance.results import Result, Scorecard, shortened
from accumulator.conformance.selection import KnownFailures, select
from accumulator.wire.display import printable


def run_targets(options: ConformOptions) -> list[Scorecard]:
    cases, beta_left_out = _chosen(options)
    known, cards = _read_known(options), []
    for card, opening in targets(options):
        cards.append(card)
        card.waivers, card.beta_left_out = options.waivers, beta_left_out
        try:
            with opening as candidate:
                card.graded_by = candidate.graded_by
                if options.fuzz:
                    _fuzz(card, candidate, options)
                else:
                    _run_cases(card, candidate, cases, known)
                card.has_used_http = candidate.has_used_http
        except Untestable as error:
            lines = str(error).split("\n")
            said = "\n".join(lines if options.verbose else shortened(lines))
            raise Failure(f"{card.name} cannot be tested: {said}") from error
        except KeyboardInterrupt:
            if card.results and not options.printed_reports:
                _show(terminal_report(card, verbose=options.verbose, is_finished=False))
            raise
        if options.known_failures and options.update_known:
            _update_known(card, known, options.known_failures)
        if not options.printed_reports and card.results:
            _show(terminal_report(card, verbose=options.verbose))
    return cards


def _chosen(options: ConformOptions) -> tuple[list[Case], int]:
    """The cases to run, and how many more there would be without --no-beta."""
    cases = load_cases(*options.folders)
    if options.gateway:
        cases = gateway_checks(cases, are_bundled=not options.folders)
    cases = select(cases, options.patterns, options.excluded, options.level)
    chosen = select(cases, no_beta=options.no_beta)
    return chosen, len(cases) - len(chosen)


def _run_cases(
    card: Scorecard, candidate: Candidate, cases: list[Case], known: KnownFailures
) -> None:
    with _progress() as progress:
        task = progress.add_task("", total=len(cases))
        for case in cases:
            progress.update(task, description=printable(case.name), completed=len(card.results))
            card.results.append(replace(candidate.run(case), is_known=case.name in known))
            if card.results[-1].status == "crash" and not progress.console.is_terminal:
                tell(f"[{len(card.results)}/{len(cases)}] {case.name}: crash")  # These are slow.


def _fuzz(card: Scorecard, candidate: Candidate, options: ConformOptions) -> None:
    from accumulator.conformance.fuzz import fuzz  # Hypothesis is slow to load, and an extra.

    statuses: list[str] = []
    with _progress() as progress:
        task = progress.add_task("streams tried", total=None)

        def attempt(case: Case) -> Result:
            progress.advance(task)
            statuses.append((result := candidate.run(case)).status)
            card.fuzzed += result.status != "skip"
            return result

        level = options.level or "required"
        for result in fuzz(attempt, examples=options.examples, seed=options.seed, level=level):
            card.results.append(result)
            tell(f"Saved {save_case(result.case, options.save)}")
    skipped = f", {statuses.count('skip')} skipped" * ("skip" in statuses)
    found = f"bugs found: {len(card.results)}" if card.results else "no bug found"
    tell(f"Tried {len(statuses)} streams with --seed {options.seed}{skipped}; {found}")


def _read_known(options: ConformOptions) -> KnownFailures:
    file = options.known_failures
    if not file or (options.update_known and not Path(file).exists()):
        return KnownFailures()
    return KnownFailures.parse(read_bytes(file), file)


def _update_known(card: Scorecard, known: KnownFailures, file: str) -> None:
    passed = {result.case.name for result in card.results if result.status == "pass"}
    failed = [result.case.name for result in card.results if result.has_failed]
    write_text(file, known.updated(passed, failed))
    card.results = [replace(result, is_known=result.has_failed) for result in card.results]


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
