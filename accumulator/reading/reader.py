"""A decoder joined to an accumulator, with no I/O: sync and async code both push pieces in."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NoReturn

from accumulator.fold.errors import Deviation, InvalidStream, StreamError
from accumulator.fold.rules import MessageAccumulator
from accumulator.fold.shapes import Message
from accumulator.fold.values import MAX_DEPTH
from accumulator.reading.diagnosis import Clues, with_cause
from accumulator.wire import MAX_EVENT_BYTES, Decoder
from accumulator.wire.failures import error_event, is_dropped_connection
from accumulator.wire.sdk import from_boto3, from_sdk
from accumulator.wire.sources import End


class Reader:
    """Folds one message from pieces: chunks of bytes or text, event dicts, the SDK's events."""

    is_log = False

    def __init__(
        self,
        *,
        strict: bool = False,
        max_depth: int = MAX_DEPTH,
        max_event_bytes: int = MAX_EVENT_BYTES,
    ) -> None:
        self.accumulator = MessageAccumulator(strict=strict, max_depth=max_depth)
        self.decoder = Decoder(max_event_bytes, self._on_fault, self._on_deviation)
        self.deviations = self.accumulator.deviations
        self._agent = ""  # The Claude Code sub-agent of the latest event.
        self.clues = Clues()
        self.event: Any = None  # The latest that `step` has folded.
        self.fault: StreamError | None = None  # Once there is one, each call raises it again.
        # Between them, these get all input before it is folded: as bytes, or else as values.
        self.on_bytes: Callable[[bytes], object] | None = None
        self.on_values: Callable[[tuple[Any, ...]], object] | None = None

    def feed(self, piece: Any) -> None:
        """Fold the events that this piece completes."""
        try:
            self.accumulator.feed_all(self._events(piece))
        except StreamError as error:
            self._fail(error)

    def step(self, piece: Any) -> Iterator[Any]:
        """Like `feed`, but yield each event as soon as it has been folded."""
        try:
            for event in self._events(piece):
                self._fold(event)
                yield event
        except StreamError as error:
            self._fail(error)

    def finish(self) -> Message:
        """The input has ended: return the body, or raise a `StreamError`."""
        if self.clues.end is None:
            self.feed(End())
        if self.fault:
            raise self.fault
        try:
            return self.accumulator.finish()
        except StreamError as error:
            self._fail(error)

    def _fold(self, event: Any) -> None:
        """Fold one event, and give its deviations the line that only the decoder knows."""
        self.event, known = event, len(self.deviations)
        try:
            self.accumulator.feed_all((event,))
        finally:
            if len(self.deviations) > known:
                line = self.decoder.line or None
                self.deviations[known:] = [
                    new._replace(line=line) for new in self.deviations[known:]
                ]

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
        return self._bare(self.decoder.feed(data))

    def _given(self, values: tuple[Any, ...]) -> Iterator[Any]:
        if self.on_values:
            self.on_values(values)
        return self._unwrapped(values)

    def _bare(self, decoded: Iterable[Any]) -> Iterable[Any]:
        is_bare = self.decoder.format == "sse" and not self.is_log
        return decoded if is_bare else self._unwrapped(decoded)

    def _unwrapped(self, values: Iterable[Any]) -> Iterator[Any]:
        """Bare events, from values that may also be whole bodies or lines of Claude Code."""
        for value in values:
            self._agent, self.clues.last_value = "", value
            kind = value.get("type") if isinstance(value, dict) else None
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
        elif cause and not is_dropped_connection(cause):
            self._on_fault("sdk_refused", f"the SDK could not read the stream: {cause!r:.300}")

    def _on_fault(self, code: str, detail: str) -> None:
        if not self.accumulator.has_ended:  # After message_stop, junk harms nothing.
            raise InvalidStream(code, detail)

    def _on_deviation(self, code: str, detail: str) -> None:
        number = self.accumulator.event_number + 1
        self.deviations.append(Deviation(code, number, detail, self.decoder.line))
        if self.accumulator.strict:
            raise InvalidStream(code, detail)

    def _fail(self, error: StreamError) -> NoReturn:
        """Raise the error with all that is known of its place and its cause."""
        if self.fault:
            raise self.fault
        accumulator = self.accumulator
        if isinstance(error, InvalidStream) and not error.event_number:
            # Only the fold places its errors. This one is in the event that was being decoded.
            error.event_number, error.partial = accumulator.event_number + 1, accumulator.snapshot()
        self.fault = error = with_cause(error, self.decoder, self.clues, is_log=self.is_log)
        error.line = error.line or self.decoder.line or None
        raise error from (self.clues.end.cause if self.clues.end else None)
