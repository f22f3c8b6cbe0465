"""Amazon Bedrock's binary frames.

    total length | headers' length | CRC32 of those | headers | payload | CRC32 of all before

Each number is four big-endian bytes. The payload of an ordinary frame is JSON, whose
`bytes` member holds one event in base64.
"""

import struct
from binascii import a2b_base64, crc32
from functools import lru_cache
from typing import Any

from accumulator.fold.values import parse_json
from accumulator.wire.base import BaseDecoder, Events

_PRELUDE = struct.Struct(">III")
_CRC_BYTES = 4
# A header's type gives the size of its value, except that bytes and strings state their own.
_VALUE_BYTES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
_SIZED_TYPES = (6, 7)


class BedrockDecoder(BaseDecoder):
    """Reads `application/vnd.amazon.eventstream`. An exception frame becomes an `error` event."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._buffer = bytearray()
        self._frames_read = 0
        self._is_lost = False  # After a bad frame, nothing says where the next one begins.

    def _feed(self, piece: bytes) -> Events:
        if self._is_lost:
            return
        self._buffer += piece
        try:
            while frame := self._take_frame():
                yield from self._events(*frame)
                self._frames_read += 1
        except ValueError as error:
            self._is_lost = True
            self.on_fault("bad_frame", f"Bedrock frame {self._frames_read + 1} is damaged: {error}")

    def close(self) -> Events:
        self.ended_inside_event = bool(self._buffer)
        return iter(())

    def _take_frame(self) -> tuple[dict[str, str], bytes] | None:
        """The headers and payload of the next frame, once all of it is here."""
        buffer = self._buffer
        if len(buffer) < _PRELUDE.size:
            return None
        size, headers_size, prelude_crc = _PRELUDE.unpack_from(buffer)
        payload_start = _PRELUDE.size + headers_size
        if crc32(buffer[:8]) != prelude_crc or payload_start + _CRC_BYTES > size:
            raise ValueError("its lengths fail their CRC or do not add up")
        self.check_size(size)
        if len(buffer) < size:
            return None
        frame = bytes(buffer[: size - _CRC_BYTES])
        if crc32(frame) != int.from_bytes(buffer[size - _CRC_BYTES : size], "big"):
            raise ValueError("its content fails its CRC")
        del buffer[:size]
        return _read_headers(frame[_PRELUDE.size : payload_start]), frame[payload_start:]

    def _events(self, headers: dict[str, str], payload: bytes) -> Events:
        if headers.get(":message-type") in ("exception", "error"):
            yield {"type": "error", "error": _error(headers, payload)}
        elif headers.get(":event-type", "chunk") == "chunk":
            match parse_json(payload):
                case {"bytes": str(encoded)}:
                    yield from self._parse(a2b_base64(encoded))
                case _:
                    raise ValueError("its payload has no `bytes`")


@lru_cache(maxsize=1)  # Every ordinary frame has the same headers.
def _read_headers(data: bytes) -> dict[str, str]:
    headers, position = {}, 0
    try:
        while position < len(data):
            type_at = position + 1 + data[position]
            name, start = data[position + 1 : type_at].decode(), type_at + 1
            if data[type_at] in _SIZED_TYPES:
                position = start + 2 + int.from_bytes(data[start : start + 2], "big")
                headers[name] = data[start + 2 : position].decode(errors="replace")
            else:
                position = start + _VALUE_BYTES[data[type_at]]
    except LookupError:
        raise ValueError("its headers cannot be read") from None
    return headers


def _error(headers: dict[str, str], payload: bytes) -> dict[str, Any]:
    kind = headers.get(":exception-type") or headers.get(":error-code", "error")
    try:
        details = parse_json(payload)
    except ValueError:
        details = None
    if not isinstance(details, dict):
        details = {"message": headers.get(":error-message") or payload.decode(errors="replace")}
    return details | {"type": kind}
