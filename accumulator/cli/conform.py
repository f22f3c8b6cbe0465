"""`accumulator conform`"""

import random
import shlex
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.text import Text

from accumulator.cli.common import FOUND_FAULT, Failure, json_option, say_json
from accumulator.conformance.adapter import TIMEOUT, Launch
from accumulator.conformance.cases import Case, CaseError, Level, load_cases, save_case
from accumulator.conformance.peers import PEERS, PeerUnavailable, own_launch
from accumulator.conformance.reports.data import json_report, junit_report
from accumulator.conformance.reports.matrix import html_report
from accumulator.conformance.reports.terminal import terminal_report
from accumulator.conformance.results import Result, Run
from accumulator.conformance.selection import KnownFailures, select
from accumulator.conformance.session import BrokenAdapter, Session, open_session
from accumulator.live import printable

_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)


@dataclass(frozen=True)
class _Options:
    commands: tuple[str, ...]
    peers: tuple[str, ...]
    install: bool
    patterns: tuple[str, ...]
    excluded: tuple[str, ...]
    level: Level | None
    folders: tuple[Path, ...]
    known_failures: Path | None
    update_known: bool
    waive_nulls: bool
    timeout: float
    fuzz: bool
    examples: int
    seed: int
    save: Path
    as_json: bool
    junit: Path | None
    html: Path | None
    verbose: bool


@click.command("conform")
@click.option("--command", "commands", metavar="CMD", multiple=True, help="Test this adapter.")
@click.option(
    "--peer",
    "peers",
    metavar="NAME",
    type=click.Choice([*PEERS, "all"]),
    multiple=True,
    help=f"Test a ready adapter: {', '.join(PEERS)} or all.",
)
@click.option("--install", is_flag=True, help="First install the peers, each in its own folder.")
@click.option(
    "--case", "patterns", metavar="PATTERN", multiple=True, help="Run this case, folder or glob."
)
@click.option("--exclude", "excluded", metavar="PATTERN", multiple=True, help="Leave these out.")
@click.option("--level", type=click.Choice(["required", "advisory"]), help="Run only this level.")
@click.option(
    "--cases", "folders", type=_FOLDER, multiple=True, help="Run your own cases instead of ours."
)
@click.option(
    "--known-failures",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="The cases listed here do not fail the run.",
)
@click.option("--update-known", is_flag=True, help="Write this run's failures to that list.")
@click.option("--waive-nulls", is_flag=True, help="Pass an answer that only adds null fields.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 3600, min_open=True),
    metavar="SECONDS",
    default=TIMEOUT,
    help=f"Wait this long for each answer (default {TIMEOUT:g}).",
)
@click.option("--fuzz", is_flag=True, help="Try generated streams; shrink and save what fails.")
@click.option(
    "--examples", type=click.IntRange(min=1), metavar="N", default=500, help="How many (500)."
)
@click.option("--seed", type=int, default=lambda: random.randrange(10**6), help="Repeat a fuzz.")
@click.option("--save", type=_FOLDER, default="cases", help="Where --fuzz saves (./cases).")
@json_option
@click.option("--junit", type=_FILE, help="Write a report in JUnit XML.")
@click.option("--html", type=_FILE, help="Write a page of cases by adapters.")
@click.option("-v", "--verbose", is_flag=True, help="Show every failure and skip in full.")
def command(**values: Any) -> None:
    """Test another accumulator, in any language.

    CMD is started once. For each case it reads a line of JSON from standard input,
    {"case": name, "sse": stream, "base_url": url}, and answers with one line:
    {"message": body}, {"error": text} or {"skip": reason}. The URL replays the same stream
    to a client that must use HTTP.

    Exits 1 if a required case fails, and 2 if the adapter does not work at all.

    \b
    Example:
      accumulator conform --command "node adapter.mjs" --html report.html
      accumulator conform --peer python-sdk --install --case tools
    """
    options = _Options(**values)
    # An adapter is in a process group of its own, so it must be ended on the way out.
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        runs = _conform(options)
    except (CaseError, PeerUnavailable) as error:
        raise Failure(str(error)) from error
    finally:
        signal.signal(signal.SIGTERM, before)
    if options.as_json:
        say_json(json_report(runs) | ({"seed": options.seed} if options.fuzz else {}))
    for path, report in (options.junit, junit_report), (options.html, html_report):
        if path:
            _write(path, report(runs))
    sys.exit(0 if all(run.has_passed for run in runs) else FOUND_FAULT)


def _conform(options: _Options) -> list[Run]:
    peers = list(dict.fromkeys(PEERS if "all" in options.peers else options.peers))
    _check_call(options, len(peers) + len(options.commands))
    cases = select(load_cases(*options.folders), options.patterns, options.excluded, options.level)
    known = _read_known(options)
    targets = [_own(command, options) for command in options.commands]
    targets += [_peer(name, options) for name in peers]
    for run, launch in targets:
        try:
            with _session(run, launch, options) as session:
                if options.fuzz:
                    _fuzz(run, session, options)
                else:
                    _run_cases(run, session, cases, known)
        except KeyboardInterrupt:
            if run.results and not options.as_json:
                _show(terminal_report(run, verbose=options.verbose, is_finished=False))
            raise
        if options.known_failures and options.update_known:
            _update_known(run, known, options.known_failures)
        if not options.as_json and (run.results or not options.fuzz):
            _show(terminal_report(run, verbose=options.verbose or options.fuzz))
    return [run for run, _ in targets]


def _check_call(options: _Options, adapters: int) -> None:
    if not adapters:
        raise click.UsageError("name an adapter, with --command CMD or --peer NAME")
    if options.update_known and str(options.known_failures or "-") == "-":
        raise click.UsageError("--update-known needs --known-failures FILE")
    if adapters > 1 and (options.fuzz or options.known_failures):
        raise click.UsageError("--fuzz and --known-failures take one adapter at a time")
    chosen = options.patterns or options.excluded or options.folders or options.known_failures
    if options.fuzz and chosen:
        raise click.UsageError("--fuzz makes its own cases, so it takes no list or filter of them")
    source = click.get_current_context().get_parameter_source
    for name in "examples", "seed", "save":
        if not options.fuzz and source(name) is not ParameterSource.DEFAULT:
            raise click.UsageError(f"--{name} needs --fuzz")
    if options.install and not options.peers:
        raise click.UsageError("--install needs --peer NAME")


def _own(command: str, options: _Options) -> tuple[Run, Launch]:
    return Run(command, _invocation(["--command", command], options)), own_launch(command)


def _peer(name: str, options: _Options) -> tuple[Run, Launch]:
    peer = PEERS[name]
    if options.install and not peer.is_current():
        _tell(f"Installing {name} in {peer.folder}")
        peer.install()
    if not (versions := peer.versions()):
        wanted = "all" if "all" in options.peers else name
        raise Failure(
            f"{name} is not installed in {peer.folder}. This installs it there:\n"
            f"  accumulator conform --peer {wanted} --install"
        )
    return Run(name, _invocation(["--peer", name], options), versions), peer.launch()


def _invocation(words: list[str], options: _Options) -> str:
    """The options that a repeat of one case needs."""
    for folder in [options.save] if options.fuzz else options.folders:
        words += ["--cases", str(folder)]
    words += ["--waive-nulls"] * options.waive_nulls
    words += ["--timeout", f"{options.timeout:g}"] * (options.timeout != TIMEOUT)
    return shlex.join(["accumulator", "conform", *words])


@contextmanager
def _session(run: Run, launch: Launch, options: _Options) -> Iterator[Session]:
    try:
        with open_session(
            launch, timeout=options.timeout, waive_nulls=options.waive_nulls
        ) as session:
            run.is_echoed = session.is_echoed
            if session.warning:
                _tell(f"Warning: {run.name}: {session.warning}")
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
                _tell(f"[{len(run.results)}/{len(cases)}] {case.name}: crash")  # These are slow.


def _fuzz(run: Run, session: Session, options: _Options) -> None:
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
            _tell(f"Saved {save_case(result.case, options.save)}")
    skipped = f", {outcomes.count('skip')} skipped" * ("skip" in outcomes)
    found = f"faults found: {len(run.results)}" if run.results else "no fault found"
    _tell(f"Tried {len(outcomes)} streams with --seed {options.seed}{skipped}; {found}")


def _read_known(options: _Options) -> KnownFailures:
    path = options.known_failures
    if not path or (options.update_known and not path.exists()):
        return KnownFailures()
    data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    return KnownFailures.parse(data, path)


def _update_known(run: Run, known: KnownFailures, path: Path) -> None:
    passed = {result.case.name for result in run.results if result.status == "pass"}
    failed = [result.case.name for result in run.results if result.has_failed]
    _write(path, known.updated(passed, failed))
    run.results = [replace(result, is_known=result.has_failed) for result in run.results]


def _progress() -> Progress:
    console = Console(stderr=True)
    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}", markup=False)
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def _tell(text: str) -> None:
    print(printable(text), file=sys.stderr)


def _show(lines: Iterable[Text]) -> None:
    console = Console(soft_wrap=True)
    for line in lines:
        text = printable(line.plain).encode(console.encoding, "backslashreplace")
        line.plain = text.decode(console.encoding)
        console.print(line)


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
