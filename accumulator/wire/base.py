"""What the decoders of all formats share."""

import re
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from operator import length_hint
from typing import Any

import msgspec

from accumulator.fold.errors import InvalidStream
from accumulator.fold.values import parse_json

MAX_EVENT_BYTES = 64 * 1024 * 1024
PIECE_BYTES = 64 * 1024

_CR = ord("\r")

Events = Iterator[Any]
Listener = Callable[[str, str], None]  # Takes a code and what was found.


def slices(whole: Any, size: int) -> Iterator[Any]:
    return (whole[start : start + size] for start in range(0, len(whole), size))


def refuse(code: str, detail: str) -> None:
    raise InvalidStream(code, detail)


def ignore(code: str, detail: str) -> None:
    pass


class BaseDecoder(ABC):
    """Takes chunks that may be split at any byte, and yields each event as it becomes whole.

    The events of one call must be consumed before the next call. Data that cannot be read
    goes to `on_fault`, which by default raises `InvalidStream`; flaws of framing that do no
    harm go to `on_deviation`. An event larger than `max_event_bytes` always raises.
    """

    def __init__(
        self,
        max_event_bytes: int = MAX_EVENT_BYTES,
        on_fault: Listener = refuse,
        on_deviation: Listener = ignore,
    ) -> None:
        self.max_event_bytes = max_event_bytes
        self.on_fault = on_fault
        self.on_deviation = on_deviation
        self.lines_fed = 0
        self.ended_inside_event = False
        self.unreadable = b""  # The latest data that was no JSON, or was cut short.
        # In small pieces memory stays low, and only an event that spans two can be too large.
        self._piece_bytes = max(1, min(PIECE_BYTES, max_event_bytes))

    @property
    def line(self) -> int:
        """The line of the latest event or fault, or 0 where the format has no lines."""
        return 0

    def feed(self, chunk: bytes) -> Events:
        """The events that this chunk completes."""
        if len(chunk) <= self._piece_bytes:
            return self._feed(chunk)
        return chain.from_iterable(map(self._feed, slices(chunk, self._piece_bytes)))

    @abstractmethod
    def close(self) -> Events:
        """The input has ended: the last event, if it is whole but for its terminator."""

    @abstractmethod
    def _feed(self, piece: bytes) -> Events: ...

    def check_size(self, size: int, line: int | None = None) -> None:
        if size > self.max_event_bytes:
            limit = f"{self.max_event_bytes:,} bytes, max_event_bytes"
            error = InvalidStream("too_large", f"an event is larger than the limit of {limit}")
            error.line = line
            raise error

    def _parse(self, data: bytes, *, is_last: bool = False) -> Events:
        """The event that `data` spells, if it spells one."""
        try:
            event = parse_json(data)
        except ValueError as error:
            if is_last and is_cut_short(data):
                self.ended_inside_event = True
            else:
                self._not_json(data, error)
        else:
            yield event

    def _not_json(self, data: bytes, error: ValueError) -> None:
        self.unreadable = data
        if data.strip() == b"[DONE]":
            self.on_deviation("done_marker", "[DONE] is no part of this protocol")
        else:
            self.on_fault("not_json", f"the data is not JSON: {error}")


def is_cut_short(data: bytes) -> bool:
    """Whether more bytes could have made `data` whole, as opposed to its being wrong."""
    # msgspec calls a lone `\ud83d` or a number such as `1.` malformed, not truncated.
    data = re.sub(rb"\\u[dD]", rb"\\u0", data)
    for ending in b"", b"0":
        try:
            msgspec.json.decode(data + ending, type=msgspec.Raw)
        except (ValueError, RecursionError) as error:
            if "truncated" in str(error):
                return True
        else:
            return ending == b"0"
    return b"[DONE]".startswith(data.strip())


class LineDecoder(BaseDecoder):
    """A decoder for a format of lines, which end in CR, LF or CRLF and in nothing else."""

    _unfinished: bytes | bytearray = b""  # The line that has no end yet.
    _after_cr = False
    _unread: Iterator[bytes] = iter(())

    @property
    def lines_read(self) -> int:
        # Worked out when asked for, because counting line by line would take a tenth of the time.
        return self.lines_fed - length_hint(self._unread)

    @abstractmethod
    def _read(self, lines: Iterable[bytes]) -> Events: ...

    def _feed(self, piece: bytes) -> Events:
        if self._after_cr and piece:  # A CRLF may have been split between two chunks.
            self._after_cr, piece = False, piece.removeprefix(b"\n")
        if _CR in piece:
            self._after_cr = piece[-1] == _CR
            piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return self._split(piece)

    def _split(self, piece: bytes) -> Events:
        lines = piece.split(b"\n")
        if self._unfinished:
            self._unfinished += lines[0]
            self.check_size(len(self._unfinished), self.lines_fed + 1)
            if len(lines) == 1:
                return iter(())
            lines[0] = bytes(self._unfinished)
        rest = lines.pop()
        self._unfinished = rest and bytearray(rest)
        if lines and not self.lines_fed:
            lines[0] = lines[0].removeprefix(BOM_UTF8)
        self.lines_fed += len(lines)
        self._unread = iter(lines)
        return self._read(self._unread)

    def _end_line(self) -> Events:
        """At the end of the input, read a last line that has no end."""
        self._after_cr = False
        return self._feed(b"\n" if self._unfinished else b"")
