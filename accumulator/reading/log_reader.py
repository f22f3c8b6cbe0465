"""A log of many messages, in which those of Claude Code's sub-agents may interleave."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, cast

from accumulator.fold.effects import Effect
from accumulator.fold.errors import IncompleteStream, InvalidStream, StreamError
from accumulator.fold.grammar import kind_of
from accumulator.fold.rules import MessageAccumulator
from accumulator.fold.shapes import Message
from accumulator.reading.reader import Reader
from accumulator.sources import End

# These begin the next message, or show that it went wrong. Any other event trails the last one.
_OPENERS = ("message_start", "content_block_start", "content_block_delta", "error")


class LogReader(Reader):
    """Keeps an accumulator for each open message. `accumulator` is that of the latest event."""

    is_log = True
    event_number = 0  # Events are numbered through the whole log.
    _whole: MessageAccumulator | None = None  # That of the message which has just ended.

    @cached_property
    def _open(self) -> dict[str, MessageAccumulator]:
        return {}

    def messages(self, piece: Any) -> Iterator[Message]:
        """The messages that this piece ends. After an `End`, those that were still open too."""
        for _ in self.watch(piece):
            if whole := self._whole:
                yield cast(Message, whole.snapshot())

    def watch(self, piece: Any) -> Iterator[list[Effect]]:
        """Where a message ends without an event of its own, `self.event` is None."""
        try:
            for event in self._events(piece):
                kind, current = kind_of(event), self._open.get(self._agent)
                if current and kind == "message_start" and current.stage == "stopped":
                    yield self._close(self._open.pop(self._agent))  # It lacked only message_stop.
                    current = None
                self.event_number += 1
                if current or kind in _OPENERS:
                    self.accumulator = self._open[self._agent] = current or self._new_accumulator()
                elif self.accumulator.stage != "ended":
                    continue
                self.event, self._whole = event, None
                effects = self._numbered(partial(self.accumulator.step, event))
                if self.accumulator.stage == "ended" and self._agent in self._open:
                    del self._open[self._agent]
                    self._numbered(self.accumulator.close)
                    self._whole = self.accumulator
                yield effects
            if isinstance(piece, End):
                yield from self._unended()
        except StreamError as error:
            self._fail(error)

    def _unended(self) -> Iterator[list[Effect]]:
        # The complete ones first, so that a cut-off neighbour does not hold them back.
        for current in sorted(self._open.values(), key=lambda one: one.stage != "stopped"):
            yield self._close(current)
        if self.accumulator.stage == "waiting":
            raise IncompleteStream("the log ended before its first message")
        if not self._open and self.decoder.ended_inside_event:
            raise IncompleteStream("the log ended inside an event after its last whole message")
        if self.clues.end and self.clues.end.cause:
            raise IncompleteStream("the log was cut after its last whole message")

    def _close(self, accumulator: MessageAccumulator) -> list[Effect]:
        self.event, self.accumulator = None, accumulator
        effects = self._numbered(accumulator.close)
        self._whole = accumulator
        return effects

    def _numbered(self, fold: Callable[[], list[Effect]]) -> list[Effect]:
        """Each accumulator counts its own events, so what it finds gets its place in the log."""
        try:
            return fold()
        except StreamError as error:
            error.event_number = self.event_number
            raise
        finally:
            if found := self.accumulator.deviations:
                place: Any = {"event_number": self.event_number, "line": self.decoder.line or None}
                self.deviations += [deviation._replace(**place) for deviation in found]
                found.clear()

    def _on_fault(self, code: str, detail: str) -> None:
        if self.accumulator.stage == "ended":  # Junk between messages may have been one.
            self.accumulator = self._new_accumulator()
        raise InvalidStream(code, detail)
