"""What was asked for, and whether it goes together."""

from dataclasses import dataclass
from pathlib import Path

import click
from click.core import ParameterSource

from accumulator.conformance.cases import Level
from accumulator.conformance.peers import PEERS
from accumulator.conformance.waivers import Waivers


@dataclass(frozen=True)
class ConformOptions:
    commands: tuple[str, ...]
    peers: tuple[str, ...]
    install: bool
    gateway: str | None
    upstream_port: int | None
    model: str
    api_key_env: str | None
    headers: dict[str, str]
    patterns: tuple[str, ...]
    excluded: tuple[str, ...]
    level: Level | None
    no_beta: bool
    folders: tuple[Path, ...]
    known_failures: str | None
    update_known: bool
    waive_nulls: bool
    waive_defaults: bool
    ignored: tuple[str, ...]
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
    def waivers(self) -> Waivers:
        try:
            return Waivers(self.waive_nulls, self.waive_defaults, self.ignored)
        except ValueError as error:
            raise click.UsageError(f"--ignore: {error}") from error

    @property
    def printed_reports(self) -> int:
        """How many reports go to standard output, in place of the one for people."""
        return [self.as_json, self.junit == "-", self.html == "-"].count(True)


def check_call(options: ConformOptions) -> None:
    adapters = len(options.peer_names) + len(options.commands)
    if options.gateway is not None:
        if adapters:
            raise click.UsageError("--gateway takes no --command or --peer beside it")
        if not options.upstream_port:
            raise click.UsageError("--gateway needs --upstream-port N")
    elif not adapters:
        raise click.UsageError("name an adapter, with --command CMD or --peer NAME, or a --gateway")
    if options.update_known and options.known_failures in (None, "-"):
        raise click.UsageError("--update-known needs --known-failures FILE")
    if adapters > 1 and (options.fuzz or options.known_failures):
        raise click.UsageError("--fuzz and --known-failures take one adapter at a time")
    chosen = options.patterns or options.excluded or options.folders or options.known_failures
    if options.fuzz and (chosen or options.no_beta):
        raise click.UsageError("--fuzz makes its own cases, so it takes no list or filter of them")
    _refuse_without("--fuzz", options.fuzz, "examples", "seed", "save")
    for_gateways = "upstream_port", "model", "api_key_env", "headers"
    _refuse_without("--gateway", options.gateway is not None, *for_gateways)
    if options.install and not options.peers:
        raise click.UsageError("--install needs --peer NAME")
    if options.printed_reports > 1:
        raise click.UsageError(
            "only one of --json, --junit - and --html - can have standard output"
        )


def _refuse_without(needed: str, is_given: bool, *names: str) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        is_set = context.get_parameter_source(option.name or "") is not ParameterSource.DEFAULT
        if option.name in names and is_set and not is_given:
            raise click.UsageError(f"{option.opts[0]} needs {needed}")
