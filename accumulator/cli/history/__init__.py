"""`accumulator history`"""

import re
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

import accumulator.history as library
from accumulator.cli.common import (
    Failure,
    json_option,
    message_option,
    say,
    say_json,
)
from accumulator.cli.history.requests import check, repair
from accumulator.cli.history.transcript import transcript
from accumulator.history import HistoryError, export_lines, total_usage
from accumulator.history.turn import as_object

if TYPE_CHECKING:
    from accumulator.history import History

_PASSWORD = re.compile(r"(?<=:)(?!//)[^\s']+(?=@)|(?<=password=)[^\s&']+")


class _HistoryCommands(click.Group):
    """A URL that was typed in the wrong place may be quoted in any error, so each is screened."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.ClickException as error:
            error.message = _screened(error.message)  # type: ignore[misc]
            raise
        except (HistoryError, ValueError) as error:
            raise Failure(_screened(str(error))) from None
        except FileNotFoundError as error:
            raise Failure(_screened(f"{error.filename}: {error.strerror}")) from None


def _screened(message: str) -> str:
    return _PASSWORD.sub("***", message)


@click.group("history", cls=_HistoryCommands)
def command() -> None:
    """Work on stored chats, or check and repair any request.

    STORE is the path of a SQLite file, or a postgresql:// URL. Only `import` creates one.

    \b
    Example:
      accumulator history show chat.db trip
    """


@command.command("list")
@click.argument("store")
@json_option
def list_conversations(store: str, as_json: bool) -> None:
    """List the conversations in a store, with their turns and tokens.

    \b
    Example:
      accumulator history list chat.db
    """
    with library.History(store, create=False) as history:
        rows: list[dict[str, Any]] = [
            one._asdict() | {"usage": history.usage(one.name)} for one in history.conversations()
        ]
    if as_json:
        say_json({"conversations": rows})
        return
    layout = "{:>6}  {:>10}  {:>10}  {:20}  {}"
    say(layout.format("turns", "tokens in", "tokens out", "last turn", "conversation"))
    for row in rows:
        tokens = _tokens_in(row["usage"]), row["usage"]["output_tokens"]
        when, name = row["updated_at"][:19] + "Z", row["name"].replace("\n", "\\n")
        say(layout.format(row["length"], *tokens, when, name))


@command.command()
@click.argument("store")
@click.argument("conversation")
@click.option("--full", is_flag=True, help="Do not shorten long tool inputs and results.")
@click.option("--messages", "to_send", is_flag=True, help="Print the next request's messages.")
@json_option
def show(store: str, conversation: str, full: bool, to_send: bool, as_json: bool) -> None:
    """Print a conversation as a transcript. It notes what is changed for sending.

    \b
    Example:
      accumulator history show chat.db trip
    """
    with library.History(store, create=False) as history:
        running, turns = history.running(conversation), history.turns(conversation)
        if not (running or turns):
            _check_exist(history, [conversation])
    sent = library.replay(turns)
    if to_send:
        say_json(sent.messages)
    elif as_json:
        say_json(
            {
                "conversation": conversation,
                "turns": [as_object(turn) for turn in turns],
                "running": [as_object(turn) for turn in running],
                "changes": [change._asdict() for change in sent.changes],
                "usage": total_usage(turns),
            }
        )
    else:
        say("\n\n".join(transcript(turns + running, sent.changes, full=full)))


@command.command()
@click.argument("store")
@click.argument("conversations", nargs=-1)
@click.option("--json", "as_json", is_flag=True, hidden=True)  # The lines are always JSON.
def export(store: str, conversations: tuple[str, ...], as_json: bool) -> None:
    """Print conversations as JSON lines, with nothing left out. The default is all of them.

    \b
    Example:
      accumulator history export chat.db trip > trip.jsonl
    """
    with library.History(store, create=False) as history:
        _check_exist(history, conversations)
        for line in export_lines(history, *dict.fromkeys(conversations)):
            say(line)


@command.command()
@click.argument("store")
@click.argument("conversations", nargs=-1, required=True)
@json_option
def delete(store: str, conversations: tuple[str, ...], as_json: bool) -> None:
    """Delete conversations for good. Their forks stay whole.

    If one of the names is unknown, nothing is deleted.

    \b
    Example:
      accumulator history delete chat.db trip
    """
    with library.History(store, create=False) as history:
        _check_exist(history, [name for name in conversations if not history.running(name)])
        deleted = [name for name in conversations if history.delete(name)]
    if as_json:
        say_json({"deleted": deleted})
    else:
        say("\n".join(f"{name}: deleted" for name in deleted))


@command.command("import")
@click.argument("store")
@click.argument("files", nargs=-1)
@click.option("--into", metavar="NAME", help="The conversation; by default, named after each file.")
@message_option
@json_option
def import_files(
    store: str, files: tuple[str, ...], into: str | None, message: int | None, as_json: bool
) -> None:
    """Add turns to a store.

    Each file is an export, messages, a request, a captured stream, a cassette, a HAR file or
    a log of Claude Code. The default is standard input. A stream that ends badly is stored as
    an interrupted turn, and exits 3, 4 or 5.

    \b
    Example:
      accumulator history import chat.db reply.sse --into trip
    """
    from accumulator.cli.history import importing

    imports = importing.read_imports(files or ("-",), into, message)
    with library.History(store) as history:
        added = importing.store(history, imports)
    sys.exit(importing.report(imports, added, as_json))


command.add_command(check)
command.add_command(repair)


def _check_exist(history: "History", names: Iterable[str]) -> None:
    for name in names:
        if [one.name for one in history.conversations(prefix=name, limit=1)] != [name]:
            raise Failure(f"there is no conversation {name!r}; `history list` names them all")


def _tokens_in(usage: dict[str, Any]) -> int:
    """`input_tokens` alone leaves out what was read from the cache or written to it."""
    return sum(
        count for key, count in usage.items() if key.endswith("input_tokens") and type(count) is int
    )
