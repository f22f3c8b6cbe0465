"""`accumulator diff`"""

import sys
from pathlib import Path

import click

from accumulator.cli.common import (
    Failure,
    json_option,
    read_json,
    say,
    say_json,
    source_of,
    stream_failure,
)
from accumulator.equivalence import compare, report
from accumulator.equivalence.comparison import checked_body
from accumulator.equivalence.pair import Pair, recorded_folders


@click.command("diff")
@click.argument("stream")
@click.argument("body", required=False)
@json_option
def command(stream: str, body: str | None, as_json: bool) -> None:
    """Compare what STREAM folds into with the unstreamed BODY.

    Types count, and only what a server draws anew each time is masked: ids, signatures
    and the like. Exits 1 if they differ, and 3 to 5 if the stream gives no body.

    In place of both, give a directory that `equivalence --record` wrote, to judge its
    pairs again.

    \b
    Example:
      accumulator diff reply.sse reply.json
    """
    if body is None:
        sys.exit(_diff_recorded(Path(stream), as_json))
    if stream == body == "-":
        raise click.UsageError("only one of STREAM and BODY can be standard input")
    if stream.endswith(".json") and body.endswith(".sse"):
        raise click.UsageError("the stream comes first, then the body")
    result = compare(source_of(stream), read_json(body, checked_body))
    if as_json:
        say_json(result.to_json())
    if result.fault:
        raise stream_failure(result.fault)
    if not as_json:
        say("\n".join(report.describe(stream, result)))
    sys.exit(report.exit_code({stream: result}))


def _diff_recorded(directory: Path, as_json: bool) -> int:
    if not directory.is_dir():
        raise click.UsageError("give a STREAM and a BODY, or a directory of recorded pairs")
    try:
        results = {
            name: Pair.load(folder).compare()
            for name, folder in recorded_folders(directory).items()
        }
    except ValueError as error:
        raise Failure(str(error)) from error
    if not results:
        raise Failure(f"{directory}: holds no pair that `equivalence --record` wrote")
    if as_json:
        say_json(report.to_json(results))
    else:
        for name, result in results.items():
            say("\n".join(report.describe(name, result)))
        say(report.summary(results))
    return report.exit_code(results)
