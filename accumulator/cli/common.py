"""What the subcommands share: their input, their output and their exit codes."""

import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

import click

from accumulator.fold.errors import FailedStream, IncompleteStream, InvalidStream, StreamError
from accumulator.fold.values import MAX_DEPTH, MAX_MESSAGE_BYTES
from accumulator.wire import MAX_EVENT_BYTES
from accumulator.wire.display import json_text, printable
from accumulator.wire.document import parse_document

F = TypeVar("F", bound=Callable[..., Any])

FOUND_FAULT, WRONG_CALL = 1, 2
_ENDINGS = {IncompleteStream: 3, FailedStream: 4, InvalidStream: 5}
_HEADER = r"(?a)([\w-]+):[ \t]*([ -~]*?)[ \t]*"


class Failure(click.ClickException):
    """Ends the command with one line on standard error."""

    def __init__(self, message: str, exit_code: int = WRONG_CALL) -> None:
        super().__init__(printable(message))
        self.exit_code = exit_code  # type: ignore[misc]


def stream_failure(error: StreamError, file: str | None = None) -> Failure:
    exit_code = next(code for ending, code in _ENDINGS.items() if isinstance(error, ending))
    return Failure(f"{file}: " * bool(file) + f"{error.code}: {error}", exit_code)


def source_of(file: str) -> Path | IO[bytes]:
    """A file argument as a source; `-` is standard input."""
    return sys.stdin.buffer if file == "-" else Path(file)


def read_bytes(file: str) -> bytes:
    return sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()


def read_json(file: str, checked: Callable[[Any], Any] = lambda value: value) -> Any:
    """The JSON value in a file argument. `checked` may refuse it with a ValueError."""
    return parsed_json(file, read_bytes(file), checked)


def parsed_json(file: str, data: bytes, checked: Callable[[Any], Any] = lambda value: value) -> Any:
    try:
        return checked(parse_document(data))
    except ValueError as error:
        raise Failure(f"{file}: {error}") from error


def write_text(file: str, text: str) -> None:
    """Write to a file argument, and make its folder; `-` is standard output."""
    if file == "-":
        say(text, end="")
    else:
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).write_bytes(text.encode())


def say(text: str, end: str = "\n") -> None:
    """Write to standard output, in UTF-8 whatever the locale."""
    _write(printable(text) + end)


def say_json(value: object, *, one_line: bool = False) -> None:
    _write(json_text(value, in_one_line=one_line) + "\n")


def _write(text: str) -> None:
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()


def tell(text: str) -> None:
    """Write to standard error what is no part of the report, such as progress."""
    click.echo(printable(text), err=True)


json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
message_option = click.option(
    "--message",
    type=click.IntRange(min=1),
    metavar="N",
    help="Take only this response of a file that holds several; the first is 1.",
)


def header_option(help_text: str) -> Callable[[F], F]:
    def parse(context: click.Context, _: object, lines: tuple[str, ...]) -> dict[str, str]:
        found = [match for line in lines if (match := re.fullmatch(_HEADER, line))]
        if len(found) < len(lines):  # The line is not repeated, as it may hold a key.
            raise click.BadParameter("write a header as 'NAME: VALUE', in ASCII")
        return {match[1]: match[2] for match in found}

    return click.option(
        "--header", "headers", metavar="'K: V'", multiple=True, callback=parse, help=help_text
    )


def limit_options(command: F) -> F:
    for name, default, help_text in (
        ("--max-message-bytes", MAX_MESSAGE_BYTES, "Refuse a larger message."),
        ("--max-event-bytes", MAX_EVENT_BYTES, "Refuse a larger event."),
        ("--max-depth", MAX_DEPTH, "Refuse JSON that is nested more deeply."),
    ):
        option = click.option(
            name,
            type=click.IntRange(min=1),
            metavar="N",
            default=default,
            show_default=True,
            help=help_text,
        )
        command = option(command)
    return command


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Let `kill` unwind the stack, as Ctrl-C does."""
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
