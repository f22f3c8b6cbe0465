"""Server-sent events, as the HTML standard defines them and as people save them.

An event is a group of `field: value` lines that a blank line ends. Captures are often
trimmed or filtered, so the blank line is not insisted on: once an event's data is whole
JSON, the end of the input or the beginning of another event ends it as well.
"""

from collections.abc import Iterable
from typing import Any

from accumulator.fold.values import parse_json, parse_plain_json
from accumulator.wire.base import Events, LineDecoder, is_cut_short


class SSEDecoder(LineDecoder):
    """Reads `text/event-stream`."""

    _name = ""
    _data: bytes | bytearray = b""  # A bytearray once it has several lines.
    _last_name = b"", ""  # The latest event line and its name. The next is likely the same.
    _has_reported_name = False

    @property
    def line(self) -> int:
        return max(self.lines_read - 1, 0)  # An event is yielded at the line after its last.

    def _read(self, lines: Iterable[bytes]) -> Events:
        name, data = self._name, self._data
        name_line, last_name = self._last_name
        for line in lines:
            if not line:
                try:
                    event = parse_plain_json(data)
                    if event["type"] != name:
                        self._check_name(name, event)
                except (ValueError, LookupError, TypeError, RecursionError):
                    yield from self._unusual_event(name, bytes(data))
                else:
                    yield event
                name, data = "", b""
            elif line == name_line and not data:
                name = last_name
            else:
                field, _, value = line.partition(b":")
                if data and _begins_another(name, data, field, value):
                    self._name, self._data = name, data
                    yield from self._read([b""])  # The blank line that is missing.
                    name, data = "", b""
                if field == b"data":
                    data = self._joined(data, value) if data else value or b" "
                elif field == b"event":
                    name = _text(value)
                    name_line, last_name = self._last_name = line, name
                # Comments, `id`, `retry` and unknown fields say nothing about the message.
        self._name, self._data = name, data

    def close(self) -> Events:
        last_line = bytes(self._unfinished)
        yield from self._end_line()
        if self._data or self._name or (last_line and b"event:".startswith(last_line)):
            if is_cut_short(bytes(self._data)):
                self.ended_inside_event, self._name, self._data = True, "", b""
            yield from self._feed(b"\n")

    def _joined(self, data: bytes | bytearray, value: bytes) -> bytearray:
        data = data if isinstance(data, bytearray) else bytearray(data)
        data += b"\n" + value.removeprefix(b" ")
        self.check_size(len(data))
        return data

    def _unusual_event(self, name: str, data: bytes) -> Events:
        """What the quick parser refused: no data at all, half a surrogate pair, or a fault."""
        if not (name or data):
            return
        try:
            event = parse_json(data)
        except ValueError as error:
            if not data.strip():
                self.on_deviation("missing_data", f"the event {name!r:.60} has no data")
            elif name == "error":  # Proxies report errors in plain text too.
                yield {"type": "error", "error": {"message": _text(data)}}
            else:
                self._not_json(data, error)
        else:
            if isinstance(event, dict):
                self._check_name(name, event)
            yield event

    def _check_name(self, name: str, event: dict[str, Any]) -> None:
        """The name should repeat the type. Where they differ, the data is believed."""
        kind = event.get("type")
        if kind is None:
            if name:
                self.on_deviation("missing_type", f"the data of {name!r:.60} has no type")
                event["type"] = name
        elif name != kind and not self._has_reported_name:
            self._has_reported_name = True  # A server that does this once does it every time.
            if name:
                self.on_deviation("wrong_event_name", f"{kind!r:.60} is sent as {name!r:.60}")
            else:
                self.on_deviation("missing_event_name", f"{kind!r:.60} has no event line")


def _begins_another(name: str, data: bytes | bytearray, field: bytes, value: bytes) -> bool:
    """Whether this line cannot belong to the event before it, though no blank line came."""
    if field == b"event":
        return bool(name)
    if field != b"data" or not value.strip() or isinstance(data, bytearray):
        return False
    return not is_cut_short(data) and name != "error"


def _text(value: bytes) -> str:
    return value.decode(errors="replace").strip()
