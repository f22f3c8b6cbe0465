"""Server-sent events, as the HTML standard defines them and as people save them.

An event is a group of `field: value` lines that a blank line ends. Captures are often
trimmed or filtered, so the blank line is not insisted on: once an event's data is whole
JSON, the end of the input or the beginning of another event ends it as well.
"""

import re
from collections.abc import Iterable
from typing import Any

from accumulator.fold.grammar import EVENT_TYPES, JoinedDeltas, kind_of
from accumulator.fold.values import parse_json, parse_plain_json
from accumulator.wire.base import Events, LineDecoder, is_cut_short
from accumulator.wire.runs import runs

_IDLE_FIELDS = (b":", b"id:", b"retry:")  # These say nothing about the message.
_EVENT_LINES = {f"event: {kind}".encode(): kind for kind in EVENT_TYPES}
_ROOM_FOR_A_RUN = 6000  # In a smaller chunk, to look for runs costs more than it saves.
# A field behind an indent, a timestamp or curl's progress meter; or JSON with no field at all.
# The standard would skip such a line, and a piece of the message with it.
_STRAY_FIELD = re.compile(rb'(?<![A-Za-z_-])(?:event: ?\w+\s*$|data: ?\{")|^\s*(?P<bare>\{")')


class SSEDecoder(LineDecoder):
    """Reads `text/event-stream`."""

    joins_deltas = False  # Only for a decoder whose events go straight to the fold.
    _is_at_stray = False
    _name = ""
    _data: bytes | bytearray = b""  # A bytearray once it has several lines.
    _last_name = b"", ""  # The latest event line and its name. The next is likely the same.
    _reported: frozenset[str] = frozenset()

    @property
    def line(self) -> int:
        # An event is yielded at the line after its last, but a stray line is dealt with at once.
        return self.lines_read if self._is_at_stray else max(self.lines_read - 1, 0)

    def _split(self, piece: bytes) -> Events:
        is_worth_it = self.joins_deltas and len(piece) > _ROOM_FOR_A_RUN
        return self._split_at_runs(piece) if is_worth_it else LineDecoder._split(self, piece)

    def _split_at_runs(self, piece: bytes) -> Events:
        at = 0
        for run in runs(piece):
            yield from super()._split(piece[at : run.start] + run.as_one_event)
            self.lines_fed += 3 * (run.events - 1)
            yield JoinedDeltas(run.events - 1)
            at = run.end
        yield from super()._split(piece[at:])

    def _read(self, lines: Iterable[bytes]) -> Events:
        name, data = self._name, self._data
        name_line, last_name = self._last_name
        for line in lines:
            if not line:
                if not (data or name):
                    continue
                try:
                    event = parse_plain_json(data)
                    if event["type"] != name:
                        event = self._reconciled(name, event)
                except (ValueError, LookupError, TypeError, RecursionError):
                    yield from self._unusual_event(name, bytes(data))
                else:
                    yield event
                name, data = "", b""
            elif line == name_line and not data:
                name = last_name
            elif (value := line.removeprefix(b"data:")) != line:
                if not data:
                    data = value or b" "
                elif _begins_another(name, data, value):
                    yield from self._end_unended(name, data)
                    name, data = "", value
                else:
                    data = self._joined(data, value)
            elif line.startswith(b"event:"):
                if name and data:
                    yield from self._end_unended(name, data)
                    data = b""
                name = _EVENT_LINES.get(line) or _text(line[len(b"event:") :])
                name_line, last_name = self._last_name = line, name
            elif not line.startswith(_IDLE_FIELDS) and (stray := _STRAY_FIELD.search(line)):
                self._is_at_stray = True
                self._report_once("stray_text", "a line does not begin with its field's name")
                self._is_at_stray = bool(stray["bare"])
                meant = [b"data:" + line, b""] if stray["bare"] else [line[stray.start() :]]
                self._name, self._data = name, data
                yield from self._read(meant)
                name, data, self._is_at_stray = self._name, self._data, False
        self._name, self._data = name, data

    def _end_unended(self, name: str, data: bytes | bytearray) -> Events:
        """Another event begins, so supply the blank line that should have ended this one."""
        self._report_once("missing_blank_line", "no blank line ends the event")
        self._name, self._data = name, data
        return self._read([b""])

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
        """What the quick parser refused: no data at all, JSON that needs the other, or a fault."""
        try:
            event = parse_json(data)
        except ValueError as error:
            if name == "error":  # Proxies report errors in plain text too.
                yield {"type": "error", "error": _text(data)}
            elif name == "ping":  # Whatever its data.
                yield {"type": "ping"}
            elif data.strip():
                self._not_json(data, error)
            else:
                self.on_deviation("missing_data", f"the event {name!r:.60} has no data")
        else:
            yield self._reconciled(name, event)

    def _reconciled(self, name: str, event: Any) -> Any:
        """The name should repeat the type. Where they differ, believe the one that means more."""
        fields = event if isinstance(event, dict) else {}
        kind = fields.get("type")
        if name == "ping" and kind not in EVENT_TYPES:
            return {"type": "ping"}
        if kind != "error" and "error" in (name, kind_of(event)):
            return {"type": "error", "error": fields.get("error", event)}
        if fields is not event or kind == name or not (kind or name):
            return event
        if kind is None:
            self.on_deviation("missing_type", f"the data of {name!r:.60} has no type")
        elif name:
            self._report_once("wrong_event_name", f"{kind!r:.60} is sent as {name!r:.60}")
        else:
            self._report_once("missing_event_name", f"{kind!r:.60} has no event line")
        if kind is None or (
            isinstance(kind, str) and name in EVENT_TYPES and kind not in EVENT_TYPES
        ):
            event["type"] = name
        return event

    def _report_once(self, code: str, detail: str) -> None:
        if code not in self._reported:  # A server that does this once does it every time.
            self._reported |= {code}
            self.on_deviation(code, detail)


def is_field(line: str) -> bool:
    """Whether the decoder takes an event's name or data from this line."""
    return line.startswith(("event:", "data:")) or (
        not line.startswith(":") and bool(_STRAY_FIELD.search(line.encode(errors="replace")))
    )


def _begins_another(name: str, data: bytes | bytearray, more: bytes) -> bool:
    """Whether more data must belong to another event. Plain text may always go on."""
    is_text = name == "error" or (name == "ping" and not more.lstrip().startswith(b"{"))
    return bool(more.strip()) and not (isinstance(data, bytearray) or is_text or is_cut_short(data))


def _text(value: bytes) -> str:
    return value.decode(errors="replace").strip()
