"""Server-sent events, as the HTML standard defines them and as people save them.

An event is a group of `field: value` lines that a blank line ends. Captures are often
trimmed or filtered, so the blank line is not insisted on: once an event's data is whole
JSON, the end of the input or the beginning of another event ends it as well.
"""

from typing import Any

from accumulator.fold.values import parse_json
from accumulator.wire.base import Events, LineDecoder, is_cut_short

_NOTHING = object()


class SSEDecoder(LineDecoder):
    """Reads `text/event-stream`."""

    _name = b""
    _data: bytes | bytearray | None = None  # A bytearray once it has several lines.
    _checked_name: bytes | None = None  # The latest name and type to have been compared.
    _checked_type = ""
    _has_reported_name = False

    def _feed(self, piece: bytes) -> Events:
        name, data = self._name, self._data
        for number, line in self._split(piece):
            if not line:
                if (name or data is not None) and (
                    event := self._event(name, data)
                ) is not _NOTHING:
                    yield event
                name, data = b"", None
                continue
            field, _, value = line.partition(b":")
            if data is not None and _begins_another(name, data, field, value):
                if (event := self._event(name, data)) is not _NOTHING:
                    yield event
                name, data = b"", None
            if field == b"data":
                if data is None:
                    data, self.line = value, number
                else:
                    data = data if isinstance(data, bytearray) else bytearray(data)
                    data += b"\n" + value
                    self.check_size(len(data))
            elif field == b"event":
                name = value
                if data is None:
                    self.line = number
            # Comments, `id`, `retry` and unknown fields say nothing about the message.
        self._name, self._data = name, data

    def close(self) -> Events:
        last_line = bytes(self._unfinished)
        if last_line:
            yield from self._feed(b"\n")
        if self._data is not None and not is_cut_short(bytes(self._data)):
            yield from self._feed(b"\n\n")
        elif (
            self._data is not None or self._name or (last_line and b"event:".startswith(last_line))
        ):
            self.ended_inside_event = True

    def _event(self, name: bytes, data: bytes | bytearray | None) -> Any:
        """The event that these fields make, or `_NOTHING`."""
        try:
            event = parse_json(data or b"")
        except ValueError as error:
            return self._without_json(_text(name), bytes(data or b""), error)
        try:
            if event["type"] == self._checked_type and name == self._checked_name:
                return event
        except (KeyError, TypeError):
            pass
        if isinstance(event, dict):
            self._check_name(name, event)
        return event

    def _without_json(self, name: str, data: bytes, error: ValueError) -> Any:
        if not data.strip():
            self.on_deviation("missing_data", f"the event {name!r:.60} has no data")
        elif name == "error":  # Proxies report errors in plain text too.
            return {"type": "error", "error": {"message": _text(data)}}
        else:
            self._not_json(data, error)
        return _NOTHING

    def _check_name(self, raw_name: bytes, event: dict[str, Any]) -> None:
        """The name should repeat the type. Where they differ, the data is believed."""
        name, kind = _text(raw_name), event.get("type")
        if kind is None:
            if name:
                self.on_deviation("missing_type", f"the data of the event {name!r} has no type")
                event["type"] = name
            return
        self._checked_name, self._checked_type = raw_name, kind
        if name != kind and not self._has_reported_name:
            self._has_reported_name = True  # A server that does this once does it every time.
            if name:
                self.on_deviation("wrong_event_name", f"{kind!r:.60} is sent as {name!r:.60}")
            else:
                self.on_deviation("missing_event_name", f"{kind!r:.60} has no event line")


def _begins_another(name: bytes, data: bytes | bytearray, field: bytes, value: bytes) -> bool:
    """Whether this line cannot belong to the event before it, though no blank line came."""
    if field == b"event":
        return bool(name)
    if field != b"data" or not value.strip() or isinstance(data, bytearray):
        return False
    return not is_cut_short(data) and name.strip() != b"error"


def _text(value: bytes) -> str:
    return value.decode(errors="replace").strip()
