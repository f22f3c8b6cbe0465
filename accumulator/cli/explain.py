"""`accumulator explain`"""

import gc
import shutil
import sys
from pathlib import Path
from typing import Any

import click
import msgspec

from accumulator.cli.common import (
    Failure,
    json_option,
    limit_options,
    say_json,
    source_of,
    stream_failure,
    write_text,
)
from accumulator.explain.page import page
from accumulator.explain.record import Step, Trace
from accumulator.explain.sentences import SENTENCES
from accumulator.explain.terminal import report
from accumulator.explain.trace import trace
from accumulator.reading.reader import Reader


@click.command("explain")
@click.argument("file", default="-")
@click.option("--html", "out", metavar="PAGE", help="Write a page to step through in a browser.")
@json_option
@limit_options
def command(file: str, out: str | None, as_json: bool, **limits: int) -> None:
    """Show what each event of a stream changed, and by which rule.

    The default is standard input. A faulty stream is explained up to its fault, and then
    the exit code is that of `fold`.

    \b
    Example:
      accumulator explain reply.sse --html reply.html
    """
    if out == "-" and as_json:
        raise click.UsageError("--html - and --json cannot both have standard output")
    if out and "-" not in (file, out) and Path(out).exists() and Path(out).samefile(file):
        raise Failure(f"{out}: the page would overwrite the stream")
    gc.set_threshold(100_000)  # A record only grows; to search it for cycles doubles the time.
    record = trace(source_of(file), Reader(strict=False, **limits))
    if out is not None:
        write_text(out, page(record, "standard input" if file == "-" else Path(file).name))
    if as_json:
        say_json(_as_json(record))
    elif out is None:
        _print(record)
    if record.error:
        raise stream_failure(record.error)


def _print(record: Trace) -> None:
    text = "\n".join(report(record, shutil.get_terminal_size(fallback=(100, 24)).columns))
    # Not `say`, which would escape the styles. The bytes are UTF-8 whatever the locale.
    click.echo((text if sys.stdout.isatty() else click.unstyle(text)).encode())


def _as_json(record: Trace) -> dict[str, Any]:
    return {
        "ending": record.ending,
        "steps": list(map(_step_as_json, record.steps)),
        "blocks": msgspec.to_builtins(record.blocks),
        "message": record.message,
    }


def _step_as_json(step: Step) -> dict[str, Any]:
    number, sentence = SENTENCES[step.rule]
    return msgspec.structs.asdict(step) | {
        "rule": {"name": step.rule, "number": number, "sentence": sentence},
        "changes": msgspec.to_builtins(step.changes),
        "preview_changes": msgspec.to_builtins(step.preview_changes),
        "findings": [found._asdict() for found in step.findings],
    }
