"""`accumulator history check` and `repair`, which need no store."""

import re
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import click

from accumulator.captures.opener import needs_opening
from accumulator.cli.choosing import chosen, without_secrets
from accumulator.cli.common import (
    FOUND_FAULT,
    Failure,
    json_option,
    message_option,
    parsed_json,
    read_bytes,
    read_json,
    say,
    say_json,
    tell,
)
from accumulator.history import Change, Problem, check_history, check_request, repair_request
from accumulator.history.sending.request import repair_history
from accumulator.reading.whole_log import WholeLog
from accumulator.wire.display import one_line

_PLAIN_REQUEST = re.compile(rb'\s*(\[\s*\{\s*"(role|content)"|\{\s*"(model|max_tokens|messages)")')


class _FoundRequest(NamedTuple):
    request: dict[str, Any] | list[Any]  # A whole one, or its messages alone.
    place: str = ""
    lines: Sequence[int] = ()  # Of each message, in a log.

    def place_of(self, pointer: str) -> str:
        """Where a problem is, in the file's own terms."""
        if self.lines and (index := re.match(r"/messages/(\d+)", pointer)):
            return f"line {self.lines[int(index[1])]}"
        return self.place


@click.command()
@click.argument("file", default="-")
@message_option
@json_option
def check(file: str, message: int | None, as_json: bool) -> None:
    """Say why the API would refuse a request, and where.

    FILE holds a request, or only its array of messages. Of a cassette, a HAR file or a log of
    Claude Code, each request is checked. Exits 1 if a problem is certain.

    \b
    Example:
      accumulator history check request.json
    """
    found = [
        (sent.place_of(problem.pointer), problem)
        for sent in _requests_in(file, message)
        for problem in _problems(sent.request)
    ]
    if as_json:
        problems = [one._asdict() | ({"place": place} if place else {}) for place, one in found]
        say_json({"file": file, "problems": problems})
    else:
        lines = (": ".join(filter(None, [file, place, _problem_line(one)])) for place, one in found)
        say("\n".join(lines) or f"{file}: ok")
    sys.exit(FOUND_FAULT if any(problem.certain for _, problem in found) else 0)


@click.command()
@click.argument("file", default="-")
@json_option
def repair(file: str, as_json: bool) -> None:
    """Print a request that is mended so that the API takes it.

    FILE holds a request, or only its array of messages. Each change goes to standard error.
    Exits 1 if a certain problem is left, as in a request with 32 MB of text.

    \b
    Example:
      accumulator history repair request.json > mended.json
    """
    given = read_json(file, _request_or_messages)
    mended, changes = repair_history(given) if isinstance(given, list) else repair_request(given)
    left = [problem for problem in _problems(mended) if problem.certain]
    if as_json:
        say_json(
            {
                "file": file,
                "messages" if isinstance(given, list) else "request": mended,
                "changes": [change._asdict() for change in changes],
                "problems": [problem._asdict() for problem in left],
            }
        )
    else:
        say_json(mended)
        lines = [*map(_change_line, changes), *(f"not mended: {_problem_line(p)}" for p in left)]
        tell("\n".join(f"{file}: {line}" for line in lines or ["nothing to mend"]))
    sys.exit(FOUND_FAULT if left else 0)


def _requests_in(file: str, message: int | None) -> list[_FoundRequest]:
    data = read_bytes(file)
    is_plain = _PLAIN_REQUEST.match(data)  # To spare a large request a second reading.
    if is_plain or (requests := _captured_requests(data, message)) is None:
        if message:
            raise Failure(f"{file}: --message picks from a capture, and this is none")
        return [_FoundRequest(parsed_json(file, data, _request_or_messages))]
    if not requests:
        raise Failure(f"{file}: it holds no request" + f" for message {message}" * bool(message))
    return requests


def _captured_requests(data: bytes, message: int | None) -> list[_FoundRequest] | None:
    """Of a cassette or a HAR file, the refused ones too; of a log, each agent's conversation.

    None if this is no capture.
    """
    log = WholeLog(data)
    reader = log.reader
    if reader.exchanges:
        responses, calls = reader.exchanges.responses, reader.exchanges.calls
        picked = map(without_secrets, chosen(responses, message) if message else calls)
        return [_FoundRequest(saved.request, saved.place) for saved in picked if saved.request]
    if reader.claude_code:
        return _of_log(log, message)
    if needs_opening(data) and (fault := log.outcomes[-1].fault):
        raise fault
    return None


def _of_log(log: WholeLog, message: int | None) -> list[_FoundRequest]:
    """With `message`, only what came before that reply."""
    wanted = next((one.origin for one in log.outcomes if one.number == message), None)
    found = []
    for turns in log.conversations.values():
        if message:
            ends = (n for n, said in enumerate(turns) if wanted and said.reply is wanted)
            turns = turns[: next(ends, 0)]
        sent = turns[max((n for n, said in enumerate(turns) if said.is_summary), default=0) :]
        messages = [
            {"role": "assistant" if said.reply else "user", "content": said.message.get("content")}
            for said in sent
        ]
        if messages:
            found.append(_FoundRequest(messages, lines=[said.at.number for said in sent]))
    return found


def _request_or_messages(value: Any) -> Any:
    if not isinstance(value.get("messages") if isinstance(value, dict) else value, list):
        raise ValueError("expected an array of messages, or a request that has one as 'messages'")
    return value


def _problems(value: Any) -> list[Problem]:
    return check_history(value) if isinstance(value, list) else check_request(value)


def _problem_line(problem: Problem) -> str:
    doubt = "" if problem.certain else " (not certain)"
    return one_line(f"{problem.pointer}: {problem.code}: {problem.reason}{doubt}")


def _change_line(change: Change) -> str:
    place = f"/messages/{change.turn - 1}: " if change.turn else ""
    return one_line(f"{place}{change.code}: {change.detail}")
