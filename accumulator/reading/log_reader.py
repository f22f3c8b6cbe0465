"""A log of many messages, in which those of Claude Code's sub-agents may interleave."""

from collections.abc import Iterator
from typing import Any

from accumulator.fold.errors import IncompleteStream, InvalidStream, StreamError
from accumulator.fold.grammar import kind_of
from accumulator.fold.rules import MessageAccumulator
from accumulator.fold.shapes import Message
from accumulator.reading.reader import Reader
from accumulator.wire.sources import End

# These begin the next message, or show that it went wrong. Any other event trails the last one.
_OPENERS = ("message_start", "content_block_start", "content_block_delta", "error")


class LogReader(Reader):
    """Keeps an accumulator for each open message. `accumulator` is that of the latest event."""

    is_log = True

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._open: dict[str, MessageAccumulator] = {}

    def messages(self, piece: Any) -> Iterator[Message]:
        """The messages that this piece ends. After an `End`, those that were still open too."""
        return filter(None, self.step(piece))

    def step(self, piece: Any) -> Iterator[Message | None]:
        """Yield after each event: the message that it ended, or None."""
        try:
            for event in self._events(piece):
                kind = kind_of(event)
                current = self._open.get(self._agent)
                if current and kind == "message_start" and current.has_stop_reason:
                    yield self._open.pop(self._agent).finish()  # It lacked only message_stop.
                    current = None
                if current is None and kind not in _OPENERS:
                    if self.accumulator.has_ended:
                        self._fold(event)
                        yield None
                    else:
                        self.accumulator.event_number += 1
                    continue
                self._open[self._agent] = current = self._turn_to(current)
                self._fold(event)
                yield self._open.pop(self._agent).finish() if current.has_ended else None
            if isinstance(piece, End):
                yield from self._unended()
        except StreamError as error:
            self._fail(error)

    def _unended(self) -> Iterator[Message]:
        # The complete ones first, so that a cut-off neighbour does not hold them back.
        for current in sorted(self._open.values(), key=lambda one: not one.has_stop_reason):
            yield self._turn_to(current).finish()
        if self.accumulator.body is None:
            raise IncompleteStream("the log ended before its first message")
        if not self._open and self.decoder.ended_inside_event:
            raise IncompleteStream("the log ended inside an event after its last whole message")
        if self.clues.end and self.clues.end.cause:
            raise IncompleteStream("the log was cut after its last whole message")

    def _turn_to(self, accumulator: MessageAccumulator | None) -> MessageAccumulator:
        """Make this accumulator, or a new one, the current one. Events are numbered through."""
        last = self.accumulator
        if accumulator is None:
            accumulator = MessageAccumulator(strict=last.strict, max_depth=last.max_depth)
            accumulator.deviations = self.deviations
        self.accumulator, accumulator.event_number = accumulator, last.event_number
        return accumulator

    def _on_fault(self, code: str, detail: str) -> None:
        if self.accumulator.has_ended:  # Junk between messages may have been one, so it counts.
            self._turn_to(None)
        raise InvalidStream(code, detail)
