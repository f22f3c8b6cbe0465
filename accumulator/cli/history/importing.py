"""Tell what kind of file `history import` was given, and read all of it before storing any."""

import gc
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from msgspec.structs import replace

from accumulator.captures.opener import needs_opening
from accumulator.cli.choosing import chosen, picked
from accumulator.cli.common import Failure, read_bytes, say, say_json, stream_failure, tell
from accumulator.cli.history.captured import Captured, of_exchanges, of_session, reply_turn
from accumulator.fold.errors import InvalidStream, StreamError
from accumulator.fold.values import encode_json
from accumulator.history.errors import HistoryError
from accumulator.history.transfer import Exported, parse_lines
from accumulator.history.turn import TURN_DEPTH, Turn, as_turn, as_turns, checked_name
from accumulator.reading.log_reader import outcome_of
from accumulator.reading.whole_log import WholeLog
from accumulator.sources import Source
from accumulator.wire.document import parse_document, to_text

if TYPE_CHECKING:
    from accumulator.history import History

_LINE_END = re.compile(r"\r\n|\r|\n")  # `splitlines` would also split at U+2028 inside a string.
# A file that does not parse is known by its first lines, so that the error is about its own kind.
_EXPORT = re.compile(r'^\s*\{\s*"(format|conversation)"\s*:', re.MULTILINE)
_MESSAGES = re.compile(r'^\s*\[\s*\{\s*"(role|content)"\s*:|[^\\]"messages"\s*:', re.MULTILINE)
_LOG = re.compile(rb'\{"(parentUuid"|type":"(?!message"))')  # To spare a large one a parse as text.
_NULLS = re.compile(r"\s*(?:null\s+)*")  # `jq .message` gives those for a transcript's other lines.
_HEAD = 2000


class Import(NamedTuple):
    kind: Literal["export", "messages", "stream", "capture"]
    conversations: dict[str, Exported]  # Until they are named, by what is added to the name.
    faults: Sequence[StreamError] = ()
    left_aside: Mapping[str, int] = {}  # How many of each kind of thing.
    file: str = ""


def read_imports(files: tuple[str, ...], into: str | None, message: int | None) -> list[Import]:
    """One for each file, with the names under which its conversations are to be stored."""
    gc.set_threshold(100_000)  # The turns only grow in number, and hold no cycles.
    imports = [_read_file(file, message) for file in files]
    if not any(found.conversations for found in imports):
        faults = [fault for found in imports for fault in found.faults]
        raise stream_failure(faults[0]) if faults else Failure(f"{files[0]}: it holds no turns")
    stems = [Path(file.removesuffix(".gz")).stem for file in files]
    times_used = Counter(stems)
    is_beside_main = into is not None and any("" in found.conversations for found in imports)
    named = []
    for file, stem, found in zip(files, stems, imports, strict=True):
        conversations = found.conversations
        if into is None and found.kind == "export":
            named.append(found)
            continue
        if into is None and file == "-":
            raise Failure("say which conversation this goes to, with --into")
        if found.kind == "export" and len(conversations) > 1:
            raise Failure(f"{file}: it holds several conversations, so --into cannot name them")
        if len(conversations) == 1 and (found.kind == "export" or not is_beside_main):
            conversations = {"": next(iter(conversations.values()))}  # As of a sub-agent's file.
        name = into if into is not None else stem if times_used[stem] == 1 else file
        conversations = {checked_name(name + end): one for end, one in conversations.items()}
        named.append(found._replace(conversations=conversations))
    return named


def store(history: "History", imports: list[Import]) -> dict[str, int]:
    """Returns how many turns each conversation has gained."""
    added = Counter[str]()
    for kind, group in groupby(imports, lambda found: found.kind):
        if kind == "capture":  # At one stroke, so that sessions with one beginning share it.
            added.update(history._merge(_after_stored(history, group)))
            continue
        for found in group:
            if kind == "export":
                added.update(history._merge(found.conversations))
                continue
            for name, conversation in found.conversations.items():
                if kind == "messages":
                    added[name] += len(history.extend(name, conversation.turns))
                else:  # `append` stores a repeated response once.
                    before = len(history.turns(name))
                    stored = [history.append(name, turn) for turn in conversation.turns]
                    added[name] += stored[-1].number - before
    return dict(added)


def report(imports: list[Import], added: dict[str, int], as_json: bool) -> int:
    """Say what was stored, left aside and wrong. Returns the exit code of the first fault."""
    left_aside = {found.file: dict(found.left_aside) for found in imports if found.left_aside}
    if as_json:
        say_json({"added": added} | ({"left_aside": left_aside} if left_aside else {}))
    else:
        for name, count in added.items():
            say(f"{name}: added {count} turn{'' if count == 1 else 's'}")
        for found in imports:
            if not (found.conversations or found.faults):
                say(f"{found.file}: it holds no turns")
        for file, counts in left_aside.items():
            say(f"{file}: left aside: " + ", ".join(f"{what} ({n})" for what, n in counts.items()))
    failures = [stream_failure(fault, found.file) for found in imports for fault in found.faults]
    for failure in failures:
        tell(f"Error: {failure.message}")
    return failures[0].exit_code if failures else 0


def _after_stored(history: "History", imports: Iterator[Import]) -> dict[str, Exported]:
    whole: dict[str, Exported] = {}
    for found in imports:
        for name, conversation in found.conversations.items():
            turns = whole[name].turns if name in whole else history.turns(name)
            news = enumerate(_news(name, turns, conversation.turns), len(turns) + 1)
            whole[name] = Exported(turns + [replace(turn, number=n) for n, turn in news])
    return whole


def _news(name: str, stored: list[Turn], turns: list[Turn]) -> list[Turn]:
    """Of a session that has grown since it was imported, only the rest is new."""
    places = {str(turn.message["id"]): n for n, turn in enumerate(stored) if "id" in turn.message}
    known = ((places.get(str(turn.message.get("id"))), n) for n, turn in enumerate(turns))
    start = next((max(place - n, 0) for place, n in known if place is not None), None)
    if start is None:  # They share no reply, but the store may hold the first prompt.
        is_begun = [turn.message for turn in stored] == [
            one.message for one in turns[: len(stored)]
        ]
        start = 0 if is_begun else len(stored)
    for ours, theirs in zip(stored[start:], turns, strict=False):
        if (ours.message, ours.status) != (theirs.message, theirs.status):
            raise HistoryError(
                f"{name!r} holds this conversation, but with a different turn {ours.number};"
                " delete it first, or name another with --into"
            )
    return turns[len(stored) - start :]


def _read_file(file: str, message: int | None) -> Import:
    try:
        if _is_saved_log(file):
            found = _responses(Path(file), message)
        else:
            data = read_bytes(file)
            is_known = message or _LOG.match(data) or needs_opening(data)
            found = _responses(data, message) if is_known else _read(data)
    except StreamError as error:
        raise stream_failure(error, file) from error
    except ValueError as error:
        raise Failure(f"{file}: {error}") from error
    conversations = found.conversations.items()
    return found._replace(
        conversations={name: one for name, one in conversations if one.turns or one.updated_at},
        file=file,
    )


def _is_saved_log(file: str) -> bool:
    """Such a file may be very large, and need not be held whole."""
    if file == "-" or not Path(file).is_file():
        return False
    with Path(file).open("rb") as opened:
        return bool(_LOG.match(opened.read(_HEAD)))


def _read(data: bytes) -> Import:
    try:
        value = parse_document(data, TURN_DEPTH)
    except ValueError as error:
        return _read_lines(data, error)
    values = value if isinstance(value, list) else [value]
    if _has(value, "messages"):
        if not isinstance(values := value["messages"], list):
            raise ValueError("'messages' must be an array")
    elif values and _has(values[0], "conversation"):
        return Import("export", parse_lines(map(encode_json, values)))
    elif _has(value, "stop_reason") or not _has(next(filter(None, values), {"role": ""}), "role"):
        return _responses(data)  # A whole body gives itself.
    return _of_transcript(values) or Import("messages", {"": Exported(as_turns(values))})


def _read_lines(data: bytes, why_no_document: ValueError) -> Import:
    text = to_text(data, "replace")  # Only to tell the kinds apart: Bedrock's is binary.
    first, head = _first_line(text), text.lstrip()[:_HEAD]
    if _has(first, "conversation") or _EXPORT.search(head):
        return Import("export", parse_lines(_LINE_END.split(to_text(data))))
    if _has(first, "role"):
        return _message_lines(to_text(data))
    if not head or (_MESSAGES.search(head) and "message_start" not in head and first is None):
        raise why_no_document
    return _responses(data)


def _responses(source: Source, message: int | None = None) -> Import:
    """A stream, a log or a capture."""
    log = WholeLog(source)
    reader, outcomes = log.reader, log.outcomes
    if reader.exchanges:
        if not (responses := reader.exchanges.responses):
            raise InvalidStream("not_a_stream", reader.why_empty)
        return _as_import(of_exchanges(chosen(responses, message) if message else responses))
    if message:
        outcomes = [outcome_of(picked(source, message), reader.another())]
    elif reader.claude_code:
        return _as_import(of_session(log))
    turns = [reply_turn(outcome) for outcome in outcomes if outcome.message is not None]
    return Import("stream", {"": Exported(turns)}, [one.fault for one in outcomes if one.fault])


def _as_import(captured: Captured) -> Import:
    conversations = {end: Exported(turns) for end, turns in captured.conversations.items()}
    return Import("capture", conversations, captured.faults, captured.left_aside)


def _message_lines(text: str) -> Import:
    values, turns = [], []
    for number, line in enumerate(_LINE_END.split(text), 1):
        try:
            if line.strip() not in ("", "null"):
                values.append(parse_document(line.encode(), TURN_DEPTH))
                turns.append(as_turn(values[-1]))
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
    return _of_transcript(values) or Import("messages", {"": Exported(turns)})


def _of_transcript(values: list[Any]) -> Import | None:
    """The `.message`s of a transcript's lines, in which a reply is spread over several bodies."""
    messages = [value for value in values if _has(value, "role")]
    if not any(_goes_on(*pair) for pair in pairwise(messages)):
        return None
    return _responses(
        [{"type": one["role"], "message": one, "parentUuid": None} for one in messages]
    )


def _goes_on(body: Any, following: Any) -> bool:
    """Whether what follows is more of this body, or answers it though it has no stop reason."""
    if not (body.get("id") and "stop_reason" in body):
        return False
    if following.get("id") == body["id"]:
        return bool(following.get("content") != body.get("content"))
    match following:
        case {"content": [{"type": "tool_result"}, *_]}:
            return not body["stop_reason"]
    return False


def _first_line(text: str) -> Any:
    with suppress(ValueError):
        rest = _NULLS.sub("", text, count=1)
        return parse_document(_LINE_END.split(rest, maxsplit=1)[0].encode(), TURN_DEPTH)
    return None


def _has(value: Any, key: str) -> bool:
    return isinstance(value, dict) and key in value
