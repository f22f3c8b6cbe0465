"""A reader that also keeps its input, so that what has arrived can be saved while it arrives.

What is saved is the stream itself, a part at a time, and not a snapshot: each byte is then
written once however long the stream runs, and recovery is the same fold again.
"""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from accumulator.fold.errors import StreamError
from accumulator.fold.shapes import JSONObject
from accumulator.fold.tool_input import invalid_input
from accumulator.fold.values import MAX_DEPTH, MAX_MESSAGE_BYTES, encode_json, parse_json
from accumulator.history.position import finished_turn
from accumulator.history.sending.prefix import UNKNOWN, fingerprint_of_request
from accumulator.history.sending.replay import has_thinking
from accumulator.history.turn import Fingerprint, Turn, now, plain
from accumulator.reading.reader import Reader
from accumulator.wire import MAX_EVENT_BYTES

# Gives what the store knows of these messages, or None if they are not its own replay.
Identify = Callable[[list[JSONObject]], Fingerprint | None]

_MESSAGES_THAT_MAY_QUOTE = 8  # A quote ends a request, but for system messages.

_as_lines = msgspec.json.Encoder().encode_lines


class Limits(NamedTuple):
    """The options of a `Reader`. A draft keeps them, so that it is folded alike."""

    strict: bool = False
    max_depth: int = MAX_DEPTH
    max_event_bytes: int = MAX_EVENT_BYTES
    max_message_bytes: int = MAX_MESSAGE_BYTES


class Recording(Reader):
    """A `Reader` whose message becomes a turn. It does no I/O: its store takes from it."""

    def __init__(
        self,
        limits: Limits,
        *,
        prefix: Fingerprint | None,
        expect: int | None,
        identify: Identify | None = None,
        created_at: str = "",
    ) -> None:
        """With `identify`, the request that an HTTP response carries replaces `prefix`."""
        super().__init__(**limits._asdict())
        self.expect = expect
        self.turn: Turn | None = None  # As stored, once the recording has ended.
        self.unsaved: deque[bytes] = deque()  # Another thread takes from its left end.
        self.on_bytes, self.on_values = self.unsaved.append, _line_keeper(self.unsaved)
        self.created_at = created_at or now()
        self._limits, self._prefix, self._identify = limits, prefix, identify
        self._is_discarded = False

    def header(self) -> JSONObject:
        """What `recover` needs beside the stream."""
        return {
            "created_at": self.created_at,
            "prefix": msgspec.to_builtins(self._request(with_messages=False)),
            "expect": self.expect,
            "options": self._limits._asdict(),
        }

    def discard(self) -> None:
        """Mark this as a failed attempt: it is stored, and never sent."""
        self._is_discarded = True

    def outcome(self, cause: BaseException | None = None) -> Turn | None:
        """The turn that the events so far make, or None before `message_start`."""
        try:
            if self.fault:
                raise self.fault
            turn = finished_turn(self.accumulator)
        except StreamError as error:
            if not error.partial:
                return None
            turn = interrupted_turn(error)
            if cause and not isinstance(cause, StreamError):
                turn = replace(turn, error=f"stopped by {type(cause).__name__}")
        prefix = self._request(with_messages=has_thinking(turn))
        return replace(
            turn, created_at=self.created_at, prefix=prefix, discarded=self._is_discarded
        )

    def _request(self, *, with_messages: bool) -> Fingerprint | None:
        """Only thinking is bound to the messages, and their digest takes long."""
        if not (self._identify and (request := _carried_request(self.response))):
            return self._prefix
        known = self._identify(request["messages"]) if with_messages else UNKNOWN
        if known is None:
            return fingerprint_of_request(request)
        ending = request["messages"][-_MESSAGES_THAT_MAY_QUOTE:]
        prefix = fingerprint_of_request(request | {"messages": ending})
        return replace(prefix, messages=known.messages, loaded=known.loaded)


def _carried_request(response: Any) -> JSONObject | None:
    """The body of the request that an httpx response answers, if that is a Messages request."""
    try:
        body = parse_json(response.request.content)
        is_ours = "max_tokens" in body and all(one["role"] for one in body["messages"])
        return body if is_ours else None
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError, StreamError):
        return None  # There is no response, or its request was streamed, or is something else.


def _line_keeper(unsaved: deque[bytes]) -> Callable[[tuple[Any, ...]], None]:
    """An event is kept as a JSON line, and at once: the caller may go on to change it."""

    def keep(events: tuple[Any, ...]) -> None:
        try:
            unsaved.append(_as_lines(events))
        except (TypeError, ValueError, RecursionError):
            with suppress(TypeError, ValueError):  # The fold will say what is wrong with it.
                unsaved.extend(encode_json(plain(event)) + b"\n" for event in events)

    return keep


def from_header(part: bytes) -> Recording:
    """A recording like the one that saved this first part, and that has read nothing yet."""
    header = parse_json(part)
    prefix = msgspec.convert(header["prefix"], Fingerprint | None)
    limits, created_at = Limits(**header["options"]), header["created_at"]
    return Recording(limits, prefix=prefix, expect=header["expect"], created_at=created_at)


def recover(parts: list[bytes]) -> tuple[Turn | None, int | None]:
    """The turn that a draft's parts make, and the length that its writer expected."""
    recording = from_header(parts[0])
    with suppress(StreamError):
        for part in parts[1:]:
            recording.feed(part)
        recording.finish()
    return recording.outcome(), recording.expect


def interrupted_turn(error: StreamError) -> Turn:
    turn = Turn(dict(error.partial or {}), "interrupted", error=f"{error.code}: {error}")
    raws = enumerate(map(invalid_input, turn.blocks))
    return replace(
        turn, invalid_inputs={position: raw for position, raw in raws if raw is not None}
    )
