"""From a piece of any source to its events: through a capture, a decoder and their wrappers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import TYPE_CHECKING, Any

from accumulator.captures import SavedResponse
from accumulator.fold.errors import InvalidStream, StreamError
from accumulator.fold.grammar import EVENT_TYPES, kind_of
from accumulator.fold.rules import MessageAccumulator
from accumulator.sources import End
from accumulator.sources.batches import EventBatch
from accumulator.sources.failures import error_event, is_lost_connection
from accumulator.sources.sdk import from_boto3, from_sdk
from accumulator.wire import Decoder
from accumulator.wire.base import PIECE_BYTES, slices
from accumulator.wire.document import as_events

if TYPE_CHECKING:
    from accumulator.captures.claude_code import ClaudeCodeLog, LoggedReply, OnLine
    from accumulator.captures.exchanges import Exchanges
    from accumulator.captures.opener import Opener

USE_ALL = "to read several, use `fold --all` or accumulate_all"

# The types of the lines of Claude Code, and a key that such a line has.
_LINES_WITH_MESSAGES = {"stream_event": "event", "assistant": "message", "user": "message"}
_FIRST_LINES = {
    "system": "session_id",
    "summary": "leafUuid",
    "queue-operation": "sessionId",
    "file-history-snapshot": "snapshot",
}


class Clues:
    """What a reader has seen beside the events."""

    is_text = False
    last_value: Any = None  # Of a source that is not server-sent events, as it came.
    other_values = 0  # How many of those were neither an event nor a body.
    has_conversation: bool | None = None  # None unless it is a log of Claude Code.
    end: End | None = None
    http_status: int | None = None

    @property
    def is_unstreamed(self) -> bool:
        return bool(kind_of(self.last_value) == "message")


class Intake(ABC):
    """The half of a `Reader` that finds out what its input is."""

    is_log = False
    takes_batches = False
    response: Any = None  # The HTTP response, where the source has one.
    fault: StreamError | None = None  # Once there is one, each call raises it again.
    # Between them, these get the stream before it is folded: as bytes, or else as values.
    on_bytes: Callable[[bytes], object] | None = None
    on_values: Callable[[tuple[Any, ...]], object] | None = None
    on_logged_line: "OnLine | None" = None  # Gets each line of Claude Code.

    # What the input has proved to be, if it is more than a stream.
    exchanges: "Exchanges | None" = None  # A cassette or a HAR file.
    saved: SavedResponse | None = None  # The response of a capture that is being folded.
    claude_code: "ClaudeCodeLog | None" = None

    _opener: "Opener | None" = None
    _is_opened = False  # Then the bytes are those of a stream.
    _line = 0  # Of an event that was held back.
    _may_lack_stop_reason = False
    _decode_bare: Callable[[bytes], Iterable[Any]] | None = None

    # A reader brings these.
    accumulator: MessageAccumulator
    decoder: Decoder
    clues: Clues
    max_depth: int
    max_message_bytes: int

    @abstractmethod
    def _on_fault(self, code: str, detail: str) -> None: ...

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
            return self._last_events(piece)
        elif isinstance(piece, EventBatch):
            return self._given(piece)
        elif isinstance(piece, SavedResponse):
            return self._of_saved(piece)
        else:
            return self._given(from_sdk(piece))
        return self._decoded(data) if self._is_opened else self._opened(data)

    def _decoded(self, data: bytes) -> Iterable[Any]:
        if self.on_bytes:
            self.on_bytes(data)
        if self._decode_bare:
            return self._decode_bare(data)
        if self._is_bare and self.accumulator.event_number:
            self._decode_bare = self.decoder.direct_feed
        return self._bare(self.decoder.feed(data))

    def _given(self, values: tuple[Any, ...]) -> Iterable[Any]:
        if self.on_values:
            self.on_values(values)
        return self._unwrapped(values)

    @property
    def _is_bare(self) -> bool:
        return self.decoder.format == "sse" and not self.is_log

    def _bare(self, decoded: Iterable[Any]) -> Iterable[Any]:
        return decoded if self._is_bare else self._unwrapped(decoded)

    def _unwrapped(self, values: Iterable[Any]) -> Iterable[Any]:
        """Bare events, from values that may also be whole bodies or lines of Claude Code."""
        if self.claude_code:
            return self._of_replies(self.claude_code.read(values))
        return self._of_values(iter(values))

    def _of_values(self, values: Iterator[Any]) -> Iterator[Any]:
        clues = self.clues
        for value in values:
            clues.last_value = value
            kind = value.get("type") if isinstance(value, (dict, Mapping)) else None
            if kind in EVENT_TYPES:
                yield value
            elif kind == "message" and ("stop_reason" in value or "usage" in value):
                yield from as_events(value)
            elif self._begins_claude_code(value, kind):
                yield from self._unwrapped(chain([value], values))
            else:
                clues.other_values += 1
                yield value

    def _last_events(self, end: End) -> Iterator[Any]:
        if self._opener and self._opener.is_whole_file:
            self.exchanges = self._opener.exchanges()
            yield from self._of_exchanges(self.exchanges)
        elif self._opener:
            yield from self._decoded(self._opener.rest())
        yield from self._bare(self.decoder.close())
        self.clues.end, cause = end, end.cause
        if self.claude_code:
            cut_line = self.decoder.unreadable if self.decoder.ended_inside_event else None
            yield from self._of_replies(self.claude_code.close(cut_line))
        if cause and (event := error_event(cause)):
            yield event
        elif cause and not is_lost_connection(cause):
            self._on_fault("sdk_refused", f"the SDK could not read the stream: {cause!r:.300}")

    # From a capture to its events.

    def _opened(self, data: bytes) -> Iterable[Any]:
        """The events of input that may yet prove to be a capture, or is compressed."""
        if self._opener is None:
            if self.response is not None or data.startswith(b"event:"):
                self._is_opened = True
                return self._decoded(data)
            from accumulator.captures.opener import Opener

            self._opener = Opener(self.max_depth, self.max_message_bytes)
        self._is_opened = self._opener.is_idle
        return chain.from_iterable(map(self._decoded, self._opener.feed(data)))

    def _of_exchanges(self, exchanges: "Exchanges") -> Iterable[Any]:
        if (count := len(exchanges.responses)) > 1:
            raise InvalidStream("second_message", f"the file holds {count} messages; {USE_ALL}")
        # Where there is none, an HTTP error says why.
        if found := exchanges.responses or [call for call in exchanges.calls if call.content]:
            return self._of_saved(found[-1])
        raise InvalidStream("not_a_stream", exchanges.why_empty)

    def _of_saved(self, saved: SavedResponse) -> Iterator[Any]:
        self.saved, self._is_opened = saved, True
        for data in slices(saved.content, PIECE_BYTES):
            yield from self._decoded(data)
        if saved.fault:
            raise saved.fault

    def _begins_claude_code(self, value: Any, kind: Any) -> bool:
        """Begin to read a log of Claude Code, if this value is a line of one."""
        if not isinstance(kind, str):
            return False
        is_first = self.accumulator.stage == "waiting" and _FIRST_LINES.get(kind) in value
        if is_first or _LINES_WITH_MESSAGES.get(kind) in value:
            from accumulator.captures.claude_code import ClaudeCodeLog

            decoder, is_live = self.decoder, not (self.is_log or self.takes_batches)
            self.claude_code = ClaudeCodeLog(
                lambda: decoder.line, self.max_message_bytes, is_live=is_live
            )
            self.claude_code.on_line = self.on_logged_line
        return self.claude_code is not None

    def _of_replies(self, replies: "Iterable[LoggedReply]") -> Iterable[Any]:
        for reply in replies:
            if reply.body:
                [self._line] = reply.lines
                yield from as_events(reply.body)
                self._may_lack_stop_reason = True
            for self._line, event in zip(reply.lines, reply.events or (), strict=False):
                yield event
            is_harmless = self.accumulator.stage == "ended" and not self._may_lack_stop_reason
            if reply.fault and (reply.lines or not is_harmless):
                raise reply.fault
