"""`accumulator split`"""

import click

from accumulator.cli.common import Failure, read_json, say
from accumulator.fold.values import encode_json
from accumulator.wire import to_sse
from accumulator.wire.to_events import FRAGMENT_SIZE, to_events


@click.command("split")
@click.argument("body", default="-")
@click.option(
    "--fragment-size",
    type=click.IntRange(min=1),
    metavar="N",
    default=FRAGMENT_SIZE,
    show_default=True,
    help="The most characters in one delta.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one event a line, as JSON.")
def command(body: str, fragment_size: int, as_json: bool) -> None:
    """Print a body as a stream that folds into it.

    BODY is a JSON file that holds an unstreamed response; the default is standard input.
    The stream is written as server-sent events.

    \b
    Example:
      accumulator split reply.json --fragment-size 4 > reply.sse
    """
    try:
        events = to_events(read_json(body), fragment_size=fragment_size)
    except Failure as failure:
        hint = "; if it is a stream, `fold` gives its body" if "not JSON" in failure.message else ""
        raise Failure(failure.message + hint) from failure
    except ValueError as error:
        raise Failure(f"{body}: {error}") from error
    stream = b"".join(encode_json(event) + b"\n" for event in events) if as_json else to_sse(events)
    say(stream.decode(), end="")
