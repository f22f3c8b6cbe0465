"""Tells a cassette or a HAR file from a stream by how it begins, and unpacks gzip on the way."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from accumulator.captures.compression import PACKED, Allowance, Gunzipper
from accumulator.fold.errors import InvalidStream
from accumulator.wire.document import to_text

if TYPE_CHECKING:
    from accumulator.captures.exchanges import Exchanges

# A cassette or HAR file is read whole, so it may be this many times `max_message_bytes`.
MESSAGES_A_FILE = 8

# Whichever comes first decides: the key that a recorder puts its exchanges under, or a sign of
# anything else. No event is whole before that, so none is held back.
_DECISIVE = re.compile(
    r"""(?:^[ \t]{0,99}(?:[{?] ?)?(?:!!str )?["']?|,\s{0,99}")"""
    r"""(?P<cassette>(?:http_)?interactions|requests|responses)["']?\s{0,99}:"""
    r"""|(?P<har>^[ \t]{0,99}\{\s{0,99}"log"\s{0,99}:\s{0,99}\{)"""
    r"""|^[ \t]{0,99}(?:event|data):|\x00|"type"|"\s{0,99}:\s{0,99}[\[{]""",
    re.MULTILINE,
)
_SHORTEST_HEAD, _LONGEST_HEAD = 4, 8192  # The shortest shows a BOM.


class Opener:
    """Passes on the bytes of a stream or a log as they come, and keeps any other file whole."""

    def __init__(self, max_depth: int, max_message_bytes: int) -> None:
        self.allowance = Allowance(max_message_bytes)
        self.is_whole_file: bool | None = None  # None until the beginning shows it.
        self._held = bytearray()
        self._gzip: Gunzipper | None = None
        self._max_depth = max_depth

    @property
    def is_idle(self) -> bool:
        """Whether it will only pass on what it is given."""
        return self.is_whole_file is False and not self._gzip

    @property
    def is_cut(self) -> bool:
        return bool(self._gzip and self._gzip.is_cut)

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        if not self._gzip and len(self._held) < len(PACKED[0]) and self.is_whole_file is None:
            chunk, self._held = bytes(self._held) + chunk, bytearray()
            if chunk.startswith(PACKED):
                self._gzip = Gunzipper(self.allowance)
        for data in self._gzip.feed(chunk) if self._gzip else (chunk,):
            if self.is_whole_file is False:
                yield data
                continue
            self._held += data
            if self.is_whole_file is None:
                self.is_whole_file = _is_whole_file(self._held)
            if self.is_whole_file is False:
                yield self.rest()
            elif len(self._held) > (most := MESSAGES_A_FILE * self.allowance.limit):
                limit = f"{most:,} bytes, {MESSAGES_A_FILE} times max_message_bytes"
                raise InvalidStream("too_large", f"the file is larger than the limit of {limit}")

    def rest(self) -> bytes:
        """What has not been passed on."""
        held, self._held = bytes(self._held), bytearray()
        return held

    def exchanges(self) -> "Exchanges":
        """The input has ended, and was a whole file."""
        from accumulator.captures.exchanges import read_exchanges

        return read_exchanges(self.rest(), self._max_depth, self.allowance)


def needs_opening(data: bytes) -> bool:
    """Whether this is a cassette or a HAR file, or is compressed."""
    return data.startswith(PACKED) or bool(_is_whole_file(data))


def _is_whole_file(held: bytes | bytearray) -> bool | None:
    if len(held) < _SHORTEST_HEAD:
        return None
    if not held[0]:  # A Bedrock frame, which would pass for UTF-32.
        return False
    head = to_text(bytes(held[:_LONGEST_HEAD]), "ignore").replace("\r", "\n")
    if found := _DECISIVE.search(head):
        return found.lastgroup is not None
    return False if len(held) >= _LONGEST_HEAD else None
