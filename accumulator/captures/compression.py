"""Unpacking, a piece at a time, so that a small file cannot fill the memory."""

import zlib
from binascii import a2b_base64
from collections.abc import Iterator

from accumulator.fold.errors import InvalidStream
from accumulator.wire.base import PIECE_BYTES

PACKED = b"\x1f\x8b", b"\x78\x01", b"\x78\x9c", b"\x78\xda"  # How gzip and zlib begin.
_EITHER_HEADER = 32 + zlib.MAX_WBITS
_EXTRAS = {"br": "httpx2[brotli]", "zstd": "httpx2[zstd]"}


class Allowance:
    """How many bytes compression and YAML's aliases may stand for."""

    def __init__(self, limit: int) -> None:
        self.limit = self.left = limit

    def spend(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            limit = f"{self.limit:,} bytes, max_message_bytes"
            raise InvalidStream("too_large", f"the input expands to more than the limit of {limit}")

    def renew(self) -> None:
        self.left = self.limit


class Gunzipper:
    """`gzip.open`, for input that is pushed to it."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance, self._member = allowance, zlib.decompressobj(_EITHER_HEADER)

    @property
    def is_cut(self) -> bool:
        return not self._member.eof

    def feed(self, packed: bytes) -> Iterator[bytes]:
        while True:
            if self._member.eof:  # Files may be joined, and padded.
                if not (packed := packed.lstrip(b"\0\r\n")):
                    return
                self._member = zlib.decompressobj(_EITHER_HEADER)
            try:
                data = self._member.decompress(packed, PIECE_BYTES)
            except zlib.error as error:
                raise _damaged("gzip", error) from None
            self._allowance.spend(len(data))
            packed = self._member.unused_data if self._member.eof else self._member.unconsumed_tail
            if not (data or packed):
                return
            yield data


def unpacked(content: bytes, encoding: str, allowance: Allowance) -> bytes:
    """A saved body. Some recorders unpack it and keep the header, and some drop the header."""
    if content.startswith(PACKED):
        return b"".join(Gunzipper(allowance).feed(content))
    if encoding not in ("br", "zstd", "deflate") or _is_readable(content):
        return content
    import httpx2

    response = httpx2.Response(200, headers={"content-encoding": encoding}, content=iter([content]))
    pieces = []
    try:
        for piece in response.iter_bytes():
            allowance.spend(len(piece))
            pieces.append(piece)
    except httpx2.DecodingError as error:
        raise _damaged(encoding, error) from None
    if pieces == [content]:  # That is what httpx does with an encoding that it cannot read.
        advice = f"run `pip install '{_EXTRAS[encoding]}'`"
        raise InvalidStream("not_a_stream", f"the body is compressed with {encoding}; {advice}")
    return b"".join(pieces)


def from_base64(text: str) -> bytes:
    """As much as is there, so that a cut file gives a cut stream."""
    try:
        return a2b_base64(text)
    except ValueError:
        digits = "".join(text.split())
        return a2b_base64(digits[: len(digits) // 4 * 4])


def _is_readable(content: bytes) -> bool:
    return content.startswith(b"\0\0") or "\ufffd" not in content.decode(errors="replace")[:200]


def _damaged(encoding: str, error: Exception) -> InvalidStream:
    return InvalidStream("not_a_stream", f"the input is damaged {encoding} data: {error}")
