"""The `accumulator` command. Each subcommand is the `command` of the module of its name."""

import os
import sys
from importlib import import_module
from typing import Any

import click

from accumulator.cli.common import Failure, stream_failure
from accumulator.extras import MissingExtra
from accumulator.fold.errors import StreamError

COMMANDS = [
    "fold",
    "check",
    "explain",
    "split",
    "diff",
    "equivalence",
    "serve",
    "conform",
    "fixtures",
    "history",
]

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # As a shell reports SIGINT and SIGPIPE.


class _Commands(click.Group):
    """Imports only the subcommand that is called, and lets no traceback out for bad input."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"accumulator.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # For the last flush.
            ctx.exit(_PIPE_CLOSED)
        except OSError as error:
            raise Failure(
                f"{error.filename}: {error.strerror}" if error.filename else str(error)
            ) from error
        except MissingExtra as error:
            raise Failure(str(error)) from error
        except StreamError as error:
            raise stream_failure(error) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="message-accumulator")
def main() -> None:
    """Fold streamed Anthropic Messages responses into their unstreamed bodies.

    \b
    Example:
      curl -N ... | accumulator fold -

    \b
    Exit codes:
      0  all is well                   3  the stream is incomplete
      1  a check did not pass          4  the stream reports an error
      2  bad usage, or no access       5  the stream is invalid
                                       6  a comparison is inconclusive
    """
