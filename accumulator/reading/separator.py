"""The responses of any input, each in a form that can be read again alone."""

from collections import defaultdict
from contextlib import closing
from itertools import pairwise, takewhile
from math import inf
from typing import Any

from accumulator.captures import SavedResponse
from accumulator.captures.claude_code import LoggedReply
from accumulator.fold.errors import InvalidStream
from accumulator.fold.values import encode_json
from accumulator.reading.log_reader import LogReader, Outcome
from accumulator.sources import Source
from accumulator.wire.document import to_text


class Separator(LogReader):
    """Notes where each message of a log begins, and what its events are."""

    @property
    def is_capture(self) -> bool:
        return bool(self.claude_code or (self._opener and self._opener.is_whole_file))

    def responses(self, source: Source, enough: int | None = None) -> list[SavedResponse]:
        """A log is read only until there are `enough`. Raises a `StreamError` if there is none."""
        data = list[bytes]()
        self.on_bytes, self._events_of = data.append, defaultdict[int, list[tuple[int, Any]]](list)
        with closing(self.logged_outcomes(source)) as all_outcomes:
            # One more is read, since its start is the end of the last.
            outcomes = list(takewhile(lambda one: one.number <= (enough or inf), all_outcomes))
        if self.exchanges and self.exchanges.responses:
            return self.exchanges.responses
        if not self.count:
            fault = outcomes[-1].fault if outcomes else None
            raise fault or InvalidStream("not_a_stream", self.why_empty)
        numbered = [outcome for outcome in outcomes if outcome.number]
        if self.decoder.format == "sse" and not self.claude_code:
            return self._as_sent(b"".join(data))[:enough]
        return list(map(self._as_lines, numbered))

    def _step(self, event: Any) -> None:
        self._events_of[self.count].append((self.line or 0, event))
        super()._step(event)

    def _as_sent(self, data: bytes) -> list[SavedResponse]:
        """Server-sent events keep their own text, whose deviations may be what is asked about."""
        lines = to_text(data, "surrogateescape").encode(errors="surrogateescape").splitlines(True)
        # An event's line is that of its data, and the name stands above that.
        starts = [events[0][0] for events in self._events_of.values()]
        starts = [start - (start > 1 and b"event:" in lines[start - 2]) for start in starts]
        return [
            SavedResponse(
                number,
                f"from line {start}",
                b"".join(lines[start - 1 : stop - 1]),
                range(start, stop),
            )
            for number, (start, stop) in enumerate(pairwise([*starts, len(lines) + 1]), 1)
        ]

    def _as_lines(self, outcome: Outcome) -> SavedResponse:
        reply = outcome.origin
        events = self._events_of[outcome.number]
        if (
            isinstance(reply, LoggedReply) and reply.body
        ):  # As one line of Claude Code, which needs no stop reason.
            events = [(reply.lines[0], {"type": "assistant", "message": reply.body})]
        lines = [line for line, _ in events]
        content = b"".join(encode_json(event) + b"\n" for _, event in events)
        place = f"from line {lines[0]}" if lines[0] else ""
        return SavedResponse(outcome.number, place, content, lines, outcome.fault)
