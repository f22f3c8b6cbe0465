"""What the subcommands share: their input, their output and their exit codes."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, TypeVar

import click

from accumulator.fold.errors import FailedStream, IncompleteStream, InvalidStream, StreamError
from accumulator.fold.values import MAX_DEPTH
from accumulator.live import printable
from accumulator.wire import MAX_EVENT_BYTES
from accumulator.wire.document import parse_document

F = TypeVar("F", bound=Callable[..., Any])

FOUND_FAULT, WRONG_CALL = 1, 2
_ENDINGS = {IncompleteStream: 3, FailedStream: 4, InvalidStream: 5}


class Failure(click.ClickException):
    """Ends the command with one line on standard error."""

    def __init__(self, message: str, exit_code: int = WRONG_CALL) -> None:
        super().__init__(printable(message))
        self.exit_code = exit_code  # type: ignore[misc]


def stream_failure(error: StreamError) -> Failure:
    return Failure(f"{error.code}: {error}", _ENDINGS[type(error)])


def source_of(file: str) -> Path | IO[bytes]:
    """A file argument as a source; `-` is standard input."""
    return sys.stdin.buffer if file == "-" else Path(file)


def read_json(file: str) -> Any:
    """The JSON value in a file argument."""
    try:
        return parse_document(sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes())
    except ValueError as error:
        raise Failure(f"{file}: {error}") from error


def say(text: str, end: str = "\n") -> None:
    """Write to standard output, in UTF-8 whatever the locale."""
    output = sys.stdout.buffer
    output.write((printable(text) + end).encode())
    output.flush()


def say_json(value: object, *, one_line: bool = False) -> None:
    layout: dict[str, Any] = {"separators": (",", ":")} if one_line else {"indent": 2}
    say(json.dumps(value, ensure_ascii=False, **layout))


json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")


def limit_options(command: F) -> F:
    for name, default, help_text in (
        ("--max-event-bytes", MAX_EVENT_BYTES, "Refuse a larger event."),
        ("--max-depth", MAX_DEPTH, "Refuse JSON that is nested more deeply."),
    ):
        option = click.option(
            name, type=click.IntRange(min=1), default=default, show_default=True, help=help_text
        )
        command = option(command)
    return command
