"""What to answer, and what goes wrong on the way. There is no I/O here."""

import re
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from enum import Enum
from math import inf
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple
from uuid import uuid4

from accumulator.fold.errors import FailedStream, IncompleteStream, InvalidStream
from accumulator.fold.values import encode_json
from accumulator.reading import accumulate
from accumulator.serve.errors import error_body, error_object, error_type_of, status_of
from accumulator.serve.saved import replayable, usual_stop_reason
from accumulator.wire import to_sse
from accumulator.wire.base import slices
from accumulator.wire.to_events import to_events

_EVENT_END = re.compile(rb"(?:\r\n|\r(?!\n)|\n){2,}")


class Closing(Enum):
    HANG_UP = "close the connection"
    FINISH = "end the HTTP response properly"


class Head(NamedTuple):
    status: int
    headers: list[tuple[str, str]]  # Names are in lower case.


class Pause(NamedTuple):
    seconds: float
    until: Event | None = None  # This ends it sooner.


ReplyAction = Head | bytes | Pause | Closing


class _Disruption(NamedTuple):
    events: int | None
    offset: int | None
    effect: Pause | Closing | dict[str, Any]  # The last is an error object.


class Reply:
    """One answer, sent streamed or unstreamed as the request asks.

    `source` is a stream's exact bytes or text (it may be broken), a list of events, a
    body, or the `Path` of a file that holds one of these. The other form is derived: a body
    is split into events, and a stream is folded, unless `body` says what to send instead.

    `drip`, `stall`, `cut` and `fail` each return a new reply, so they chain:

        Reply(stream).drip(0.01).cut(events=5)

    A disruption comes after so many `events` or `bytes`; a negative number counts from the end.
    Unstreamed, there are no events: a disruption placed by `events` comes before the headers.
    """

    def __init__(
        self,
        source: bytes | str | Path | Mapping[str, Any] | Iterable[Mapping[str, Any]],
        *,
        body: Mapping[str, Any] | None = None,
        status: int = 200,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.status = status
        self._headers = {name.lower(): str(value) for name, value in (headers or {}).items()}
        self._stream: bytes | None = None
        self._body = body
        self._pace: tuple[float, int | None] | None = None
        self._disruptions: tuple[_Disruption, ...] = ()
        if isinstance(source, Path):
            source = replayable(source.read_bytes())
        if isinstance(source, Mapping) and body is not None:
            self._stream = to_sse(to_events(source))
        elif isinstance(source, Mapping):
            self._body = source
        elif isinstance(source, str):
            self._stream = source.encode("utf-8", "surrogatepass")
        else:
            self._stream = source if isinstance(source, bytes) else to_sse(source)

    @classmethod
    def text(cls, text: str) -> "Reply":
        """A finished turn that says `text`."""
        return cls.message({"type": "text", "text": text})

    @classmethod
    def message(cls, *content: Mapping[str, Any], **fields: Any) -> "Reply":
        """A turn of these blocks. `fields` replace the body's own, such as `stop_reason`."""
        body = {
            "model": "replay",
            "id": f"msg_{uuid4().hex[:24]}",
            "type": "message",
            "role": "assistant",
            "content": list(content),
            "stop_reason": usual_stop_reason(content),
            "stop_sequence": None,
            "usage": {"input_tokens": 1, "output_tokens": 1},
        }
        return cls(body | fields)

    @classmethod
    def error(
        cls, status: int, message: str = "", *, headers: Mapping[str, str] | None = None
    ) -> "Reply":
        """An HTTP error with the API's body: `Reply.error(429, headers={"retry-after": "1"})`."""
        return cls(
            error_body(error_object(error_type_of(status), message)), status=status, headers=headers
        )

    def drip(self, seconds: float = 0, *, bytes: int | None = None) -> "Reply":
        """Send one event at a time, or so many `bytes`, and pause after each."""
        if bytes is not None and bytes < 1:
            raise ValueError("a drip holds at least one byte")
        reply = copy(self)
        reply._pace = float(seconds), bytes
        return reply

    def stall(
        self,
        seconds: float = inf,
        *,
        events: int | None = None,
        bytes: int | None = None,
        until: Event | None = None,
    ) -> "Reply":
        """Fall silent for `seconds`, or `until` an Event is set, or until the client leaves."""
        return self._with(_Disruption(events, bytes, Pause(seconds, until)))

    def cut(
        self, *, events: int | None = None, bytes: int | None = None, cleanly: bool = False
    ) -> "Reply":
        """Drop the connection, or `cleanly` end the response as if all had been sent."""
        return self._with(
            _Disruption(events, bytes, Closing.FINISH if cleanly else Closing.HANG_UP)
        )

    def fail(self, type: str = "overloaded_error", message: str = "", *, events: int) -> "Reply":
        """End with an `error` event. Unstreamed, answer with the status of that error."""
        return self._with(_Disruption(events, None, error_object(type, message)))

    def actions(self, is_streamed: bool) -> Iterator[ReplyAction]:
        """What the server does, in order. It stops at the first `Closing`."""
        if is_streamed and self.status == 200:
            if self._stream is None:
                self._stream = to_sse(to_events(self._body or {}))
            yield self._head("text/event-stream; charset=utf-8")
            yield from self._payload(self._stream, self._disruptions)
            return
        for disruption in sorted(
            (f for f in self._disruptions if f.offset is None), key=_event_order
        ):
            if isinstance(disruption.effect, dict):
                yield from _failure(disruption.effect)
            else:
                yield Closing.HANG_UP if disruption.effect is Closing.FINISH else disruption.effect
        try:
            data = self._unstreamed()
        except IncompleteStream:
            yield Closing.HANG_UP
        except FailedStream as failure:
            yield from _failure(failure.error)
        except InvalidStream as failure:
            yield from _failure(
                error_object("api_error", f"the replayed stream is invalid: {failure}")
            )
        else:
            yield self._head("application/json")
            yield from self._payload(data, [f for f in self._disruptions if f.offset is not None])

    def _with(self, disruption: _Disruption) -> "Reply":
        if (disruption.events is None) == (disruption.offset is None):
            raise TypeError("say where the disruption comes, with either events= or bytes=")
        reply = copy(self)
        reply._disruptions += (disruption,)
        return reply

    def _head(self, content_type: str) -> Head:
        return Head(self.status, list(({"content-type": content_type} | self._headers).items()))

    def _unstreamed(self) -> bytes:
        if self._body is None:
            if self.status != 200:  # Such as a proxy's page of HTML.
                return self._stream or b""
            self._body = accumulate(self._stream or b"")
        return encode_json(self._body)

    def _payload(self, data: bytes, disruptions: Iterable[_Disruption]) -> Iterator[ReplyAction]:
        sent = 0
        placed = [(_offset(disruption, data), disruption.effect) for disruption in disruptions]
        for offset, effect in sorted(placed, key=lambda place: place[0]):
            yield from self._paced(data[sent:offset])
            sent = offset
            if isinstance(effect, dict):
                yield to_sse([error_body(effect)])
                effect = Closing.FINISH
            yield effect
        yield from self._paced(data[sent:])
        yield Closing.FINISH

    def _paced(self, data: bytes) -> Iterator[ReplyAction]:
        if self._pace is None:
            yield data
            return
        seconds, size = self._pace
        for piece in slices(data, size) if size else _events(data):
            yield piece
            yield Pause(seconds)


def _events(stream: bytes) -> list[bytes]:
    """A stream's bytes, divided after each blank line."""
    ends = [found.end() for found in _EVENT_END.finditer(stream)]
    bounds = zip([0, *ends], [*ends, len(stream)], strict=True)
    return [stream[start:end] for start, end in bounds if start < end]


def _offset(disruption: _Disruption, data: bytes) -> int:
    if disruption.events is None:
        return len(data[: disruption.offset])
    return sum(map(len, _events(data)[: disruption.events]))


def _event_order(disruption: _Disruption) -> tuple[bool, int]:
    return (disruption.events or 0) < 0, disruption.events or 0


def _failure(error: dict[str, Any]) -> Iterator[ReplyAction]:
    return Reply(error_body(error), status=status_of(error)).actions(is_streamed=False)
