"""A reader that also keeps its input, so that what has arrived can be saved while it arrives.

What is saved is the stream itself, a part at a time, and not a snapshot: each byte is then
written once however long the stream runs, and recovery is the same fold again.
"""

import secrets
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from accumulator.fold.errors import StreamError
from accumulator.fold.values import encode_json, parse_json
from accumulator.history.turn import Fingerprint, Turn, plain
from accumulator.reading.reader import Reader
from accumulator.tool_results import invalid_input

_as_lines = msgspec.json.Encoder().encode_lines


class Recording(Reader):
    """A `Reader` whose message becomes a turn. It does no I/O: its store takes from it."""

    def __init__(
        self,
        conversation: str,
        prefix: Fingerprint | None,
        expect: int | None,
        created_at: str,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.conversation, self.expect = conversation, expect
        self.turn: Turn | None = None  # As stored, once the recording has ended.
        self.draft = f"{time.time_ns():020}-{secrets.token_hex(4)}"  # Drafts sort by their start.
        self.header = {
            "created_at": created_at,
            "prefix": prefix and msgspec.to_builtins(prefix),
            "expect": expect,
            "options": options,
        }
        self.unsaved: deque[bytes] = deque()  # Another thread takes from its left end.
        self.on_bytes, self.on_values = self.unsaved.append, _line_keeper(self.unsaved)
        self._prefix, self._created_at = prefix, created_at
        self._is_discarded = False

    def discard(self) -> None:
        """Mark this as a failed attempt: it is stored, and never sent."""
        self._is_discarded = True

    def outcome(self, cause: BaseException | None = None) -> Turn | None:
        """The turn that the events so far make, or None before `message_start`."""
        try:
            if self.fault:
                raise self.fault
            body = self.accumulator.finish()
            turn = Turn(dict(body), invalid_inputs=self.accumulator.invalid_inputs)
        except StreamError as error:
            if error.partial is None:
                return None
            turn = interrupted_turn(error)
            if cause and not isinstance(cause, StreamError):
                turn = replace(turn, error=f"stopped by {type(cause).__name__}")
        return replace(
            turn, created_at=self._created_at, prefix=self._prefix, discarded=self._is_discarded
        )


def _line_keeper(unsaved: deque[bytes]) -> Callable[[tuple[Any, ...]], None]:
    """An event is kept as a JSON line, and at once: the caller may go on to change it."""

    def keep(events: tuple[Any, ...]) -> None:
        try:
            unsaved.append(_as_lines(events))
        except (TypeError, ValueError, RecursionError):
            with suppress(TypeError, ValueError):  # The fold will say what is wrong with it.
                unsaved.extend(encode_json(plain(event)) + b"\n" for event in events)

    return keep


def recover(parts: list[bytes]) -> tuple[Turn | None, int | None]:
    """The turn that a draft's parts make, and the length that its writer expected."""
    header = parse_json(parts[0])
    prefix = msgspec.convert(header["prefix"], Fingerprint | None)
    recording = Recording("", prefix, header["expect"], header["created_at"], **header["options"])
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
