"""One decoder for every format: it finds where the data begins and hands over to the right one."""

import codecs
import json
import re
from collections.abc import Callable
from itertools import chain

from accumulator.wire.base import (
    MAX_EVENT_BYTES,
    PIECE_BYTES,
    BaseDecoder,
    Events,
    Listener,
    ignore,
    refuse,
    slices,
)
from accumulator.wire.bedrock import BedrockDecoder
from accumulator.wire.json_events import JSONArrayDecoder, JSONLinesDecoder
from accumulator.wire.sse import SSEDecoder

# The first line to begin in one of these ways begins the data. What stands above it, such
# as the headers of `curl -i` or a shell's prompt, is skipped.
_BEGINNING = re.compile(
    rb"(?P<sse>(?<![^\r\n])(?:event:|data:)|event: ?message_start[\r\n])"
    rb"|(?<![^\r\n])(?:"
    rb'[ \t]{0,99}(?P<lines>\{[ \t]{0,99}")'
    rb'|[ \t]{0,99}(?P<array>(?:\[\s{0,99})?\{\s{0,99}")'
    rb"|(?P<bedrock>\x00))"
)
_LONGEST_BEGINNING = 300
_DECODERS: dict[str | None, type[BaseDecoder]] = {
    "lines": JSONLinesDecoder,
    "array": JSONArrayDecoder,
    "bedrock": BedrockDecoder,
}
_BOM_BYTES = 4
_HEAD_BYTES = 8192


class Decoder:
    """Reads server-sent events, JSON lines, a JSON array or Bedrock's frames, whichever comes.

    It is used like the decoder of any one format, and takes the same arguments.
    """

    def __init__(
        self,
        max_event_bytes: int = MAX_EVENT_BYTES,
        on_fault: Listener = refuse,
        on_deviation: Listener = ignore,
    ) -> None:
        self._arguments = max_event_bytes, on_fault, on_deviation
        self.sse = SSEDecoder(*self._arguments)
        self._reader: BaseDecoder = self.sse
        self.format: str | None = None  # "sse", "lines", "array" or "bedrock", once known.
        self.head = b""  # How the input begins, to tell what it was if it was no stream.
        self._above_data = bytearray()
        self._first_bytes: bytes | None = b""  # Held until there are enough to show a BOM.
        self._transcoder: codecs.IncrementalDecoder | None = None

    @property
    def line(self) -> int:
        """The line of the latest event or fault, or 0 where the format has no lines."""
        return self._reader.line

    @property
    def ended_inside_event(self) -> bool:
        return self._reader.ended_inside_event

    @property
    def unreadable(self) -> bytes:
        return self._reader.unreadable

    def read(self, data: bytes) -> Events:
        """The events of a whole input."""
        yield from self.feed(data)
        yield from self.close()

    def feed(self, chunk: bytes) -> Events:
        """The events that this chunk completes."""
        if len(chunk) > PIECE_BYTES:
            return chain.from_iterable(map(self.feed, slices(chunk, PIECE_BYTES)))
        if self._first_bytes is not None:
            chunk = self._first_bytes + chunk
            if len(chunk) < _BOM_BYTES:
                self._first_bytes = chunk
                return iter(())
            self._first_bytes = None
            encoding = json.detect_encoding(chunk[:_BOM_BYTES])
            if encoding != "utf-8" and chunk[0]:  # A Bedrock frame begins with a zero.
                # A damaged byte becomes `\x..`, which JSON refuses at the right place.
                self._transcoder = codecs.getincrementaldecoder(encoding)("backslashreplace")
        if self._transcoder:
            chunk = self._transcoder.decode(chunk).encode()
        if len(self.head) < _HEAD_BYTES:
            self.head += chunk[: _HEAD_BYTES - len(self.head)]
        return self._reader.feed(chunk) if self.format else self._find_data(chunk)

    @property
    def direct_feed(self) -> Callable[[bytes], Events]:
        """`feed`, less the steps that are needless once an event has come."""
        return self.feed if self._transcoder else self._reader.feed

    def close(self) -> Events:
        """The input has ended: the last event, if it is whole but for its terminator."""
        if self._first_bytes:  # The whole input is shorter than a BOM.
            self.head = self._first_bytes
            yield from self._find_data(self.head)
        yield from self._reader.close()

    def _find_data(self, piece: bytes) -> Events:
        above = self._above_data
        searched = max(0, len(above) - _LONGEST_BEGINNING)
        above += piece
        if not (found := _BEGINNING.search(above, searched)):
            self._reader.check_size(searched)
            return iter(())
        if found.start():
            _refuse_container(above[: found.start()])
        self.format, self._above_data = found.lastgroup, bytearray()
        if self.format != "sse":
            self._reader = _DECODERS[self.format](*self._arguments)
        self._reader.lines_fed = len((above[: found.start()] + b".").splitlines()) - 1
        return self._reader.feed(bytes(above[found.start() :]))


def _refuse_container(above: bytearray) -> None:
    """Stray text is forgiven, so a stream inside another format would be read, and wrongly."""
    from accumulator.wire.others import container, not_a_stream

    if len(above) > 2 * _HEAD_BYTES:
        above = above[:_HEAD_BYTES] + above[-_HEAD_BYTES:]
    if what := container(above.decode(errors="replace")):
        raise not_a_stream(what)
