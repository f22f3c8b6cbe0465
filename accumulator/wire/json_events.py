"""Events saved as JSON: one a line, or in an array, or pretty-printed one after another."""

import re
from collections.abc import Iterable
from typing import Any

from accumulator.fold.values import parse_json
from accumulator.wire.base import BaseDecoder, Events, LineDecoder, is_cut_short


class JSONLinesDecoder(LineDecoder):
    """Reads one JSON value a line."""

    # A line that is cut short is the end of the input, unless another line follows it.
    _cut_line: tuple[bytes, ValueError] | None = None
    _cut_at = 0

    @property
    def line(self) -> int:
        return self._cut_at if self._cut_line else self.lines_read

    def _read(self, lines: Iterable[bytes]) -> Events:
        for line in lines:
            if not line or line.isspace():
                continue
            if self._cut_line:
                self._not_json(*self._cut_line)
                self._cut_line = None
            try:
                event = parse_json(line)
            except ValueError as error:
                if is_cut_short(line):
                    self._cut_line, self._cut_at = (line, error), self.lines_read
                    self.unreadable = line
                else:
                    self._not_json(line, error)
            else:
                yield event

    def close(self) -> Events:
        yield from self._end_line()
        self.ended_inside_event = self._cut_line is not None


_STRING_BODY = rb'[^"\\]*(?:\\.[^"\\]*)*'
_TO_END_OF_STRING = re.compile(_STRING_BODY, re.DOTALL)
_TO_BRACE = re.compile(rb'[^"{}]*(?:"' + _STRING_BODY + rb'"[^"{}]*)*', re.DOTALL)
_TO_OBJECT = re.compile(rb"[\s,\[\]]*")
_OPEN, _QUOTE, _BACKSLASH = b'{"\\'


class JSONArrayDecoder(BaseDecoder):
    """Reads JSON objects however they are laid out, finding the end of each by its braces."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._buffer = bytearray()  # Begins with the object in hand.
        self._position = 0  # How far that object has been scanned.
        self._depth = 0
        self._in_string = False
        self._line = 0

    @property
    def line(self) -> int:
        return self._line

    def _feed(self, piece: bytes) -> Events:
        buffer = self._buffer
        buffer += piece
        while self._depth or self._find_object():
            end = self._find_end()
            self.check_size(end or len(buffer))
            if not end:
                return
            yield from self._parse(self._take(end))

    def close(self) -> Events:
        if self._depth:
            self._depth = 0
            yield from self._parse(self._take(len(self._buffer)), is_last=True)

    def _find_object(self) -> bool:
        """Drop what stands before the next object, and say whether one has begun."""
        start = self._buffer.find(b"{")
        gap = self._take(len(self._buffer) if start < 0 else start)
        if junk := gap[_match_end(_TO_OBJECT, gap, 0) :]:
            last_line, self._line = self._line, self.lines_fed + 1 - junk.count(b"\n")
            self.on_fault("not_json", "something other than an object stands among the events")
            self._line = last_line  # The fault was forgiven.
        if start >= 0:
            self._line, self._position, self._depth = self.lines_fed + 1, 1, 1
        return start >= 0

    def _find_end(self) -> int:
        """Scan on. The length of the object in hand, or 0 if more of it is to come."""
        buffer, position = self._buffer, self._position
        while self._depth:
            position = _match_end(
                _TO_END_OF_STRING if self._in_string else _TO_BRACE, buffer, position
            )
            if position == len(buffer) or buffer[position] == _BACKSLASH:
                self._position = position
                return 0
            if buffer[position] == _QUOTE:  # Of a string that spans pieces.
                self._in_string = not self._in_string
            else:
                self._depth += 1 if buffer[position] == _OPEN else -1
            position += 1
        return position

    def _take(self, size: int) -> bytes:
        taken = bytes(self._buffer[:size])
        del self._buffer[:size]
        self.lines_fed += taken.count(b"\n")
        return taken


def _match_end(pattern: re.Pattern[bytes], data: bytes | bytearray, position: int) -> int:
    match = pattern.match(data, position)
    return match.end() if match else position
