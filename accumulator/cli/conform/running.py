"""Run each adapter in turn, with progress, and show its results."""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.text import Text

from accumulator.cli.common import Failure, read_bytes, tell, write_text
from accumulator.cli.conform.options import Options
from accumulator.conformance.adapter import TIMEOUT, Launch
from accumulator.conformance.cases import Case, load_cases, save_case
from accumulator.conformance.peers import PEERS, own_launch
from accumulator.conformance.reports.terminal import terminal_report
from accumulator.conformance.results import Result, Run
from accumulator.conformance.selection import KnownFailures, select
from accumulator.conformance.session import BrokenAdapter, Session, open_session
from accumulator.live import printable


def run_adapters(options: Options) -> list[Run]:
    cases = select(load_cases(*options.folders), options.patterns, options.excluded, options.level)
    known = _read_known(options)
    targets = [_own(command, options) for command in options.commands]
    targets += [_peer(name, options) for name in options.peer_names]
    for run, launch in targets:
        try:
            with _session(run, launch, options) as session:
                if options.fuzz:
                    _fuzz(run, session, options)
                else:
                    _run_cases(run, session, cases, known)
        except KeyboardInterrupt:
            if run.results and not options.printed_reports:
                _show(terminal_report(run, verbose=options.verbose, is_finished=False))
            raise
        if options.known_failures and options.update_known:
            _update_known(run, known, options.known_failures)
        if not options.printed_reports and (run.results or not options.fuzz):
            _show(terminal_report(run, verbose=options.verbose or options.fuzz))
    return [run for run, _ in targets]


def _own(command: str, options: Options) -> tuple[Run, Launch]:
    return Run(command, _invocation(["--command", command], options)), own_launch(command)


def _peer(name: str, options: Options) -> tuple[Run, Launch]:
    peer = PEERS[name]
    if options.install and not peer.is_current():
        tell(f"Installing {name} in {peer.folder}")
        peer.install()
    if not (versions := peer.versions()):
        wanted = "all" if "all" in options.peers else name
        raise Failure(
            f"{name} is not installed in {peer.folder}. This installs it there:\n"
            f"  accumulator conform --peer {wanted} --install"
        )
    return Run(name, _invocation(["--peer", name], options), versions), peer.launch()


def _invocation(words: list[str], options: Options) -> str:
    """The options that a repeat of one case needs."""
    for folder in [options.save] if options.fuzz else options.folders:
        words += ["--cases", str(folder)]
    words += ["--waive-nulls"] * options.waive_nulls
    words += ["--timeout", f"{options.timeout:g}"] * (options.timeout != TIMEOUT)
    return shlex.join(["accumulator", "conform", *words])


@contextmanager
def _session(run: Run, launch: Launch, options: Options) -> Iterator[Session]:
    try:
        with open_session(
            launch, timeout=options.timeout, waive_nulls=options.waive_nulls
        ) as session:
            run.is_echoed = session.is_echoed
            if session.warning:
                tell(f"Warning: {run.name}: {session.warning}")
            yield session
    except BrokenAdapter as error:
        raise Failure(f"{run.name} does not work as an adapter: {error}") from error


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
