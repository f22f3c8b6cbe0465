"""A decoder joined to an accumulator, with no I/O: sync and async code both push pieces in."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NoReturn, cast
from weakref import proxy

from accumulator.fold.effects import Effect
from accumulator.fold.errors import Deviation, InvalidStream, StreamError
from accumulator.fold.rules import MessageAccumulator
from accumulator.fold.shapes import Message
from accumulator.fold.values import MAX_DEPTH, MAX_MESSAGE_BYTES
from accumulator.reading.intake import Clues, Intake
from accumulator.sources import AsyncSource, End, Source, http_status, read_all, read_async
from accumulator.wire import MAX_EVENT_BYTES, Decoder

_MOST_DEVIATIONS = 100_000  # Those of the framing add nothing to the size of the message.


class Reader(Intake):
    """Folds one message from pieces: chunks of bytes or text, event dicts, the SDK's events."""

    def __init__(
        self,
        *,
        strict: bool = False,
        max_depth: int = MAX_DEPTH,
        max_event_bytes: int = MAX_EVENT_BYTES,
        max_message_bytes: int = MAX_MESSAGE_BYTES,
    ) -> None:
        self.strict, self.max_depth, self.max_message_bytes = strict, max_depth, max_message_bytes
        self.max_event_bytes = max_event_bytes
        self.accumulator = self._new_accumulator()
        me, kind = proxy(self), type(self)  # A cycle would keep the message and response alive.
        self.decoder = Decoder(
            max_event_bytes, partial(kind._on_fault, me), partial(kind._on_deviation, me)
        )
        self.deviations = [] if self.is_log else self.accumulator.deviations
        self.clues = Clues()
        self.event: Any = None  # The latest that `watch` has taken up.

    @property
    def event_number(self) -> int:
        return self.accumulator.event_number

    @property
    def line(self) -> int | None:
        """Of the latest event, in the file that the user gave."""
        line = self._line or self.decoder.line
        return (self.saved.file_line(line) if self.saved else line) or None

    def another(self) -> "Reader":
        """A new reader of one message, with the same options."""
        return Reader(
            strict=self.strict,
            max_depth=self.max_depth,
            max_event_bytes=self.max_event_bytes,
            max_message_bytes=self.max_message_bytes,
        )

    def read(self, source: Source) -> Message:
        """Fold a whole source: return the body, or raise a `StreamError`."""
        self.takes_batches = True
        read_all(source, self, self.feed)
        return self.finish()

    async def read_async(self, source: AsyncSource) -> Message:
        self.takes_batches = True
        async for _ in read_async(source, self, self.feed):
            pass
        return self.finish()

    def feed(self, piece: Any) -> None:
        """Fold the events that this piece completes."""
        self.decoder.sse.joins_deltas = not self.is_log
        try:
            self.accumulator.feed_all(self._events(piece))
        except StreamError as error:
            self._fail(error)

    def effects(self, piece: Any) -> Iterator[list[Effect]]:
        """Like `feed`, but yield what each event changed."""
        self.decoder.sse.joins_deltas = False
        try:
            yield from self.accumulator.step_all(self._events(piece))
        except StreamError as error:
            self._fail(error)

    def watch(self, piece: Any) -> Iterator[list[Effect]]:
        """Like `effects`, with each event in `self.event`, and a line for each deviation."""
        self.decoder.sse.joins_deltas = False
        known = len(self.deviations)
        try:
            for effects in self.accumulator.step_all(map(self._note, self._events(piece))):
                if len(self.deviations) > known:
                    known = self._place_deviations(known)
                yield effects
        except StreamError as error:
            self._place_deviations(known)
            self._fail(error)

    def step(self, piece: Any) -> Iterator[Any]:
        """Like `feed`, but yield each event as soon as it has been folded."""
        return (self.event for _ in self.watch(piece))

    def _note(self, event: Any) -> Any:
        self.event = event
        return event

    def close(self) -> list[Effect]:
        """The input has ended: say what that changed, or raise a `StreamError`."""
        if self.clues.end is None:
            self.feed(End())
        if self.fault:
            raise self.fault
        try:
            return [] if self._may_lack_stop_reason else self.accumulator.close()
        except StreamError as error:
            self._fail(error)

    def finish(self) -> Message:
        """The input has ended: return the body, or raise a `StreamError`."""
        self.close()
        return cast(Message, self.accumulator.snapshot())

    def _new_accumulator(self) -> MessageAccumulator:
        return MessageAccumulator(
            strict=self.strict, max_depth=self.max_depth, max_message_bytes=self.max_message_bytes
        )

    # What goes wrong, with its place.

    def _place_deviations(self, known: int) -> int:
        """Give the new ones the line that only the decoder knows. Returns how many there are."""
        line, deviations = self.line, self.deviations
        deviations[known:] = [new._replace(line=new.line or line) for new in deviations[known:]]
        return len(deviations)

    def _on_fault(self, code: str, detail: str) -> None:
        if self.accumulator.stage != "ended":  # After message_stop, junk harms nothing.
            self._spoil(InvalidStream(code, detail))

    def _on_deviation(self, code: str, detail: str) -> None:
        if len(self.deviations) < _MOST_DEVIATIONS:
            self.deviations.append(Deviation(code, self.event_number + 1, detail, self.line))
        if self.strict:
            self._spoil(InvalidStream(code, detail))

    def _spoil(self, fault: StreamError) -> None:
        """The decoder found a fault. Claude Code's replies that came before it are folded first."""
        if not self.claude_code:
            raise fault
        fault.line = self.decoder.line or None
        self.claude_code.spoil(fault, self.decoder.unreadable)

    def _fail(self, error: StreamError) -> NoReturn:
        if not self.fault:
            self.fault = self._explained(error)
        raise self.fault from (self.clues.end.cause if self.clues.end else None)

    def _explained(self, error: StreamError) -> StreamError:
        """The error with all that is known of its place and its cause."""
        from accumulator.reading.diagnosis import with_cause

        if self._opener and self._opener.is_whole_file and not self.saved:
            return error  # It is about the file, and no stream was read.
        if not error.event_number and error.code != "not_a_stream":
            # Only the fold places its errors. This one is in the event that was being decoded.
            error.event_number = self.event_number + isinstance(error, InvalidStream)
            error.partial = self.accumulator.snapshot()
        saved, clues = self.saved, self.clues
        clues.http_status = saved.status if saved else http_status(self.response)
        if self.claude_code:
            clues.has_conversation = self.claude_code.has_conversation
        if not (saved and error is saved.fault):
            error = with_cause(error, self.decoder, clues, is_log=self.is_log)
        error.line = error.line or self.line
        return saved.placed(error) if saved else error
