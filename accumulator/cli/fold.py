"""`accumulator fold`"""

import click

from accumulator import StreamError, accumulate, accumulate_all
from accumulator.cli.common import limit_options, say_json, source_of
from accumulator.cli.live_display import show_live
from accumulator.reading.reader import Reader


@click.command("fold")
@click.argument("file", default="-")
@click.option(
    "--all", "is_log", is_flag=True, help="Read a log of several messages; print one a line."
)
@click.option("--partial", is_flag=True, help="Print what arrived even if the stream ends badly.")
@click.option("--live", is_flag=True, help="Show the response on standard error as it arrives.")
@click.option("--strict", is_flag=True, help="Take any deviation for an invalid stream.")
@click.option("--json", "as_json", is_flag=True, hidden=True)  # The body is always JSON.
@limit_options
def command(
    file: str, is_log: bool, partial: bool, live: bool, strict: bool, as_json: bool, **limits: int
) -> None:
    """Print the body that a stream folds into.

    FILE holds server-sent events, JSON lines, a JSON array or Bedrock frames; the default
    is standard input. Exits 3 if the stream is incomplete, 4 if it reports an error and 5
    if it is invalid.

    \b
    Example:
      accumulator fold reply.sse > reply.json
    """
    if live and is_log:
        raise click.UsageError("--live shows one message, so it does not go with --all")
    source = source_of(file)
    try:
        if is_log:
            for body in accumulate_all(source, strict=strict, **limits):
                say_json(body, one_line=True)
        elif live:
            say_json(show_live(source, Reader(strict=strict, **limits)))
        else:
            say_json(accumulate(source, strict=strict, **limits))
    except StreamError as error:
        if partial and error.partial is not None:
            say_json(error.partial, one_line=is_log)
        raise
