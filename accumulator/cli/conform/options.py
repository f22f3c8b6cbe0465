"""What was asked for, and whether it goes together."""

from dataclasses import dataclass
from pathlib import Path

import click
from click.core import ParameterSource

from accumulator.conformance.cases import Level
from accumulator.conformance.peers import PEERS


@dataclass(frozen=True)
class Options:
    commands: tuple[str, ...]
    peers: tuple[str, ...]
    install: bool
    patterns: tuple[str, ...]
    excluded: tuple[str, ...]
    level: Level | None
    folders: tuple[Path, ...]
    known_failures: str | None
    update_known: bool
    waive_nulls: bool
    timeout: float
    fuzz: bool
    examples: int
    seed: int
    save: Path
    as_json: bool
    junit: str | None
    html: str | None
    verbose: bool

    @property
    def peer_names(self) -> list[str]:
        return list(dict.fromkeys(PEERS if "all" in self.peers else self.peers))

    @property
    def printed_reports(self) -> int:
        """How many reports go to standard output, in place of the one for people."""
        return [self.as_json, self.junit == "-", self.html == "-"].count(True)


def check_call(options: Options) -> None:
    adapters = len(options.peer_names) + len(options.commands)
    if not adapters:
        raise click.UsageError("name an adapter, with --command CMD or --peer NAME")
    if options.update_known and options.known_failures in (None, "-"):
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
    if options.printed_reports > 1:
        raise click.UsageError(
            "only one of --json, --junit - and --html - can have standard output"
        )
