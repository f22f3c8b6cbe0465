"""`accumulator explain`"""

import gc
import shutil
import sys
from pathlib import Path
from typing import Any

import click
import msgspec
from msgspec.structs import replace

from accumulator.captures import SavedResponse
from accumulator.cli.choosing import one_response, without_secrets
from accumulator.cli.common import (
    Failure,
    json_option,
    limit_options,
    message_option,
    say_json,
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
@message_option
@json_option
@limit_options
def command(file: str, out: str | None, message: int | None, as_json: bool, **limits: int) -> None:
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
    record = _trace(one_response(file, message, limits), Reader(strict=False, **limits))
    if out is not None:
        write_text(out, page(record, "standard input" if file == "-" else Path(file).name))
    if as_json:
        say_json(_as_json(record))
    elif out is None:
        _print(record)
    if record.error:
        raise stream_failure(record.error)


def _trace(response: SavedResponse | bytes, reader: Reader) -> Trace:
    if isinstance(response, bytes):
        return trace(response, reader)
    # Each step's text is found by its line in the response, and then gets the file's line.
    own_lines = range(1, len(response.content) + 2)
    record = trace([replace(without_secrets(response), lines=own_lines, fault=None)], reader)
    for step in record.steps:
        step.line = step.line and (response.file_line(step.line) or None)
        step.findings = [found._replace(line=step.line) for found in step.findings]
    if record.error:
        record.error.line = record.steps[-1].line
    if response.fault:
        record.error = response.placed(response.fault)
    return record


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
