"""`accumulator fold`"""

import sys
from pathlib import Path

import click

from accumulator import StreamError
from accumulator.cli.common import (
    limit_options,
    message_option,
    say_json,
    source_of,
    stream_failure,
    tell,
)
from accumulator.reading.reader import Reader
from accumulator.sources import Source


@click.command("fold")
@click.argument("file", default="-")
@click.option(
    "--all", "is_log", is_flag=True, help="Read each message of the file; print one a line."
)
@message_option
@click.option("--partial", is_flag=True, help="Print what arrived even if the stream ends badly.")
@click.option("--live", is_flag=True, help="Show the response on standard error as it arrives.")
@click.option("--strict", is_flag=True, help="Take any deviation for an invalid stream.")
@click.option("--json", "as_json", is_flag=True, hidden=True)  # The body is always JSON.
@limit_options
def command(
    file: str,
    is_log: bool,
    message: int | None,
    partial: bool,
    live: bool,
    strict: bool,
    as_json: bool,
    **limits: int,
) -> None:
    """Print the body that a stream folds into.

    FILE holds server-sent events, JSON lines, a JSON array or Bedrock frames, or is a
    cassette, a HAR file or a log of Claude Code; the default is standard input. Exits 3 if
    the stream is incomplete, 4 if it reports an error and 5 if it is invalid.

    \b
    Example:
      accumulator fold reply.sse > reply.json
    """
    if is_log and (live or message):
        option = "--live shows" if live else "--message picks"
        raise click.UsageError(f"{option} one message, so it does not go with --all")
    if is_log:
        sys.exit(_fold_all(file, partial, strict, limits))
    source: Source = source_of(file)
    if message:
        from accumulator.cli.choosing import picked

        source = [picked(source, message, limits)]
    reader = Reader(strict=strict, **limits)
    try:
        if live:
            from accumulator.cli.live_display import show_live

            say_json(show_live(source, reader))
        else:
            say_json(reader.read(source))
    except StreamError as error:
        if partial and error.partial is not None:
            say_json(error.partial)
        if error.code != "second_message" or reader.saved:
            raise
        from accumulator.cli.choosing import first_responses, several

        if reader.exchanges:
            raise several(error, reader.exchanges.responses) from error
        can_reread = file != "-" and Path(file).is_file()
        raise several(error, first_responses(source, limits) if can_reread else []) from error


def _fold_all(file: str, partial: bool, strict: bool, limits: dict[str, int]) -> int:
    """Returns the exit code of the first fault."""
    from accumulator.reading.log_reader import LogReader

    reader, exit_code, is_empty = LogReader(strict=strict, **limits), 0, True
    for outcome in reader.outcomes(source_of(file)):
        is_empty = False
        if outcome.message is not None and (partial or not outcome.fault):
            say_json(outcome.message, one_line=True)
        if outcome.fault:
            failure = stream_failure(outcome.fault)
            is_placed = reader.exchanges or not outcome.number
            tell(
                f"Error: {failure.message}"
                + ("" if is_placed else f"; in message {outcome.number}")
            )
            exit_code = exit_code or failure.exit_code
    if is_empty:
        tell(f"Note: {reader.why_empty}")
    return exit_code
