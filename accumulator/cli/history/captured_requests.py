"""The requests that a capture holds, for `history check`."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from accumulator.captures.opener import needs_opening
from accumulator.cli.choosing import chosen, without_secrets
from accumulator.reading.whole_log import WholeLog


class Sent(NamedTuple):
    request: dict[str, Any] | list[Any]  # A whole one, or its messages alone.
    place: str = ""
    lines: Sequence[int] = ()  # Of each message, in a log.

    def place_of(self, pointer: str) -> str:
        """Where a problem is, in the file's own terms."""
        if self.lines and (index := re.match(r"/messages/(\d+)", pointer)):
            return f"line {self.lines[int(index[1])]}"
        return self.place


def captured_requests(data: bytes, message: int | None) -> list[Sent] | None:
    """Of a cassette or a HAR file, the refused ones too; of a log, each agent's conversation.

    None if this is no capture.
    """
    log = WholeLog(data)
    reader = log.reader
    if reader.exchanges:
        responses, calls = reader.exchanges.responses, reader.exchanges.calls
        picked = map(without_secrets, chosen(responses, message) if message else calls)
        return [Sent(saved.request, saved.place) for saved in picked if saved.request]
    if reader.claude_code:
        return _of_log(log, message)
    if needs_opening(data) and (fault := log.outcomes[-1].fault):
        raise fault
    return None


def _of_log(log: WholeLog, message: int | None) -> list[Sent]:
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
            found.append(Sent(messages, lines=[said.at.number for said in sent]))
    return found
