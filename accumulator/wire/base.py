"""What the decoders of all formats share."""

import re
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import msgspec

from accumulator.fold.errors import InvalidStream
from accumulator.fold.values import parse_json

MAX_EVENT_BYTES = 64 * 1024 * 1024
PIECE_BYTES = 64 * 1024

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
        self.line = 0  # Where the latest event or fault stands; 0 in a format without lines.
        self.lines_read = 0
        self.ended_inside_event = False
        # In small pieces memory stays low, and only an event that spans two can be too large.
        self._piece_bytes = max(1, min(PIECE_BYTES, max_event_bytes))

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

    def check_size(self, size: int) -> None:
        if size > self.max_event_bytes:
            limit = f"{self.max_event_bytes:,} bytes, max_event_bytes"
            raise InvalidStream("too_large", f"an event is larger than the limit of {limit}")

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
        if data.strip() == b"[DONE]":
            self.on_deviation("done_marker", "[DONE] is no part of this protocol")
        else:
            self.on_fault("not_json", f"the data is not JSON: {error}")


def is_cut_short(data: bytes) -> bool:
    """Whether more bytes could have made `data` whole, as opposed to its being wrong."""
    # msgspec calls half a surrogate pair or a number such as `1.` malformed, not truncated.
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

    def _split(self, piece: bytes) -> Iterator[tuple[int, bytes]]:
        """The lines that this piece completes, numbered."""
        if piece:
            skip_lf, self._after_cr = self._after_cr, piece[-1] == 13
            if skip_lf:  # A CRLF was split between two chunks.
                piece = piece.removeprefix(b"\n")
        if b"\r" in piece:
            piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = piece.split(b"\n")
        if self._unfinished:
            self._unfinished += lines[0]
            if len(self._unfinished) > self.max_event_bytes:
                self.line = self.lines_read + 1
                self.check_size(len(self._unfinished))
            if len(lines) == 1:
                return iter(())
            lines[0] = bytes(self._unfinished)
        self._unfinished = bytearray(lines.pop())
        if lines and not self.lines_read:
            lines[0] = lines[0].removeprefix(BOM_UTF8)
        self.lines_read += len(lines)
        return enumerate(lines, self.lines_read - len(lines) + 1)
