"""A decoder joined to an accumulator, with no I/O: sync and async code both push pieces in."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NoReturn, cast
from weakref import proxy

from accumulator.fold.effects import Effect
from accumulator.fold.errors import Deviation, InvalidStream, StreamError
from accumulator.fold.rules import MessageAccumulator
from accumulator.fold.shapes import Message
from accumulator.fold.values import MAX_DEPTH, MAX_MESSAGE_BYTES
from accumulator.reading.diagnosis import Clues, with_cause
from accumulator.sources import AsyncSource, End, Source, http_status, read_all, read_async
from accumulator.sources.failures import error_event, is_lost_connection
from accumulator.sources.sdk import from_boto3, from_sdk
from accumulator.wire import MAX_EVENT_BYTES, Decoder

_MOST_DEVIATIONS = 100_000  # Those of the framing add nothing to the size of the message.


class Reader:
    """Folds one message from pieces: chunks of bytes or text, event dicts, the SDK's events."""

    is_log = False
    takes_batches = False

    def __init__(
        self,
        *,
        strict: bool = False,
        max_depth: int = MAX_DEPTH,
        max_event_bytes: int = MAX_EVENT_BYTES,
        max_message_bytes: int = MAX_MESSAGE_BYTES,
    ) -> None:
        self.strict, self.max_depth, self.max_message_bytes = strict, max_depth, max_message_bytes
        self.accumulator = self._new_accumulator()
        me, kind = proxy(self), type(self)  # A cycle would keep the message and response alive.
        self.decoder = Decoder(
            max_event_bytes, partial(kind._on_fault, me), partial(kind._on_deviation, me)
        )
        self.deviations = [] if self.is_log else self.accumulator.deviations
        self.clues = Clues()
        self.response: Any = None  # The HTTP response, where the source has one.
        self.event: Any = None  # The latest that `watch` has taken up.
        self.fault: StreamError | None = None  # Once there is one, each call raises it again.
        # Between them, these get all input before it is folded: as bytes, or else as values.
        self.on_bytes: Callable[[bytes], object] | None = None
        self.on_values: Callable[[tuple[Any, ...]], object] | None = None
        self._agent = ""  # The Claude Code sub-agent of the latest event.
        self._decode_bare: Callable[[bytes], Iterable[Any]] | None = None

    @property
    def event_number(self) -> int:
        return self.accumulator.event_number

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
            return self.accumulator.close()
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

    # From a piece to its events.

    def _events(self, piece: Any) -> Iterable[Any]:
        if self.fault:
            raise self.fault
        if isinstance(piece, bytes):
            data = piece
        elif isinstance(piece, (dict, Mapping)):
            if (line := from_boto3(piece)) is None:
                return self._given((piece,))
            data = line
        elif isinstance(piece, str):
            self.clues.is_text = True
            data = piece.encode("utf-8", "surrogatepass")
        elif isinstance(piece, (bytearray, memoryview)):
            data = bytes(piece)
        elif isinstance(piece, End):
            return self._bare(self._last_events(piece))
        else:
            return self._given(from_sdk(piece))
        if self.on_bytes:
            self.on_bytes(data)
        if self._decode_bare:
            return self._decode_bare(data)
        if self.event_number and self._is_bare:
            self._decode_bare = self.decoder.direct_feed
        return self._bare(self.decoder.feed(data))

    def _given(self, values: tuple[Any, ...]) -> Iterator[Any]:
        if self.on_values:
            self.on_values(values)
        return self._unwrapped(values)

    @property
    def _is_bare(self) -> bool:
        return self.decoder.format == "sse" and not self.is_log

    def _bare(self, decoded: Iterable[Any]) -> Iterable[Any]:
        return decoded if self._is_bare else self._unwrapped(decoded)

    def _unwrapped(self, values: Iterable[Any]) -> Iterator[Any]:
        """Bare events, from values that may also be whole bodies or lines of Claude Code."""
        for value in values:
            self._agent, self.clues.last_value = "", value
            kind = value.get("type") if isinstance(value, (dict, Mapping)) else None
            if kind == "stream_event":
                self._agent = str(value.get("parent_tool_use_id") or "")
                yield value.get("event")
            elif kind == "message":
                yield {"type": "message_start", "message": value}
                yield {"type": "message_stop"}
            else:
                yield value

    def _last_events(self, end: End) -> Iterator[Any]:
        yield from self.decoder.close()
        self.clues.end, cause = end, end.cause
        if cause and (event := error_event(cause)):
            yield event
        elif cause and not is_lost_connection(cause):
            self._on_fault("sdk_refused", f"the SDK could not read the stream: {cause!r:.300}")

    # What goes wrong, with its place.

    def _place_deviations(self, known: int) -> int:
        """Give the new ones the line that only the decoder knows. Returns how many there are."""
        line, deviations = self.decoder.line or None, self.deviations
        deviations[known:] = [new._replace(line=new.line or line) for new in deviations[known:]]
        return len(deviations)

    def _on_fault(self, code: str, detail: str) -> None:
        if self.accumulator.stage != "ended":  # After message_stop, junk harms nothing.
            raise InvalidStream(code, detail)

    def _on_deviation(self, code: str, detail: str) -> None:
        if len(self.deviations) < _MOST_DEVIATIONS:
            line = self.decoder.line
            self.deviations.append(Deviation(code, self.event_number + 1, detail, line))
        if self.strict:
            raise InvalidStream(code, detail)

    def _fail(self, error: StreamError) -> NoReturn:
        """Raise the error with all that is known of its place and its cause."""
        if self.fault:
            raise self.fault
        if isinstance(error, InvalidStream) and not error.event_number:
            # Only the fold places its errors. This one is in the event that was being decoded.
            error.event_number, error.partial = self.event_number + 1, self.accumulator.snapshot()
        self.clues.http_status = http_status(self.response)
        self.fault = error = with_cause(error, self.decoder, self.clues, is_log=self.is_log)
        error.line = error.line or self.decoder.line or None
        raise error from (self.clues.end.cause if self.clues.end else None)
