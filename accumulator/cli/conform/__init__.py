"""`accumulator conform`"""

import random
import sys
from pathlib import Path
from typing import Any

import click

from accumulator.cli.common import (
    FOUND_FAULT,
    Failure,
    exit_on_sigterm,
    header_option,
    json_option,
    say_json,
    write_text,
)
from accumulator.cli.conform.options import ConformOptions, check_call
from accumulator.cli.conform.running import run_targets
from accumulator.conformance.adapter import TIMEOUT
from accumulator.conformance.cases import CaseError
from accumulator.conformance.gateway import MODEL
from accumulator.conformance.peers import PEERS, PeerUnavailable
from accumulator.conformance.reports.data import json_report, junit_report
from accumulator.conformance.reports.matrix import html_report

_FILE = click.Path(dir_okay=False, writable=True, allow_dash=True)
_FOLDER = click.Path(file_okay=False, path_type=Path)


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
@click.option("--gateway", metavar="URL", help="Test the gateway at this base URL.")
@click.option(
    "--upstream-port",
    type=click.IntRange(1, 65535),
    metavar="N",
    help="The port on 127.0.0.1 that the gateway takes for Anthropic.",
)
@click.option("--model", default=MODEL, show_default=True, help="Ask the gateway for this model.")
@click.option("--api-key-env", metavar="NAME", help="The variable that holds the gateway's key.")
@header_option("Send this header to the gateway too.")
@click.option(
    "--case", "patterns", metavar="PATTERN", multiple=True, help="Run this case, folder or glob."
)
@click.option("--exclude", "excluded", metavar="PATTERN", multiple=True, help="Leave these out.")
@click.option("--level", type=click.Choice(["required", "advisory"]), help="Run only this level.")
@click.option("--no-beta", is_flag=True, help="Leave out the cases that need a beta header.")
@click.option(
    "--cases",
    "folders",
    metavar="DIR",
    type=_FOLDER,
    multiple=True,
    help="Run your own cases instead of ours.",
)
@click.option(
    "--known-failures",
    type=click.Path(dir_okay=False, allow_dash=True),
    help="The cases listed here do not fail the run.",
)
@click.option("--update-known", is_flag=True, help="Write this run's failures to that list.")
@click.option("--waive-nulls", is_flag=True, help="Pass an answer that only adds null fields.")
@click.option("--waive-defaults", is_flag=True, help='Likewise for null, "", 0, false, [] and {}.')
@click.option(
    "--ignore",
    "ignored",
    metavar="POINTER",
    multiple=True,
    help="Do not compare this place, such as '/content/*/caller'.",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 3600, min_open=True),
    metavar="SECONDS",
    default=TIMEOUT,
    show_default=True,
    help="Wait this long for each answer.",
)
@click.option("--fuzz", is_flag=True, help="Try generated streams; shrink and save what fails.")
@click.option(
    "--examples",
    type=click.IntRange(min=1),
    metavar="N",
    default=500,
    show_default=True,
    help="How many streams --fuzz tries.",
)
@click.option(
    "--seed", type=int, metavar="N", default=lambda: random.randrange(10**6), help="Repeat a fuzz."
)
@click.option(
    "--save",
    metavar="DIR",
    type=_FOLDER,
    default="cases",
    show_default=True,
    help="Where --fuzz saves.",
)
@json_option
@click.option("--junit", type=_FILE, help="Write a report in JUnit XML.")
@click.option("--html", type=_FILE, help="Write a page of cases by adapters.")
@click.option(
    "-v", "--verbose", is_flag=True, help="Show every failure and skip, with nothing cut."
)
def command(**values: Any) -> None:
    """Test an accumulator in any language, or a gateway.

    CMD is started once. For each case it reads a line of JSON from standard input,
    {"case": name, "sse": stream, "base_url": url}, and answers with one line:
    {"message": body}, {"error": text} or {"skip": reason}. The URL replays the same stream
    to a client that must use HTTP.

    A gateway gets each case from its upstream, which you set to http://127.0.0.1:N. The
    response that comes back and the request that arrived are both graded.

    Exits 1 if a required case fails, and 2 if nothing could be tested.

    \b
    Example:
      accumulator conform --command "node adapter.mjs" --html report.html
      accumulator conform --peer python-sdk --install --case tools
      accumulator conform --gateway http://127.0.0.1:4000 --upstream-port 8788
    """
    options = ConformOptions(**values)
    check_call(options)
    # An adapter is in a process group of its own, so it must be ended on the way out.
    try:
        with exit_on_sigterm():
            cards = run_targets(options)
    except (CaseError, PeerUnavailable) as error:
        raise Failure(str(error)) from error
    if options.as_json:
        say_json(json_report(cards) | ({"seed": options.seed} if options.fuzz else {}))
    for file, report in (options.junit, junit_report), (options.html, html_report):
        if file:
            write_text(file, report(cards))
    for card in cards:
        if not card.has_tested:
            raise Failure(f"{card.name} skipped every case, so nothing was tested")
    sys.exit(0 if all(card.has_passed for card in cards) else FOUND_FAULT)
