"""`accumulator check`"""

import sys
from typing import Any

import click

from accumulator import Finding, check
from accumulator.cli.choosing import picked
from accumulator.cli.common import (
    FOUND_FAULT,
    WRONG_CALL,
    Failure,
    json_option,
    limit_options,
    message_option,
    say,
    say_json,
    source_of,
)


@click.command("check")
@click.argument("files", nargs=-1)
@click.option("--all", "is_log", is_flag=True, help="Allow several messages in a file.")
@message_option
@json_option
@limit_options
def command(
    files: tuple[str, ...], is_log: bool, message: int | None, as_json: bool, **limits: int
) -> None:
    """Say what is wrong with a stream, and where.

    Each finding comes with advice on the fix. Of a cassette, a HAR file or a log of Claude
    Code, each response is checked. The default is standard input. Exits 1 if anything is
    found, and 2 if a file cannot be read.

    \b
    Example:
      curl -N ... | accumulator check
    """
    reports: list[dict[str, Any]] = []
    exit_code = 0
    for file in files or ("-",):
        try:
            source = [picked(source_of(file), message, limits)] if message else source_of(file)
            findings = check(source, log=is_log and not message, **limits)
        except OSError as error:  # The other files are still worth checking.
            Failure(f"{file}: {error.strerror}").show()
            reports.append({"file": file, "error": error.strerror})
            exit_code = WRONG_CALL
            continue
        exit_code = max(exit_code, FOUND_FAULT if findings else 0)
        reports.append({"file": file, "findings": [finding._asdict() for finding in findings]})
        if not as_json:
            say("\n".join(_describe(file, finding) for finding in findings) or f"{file}: ok")
    if as_json:
        say_json({"files": reports})
    sys.exit(exit_code)


def _describe(file: str, finding: Finding) -> str:
    place = f"{file}:{finding.line}" if finding.line else file
    event = f" event {finding.event_number}:" if finding.event_number else ""
    return f"{place}:{event} {finding.code}: {finding.detail}\n    {finding.advice}"
