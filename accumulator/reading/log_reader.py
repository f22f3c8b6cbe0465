"""Input that holds many messages. One that goes wrong does not keep the others from being read."""

from collections.abc import Callable, Generator, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import msgspec

from accumulator.captures import SavedResponse
from accumulator.captures.claude_code import LoggedReply
from accumulator.fold.effects import Effect
from accumulator.fold.errors import IncompleteStream, InvalidStream, StreamError
from accumulator.fold.grammar import kind_of
from accumulator.fold.rules import MessageAccumulator
from accumulator.fold.shapes import Message
from accumulator.reading.reader import Reader
from accumulator.sources import End, Source, read
from accumulator.wire.document import OPENING_EVENTS

if TYPE_CHECKING:
    from accumulator.captures.exchanges import Exchanges


class Outcome(msgspec.Struct, gc=False):
    """What became of one message. If it has a fault, `message` is that fault's `partial`."""

    number: int  # From 1; or 0, for a fault outside any message.
    message: Message
    fault: StreamError | None = None
    accumulator: MessageAccumulator | None = None  # Of a stream that is whole.
    origin: SavedResponse | LoggedReply | None = None  # Where it is of a capture.


class LogReader(Reader):
    """Begins a new accumulator for each message."""

    is_log = True
    event_number = 0  # Events are numbered through the whole log.
    count = 0  # Of the messages that have begun.
    # Gets what each event changed; `self.event` is None where a message ends without one.
    on_effects: Callable[[list[Effect]], object] | None = None

    _is_in_message = False
    _is_skipping = False  # What is left of a message that went wrong.

    @cached_property
    def _ready(self) -> list[Outcome]:
        return []

    @property
    def why_empty(self) -> str:
        """For input that gave neither a message nor a fault."""
        return self.exchanges.why_empty if self.exchanges else "the log holds no reply of a model"

    def outcomes(self, source: Source) -> Iterator[Outcome]:
        """Each as soon as it is known. A fault that leaves no way to go on is the last."""
        yield from self.logged_outcomes(source)
        for saved in self.exchanges.responses if self.exchanges else ():
            yield outcome_of(saved, self.another())

    def logged_outcomes(self, source: Source) -> Generator[Outcome, None, None]:
        """Like `outcomes`, but the responses of a cassette or HAR file are left in `exchanges`."""
        try:
            for outcome in read(source, self, self._outcomes_of):
                if not self._is_opened and self._opener:  # A gzipped log may be of any length.
                    self._opener.allowance.renew()
                yield outcome
        except StreamError as error:
            self._give_up(error)
            yield from self._ready

    def _outcomes_of(self, piece: Any) -> Iterator[Outcome]:
        ready = self._ready
        for event in self._events(piece):
            if type(event) is not LoggedReply:
                self._take(event)
            elif self._is_in_message:
                raise InvalidStream(
                    "second_message", "a reply of Claude Code began inside a stream"
                )
            elif event.body:
                yield self._outcome_of_body(event)
            else:
                self._take_reply(event)
            if ready:
                yield from ready
                ready.clear()
        if isinstance(piece, End):
            self._take_end(piece)
        yield from ready
        ready.clear()

    def _take(self, event: Any) -> None:
        kind = kind_of(event)
        if kind == "message_start" and self._is_in_message and self.accumulator.stage == "stopped":
            self._conclude()  # It lacked only message_stop.
        self.event_number += 1
        if not self._is_in_message:
            if kind == "message_start" or (kind in OPENING_EVENTS and not self._is_skipping):
                self._begin()
            elif self._is_skipping or self.accumulator.stage != "ended":
                return
        try:
            self._step(event)
        except StreamError as error:
            error.event_number = self.event_number
            self._give_up(error)
            if error.code == "second_message":
                self.event_number -= 1
                self._take(event)
        else:
            if self._is_in_message and self.accumulator.stage == "ended":
                self._conclude()

    def _outcome_of_body(self, reply: LoggedReply) -> Outcome:
        """Nobody looks on, since no server is to blame for the lines of Claude Code."""
        accumulator, fault = self._new_accumulator(), reply.fault
        self.count += 1
        try:
            accumulator.feed({"type": "message_start", "message": reply.body})
        except StreamError as error:
            fault, error.line = error, reply.lines[0] or None
        message: Any = accumulator.snapshot()
        if fault:
            fault.partial, fault.event_number = message, 0
        return Outcome(self.count, message, fault, None, reply)

    def _take_reply(self, reply: LoggedReply) -> None:
        """One that came as events, or only a fault."""
        if reply.events:
            self._begin()
        try:
            for self._line, event in zip(reply.lines, reply.events or (), strict=True):
                self.event_number += 1
                self._step(event)
            if reply.fault:
                raise reply.fault
        except StreamError as error:
            error.event_number = self.event_number if reply.events else 0
            self._give_up(error)
        else:
            self._conclude()
        self._ready[-1].origin, self._line = reply, 0

    def _take_end(self, end: End) -> None:
        if self._is_in_message:
            self._conclude()
        elif self.exchanges or (self._is_skipping and not self.claude_code):
            return
        elif end.cause or (self._opener and self._opener.is_cut):
            raise IncompleteStream("the log was cut outside any message")
        elif self.claude_code:
            is_begun = self.count or self.claude_code.has_conversation
            if not (is_begun or self.decoder.ended_inside_event):
                raise IncompleteStream("the log ended before its first message")
        elif not self.count:
            raise IncompleteStream("the log ended before its first message")
        elif self.decoder.ended_inside_event:
            raise IncompleteStream("the log ended inside an event after its last whole message")

    def _begin(self) -> None:
        self.accumulator, self.count = self._new_accumulator(), self.count + 1
        self._is_in_message, self._is_skipping = True, False

    def _step(self, event: Any) -> None:
        accumulator = self.accumulator
        if not self.on_effects:
            accumulator.feed(event)
            return
        self.event = event
        try:
            self.on_effects(accumulator.step(event))
        finally:
            self._take_deviations()

    def _conclude(self) -> None:
        accumulator = self.accumulator
        try:
            has_ended, effects = accumulator.stage == "ended", accumulator.close()
        except StreamError as error:
            error.event_number = self.event_number
            self._give_up(error)
            return
        if not self.on_effects:
            self.deviations.clear()  # Nobody asks for them, and a log may be endless.
        elif not has_ended:
            self.event = None
            self.on_effects(effects)
            self._take_deviations()
        message: Any = accumulator.snapshot()
        self._ready.append(Outcome(self.count, message, None, accumulator))
        self._is_in_message = False

    def _take_deviations(self) -> None:
        """Each accumulator counts its own events, so what it finds gets its place in the log."""
        if found := self.accumulator.deviations:
            place: Any = {"event_number": self.event_number, "line": self.line}
            self.deviations += [deviation._replace(**place) for deviation in found]
            found.clear()

    def _give_up(self, error: StreamError) -> None:
        """End the message in hand, if there is one, with this fault."""
        number = self.count if self._is_in_message else 0
        if self._is_in_message:
            error.partial = error.partial or self.accumulator.snapshot()
        else:
            self.accumulator, error.partial = self._new_accumulator(), None
        if self._is_in_message or not self.count:
            error = self._explained(error)
        error.line = error.line or self.line
        error.__cause__ = self.clues.end.cause if self.clues.end else None
        self._ready.append(Outcome(number, cast(Message, error.partial), error))
        self._is_in_message, self._is_skipping = False, True

    def _on_fault(self, code: str, detail: str) -> None:
        self._spoil(InvalidStream(code, detail))  # Junk between messages may have been one.

    def _spoil(self, fault: StreamError) -> None:
        if self.claude_code:
            super()._spoil(fault)
        elif not self._is_skipping:
            fault.event_number = self.event_number + 1
            self._give_up(fault)

    def _of_exchanges(self, exchanges: "Exchanges") -> Iterable[Any]:
        return ()

    def _of_replies(self, replies: Iterable[LoggedReply]) -> Iterable[Any]:
        """To parse all of a piece and then fold it is quicker than to take turns."""
        finished: list[LoggedReply] = []
        try:
            finished += replies
        finally:
            yield from finished


def outcome_of(saved: SavedResponse, reader: Reader) -> Outcome:
    try:
        message = reader.read([saved])
    except StreamError as error:
        return Outcome(saved.number, cast(Message, error.partial), error, origin=saved)
    return Outcome(saved.number, message, None, reader.accumulator, saved)
