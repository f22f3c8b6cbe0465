"""Conversations in a database."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from msgspec.structs import replace

from accumulator.fold.shapes import JSONObject, Message
from accumulator.history.errors import ConversationMoved, HistoryError
from accumulator.history.memory import Memory, Progress
from accumulator.history.recording import Recording
from accumulator.history.sending.prefix import fingerprint, fingerprint_of_request
from accumulator.history.sending.replay import client_calls, has_thinking, with_prefixes
from accumulator.history.sending.replayer import Replay
from accumulator.history.store.conversation import StoredConversation
from accumulator.history.store.listing import Summary, summaries
from accumulator.history.store.location import open_database
from accumulator.history.store.rows import now
from accumulator.history.store.saver import Saver
from accumulator.history.turn import Fingerprint, Turn, as_turn, as_turns, checked_name
from accumulator.history.usage import total_usage
from accumulator.wire.sources import Source, pieces

Request = Mapping[str, Any]


class History:
    """A store of conversations: a SQLite file, or PostgreSQL by URL. Threads may share it.

    A writer that passes `expect` gets `ConversationMoved` unless the conversation has exactly
    that many turns. `request` holds the `messages`, `system` and `tools` that a response
    answers; it defaults to what this object's `messages` last gave for the conversation.
    """

    def __init__(self, location: str | os.PathLike[str], *, create: bool = True) -> None:
        self._database = open_database(location, create)
        self._saver = Saver(self._database)
        self._memory = Memory()

    def __enter__(self) -> "History":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"History({self._database.name!r})"

    def close(self) -> None:
        self._saver.close()
        self._database.close()

    # Writing.

    def append(
        self,
        conversation: str,
        message: Any,
        *,
        request: Request | None = None,
        expect: int | None = None,
    ) -> Turn:
        """Store a request turn or a whole body. It is durable once this returns."""
        turn = as_turn(message)
        if turn.role == "assistant" and not turn.prefix:
            turn = replace(turn, prefix=self._prefix(conversation, request))
        with self._writing(conversation) as stored:
            return self._add(stored, turn, expect)

    def extend(
        self, conversation: str, messages: Iterable[Any], *, expect: int | None = None
    ) -> list[Turn]:
        """Store all of these turns exactly as given, or none of them."""
        turns = as_turns(messages)
        with self._writing(conversation) as stored:
            _check_length(stored.name, stored.length, expect)
            return stored.extend(turns)

    def record(
        self,
        conversation: str,
        source: Source,
        *,
        on_event: Callable[[Any], object] | None = None,
        **options: Any,
    ) -> Message:
        """Fold a stream and store it. Raises as `accumulate` does, keeping what arrived.

        `on_event` gets each event once it is folded. The options are those of `recording`.
        """
        with (
            self.recording(conversation, **options) as recording,
            closing(pieces(source)) as stream,
        ):
            for piece in stream:
                if on_event is None:
                    recording.feed(piece)
                else:
                    for event in recording.step(piece):
                        on_event(event)
            return recording.finish()

    def relay(
        self, conversation: str, source: Source, **options: Any
    ) -> Generator[Any, None, None]:
        """Like `record`, as an iterator of the events. To close it early interrupts the turn."""
        with (
            self.recording(conversation, **options) as recording,
            closing(pieces(source)) as stream,
        ):
            for piece in stream:
                yield from recording.step(piece)
            recording.finish()

    @contextmanager
    def recording(self, conversation: str, **options: Any) -> Iterator[Recording]:
        """A `Reader` to feed. However the block ends, what it has read is stored as a turn.

        The options are `request`, `expect`, and those of `accumulate`.
        """
        recording = self._prepare(conversation, **options)
        self._saver.watch(recording)
        try:
            yield recording
        except BaseException as cause:
            self._conclude(recording, cause)
            raise
        self._conclude(recording, None)

    def begin_call(self, conversation: str, call_id: str) -> bool:
        """Mark a call of the latest reply as started. Only the first to do so gets True."""
        with self._writing(conversation) as stored:
            latest_first = map(stored.read_one, range(stored.length, 0, -1))
            turn = next((turn for turn in latest_first if turn.role == "assistant"), None)
            calls = client_calls(turn.message) if turn and turn.status == "complete" else []
            if turn is None or all(call["id"] != call_id for call in calls):
                raise HistoryError(f"the latest reply in {conversation!r} has no call {call_id!r}")
            if call_id not in turn.begun:
                stored.renote(replace(turn, begun=(*turn.begun, call_id)))
            return call_id not in turn.begun

    def fork(self, conversation: str, name: str, *, at: int | None = None) -> None:
        """Begin a new conversation with a copy of the first `at` turns, or of all."""
        turns = self._read(conversation)
        if not turns or not (at is None or 1 <= at <= len(turns)):
            raise HistoryError(f"cannot fork {conversation!r} there: it has {len(turns)} turns")
        with self._writing(name) as stored:
            if stored.length:
                raise HistoryError(f"cannot fork to {name!r}: it already exists")
            stored.extend(turns[:at])

    def delete(self, conversation: str) -> bool:
        """Remove a conversation. False if there was none."""
        self._memory.forget(conversation)
        with self._database.writing() as connection:
            return StoredConversation(
                self._database, connection, checked_name(conversation)
            ).delete()

    # Reading.

    def turns(self, conversation: str) -> list[Turn]:
        """What happened, as stored. A turn that is still being written is not among them."""
        return with_prefixes(self._read(conversation))

    def running(self, conversation: str) -> list[Turn]:
        """What has been saved of the turns that live writers are still recording."""
        with self._reading(conversation) as stored:
            drafts = stored.drafts(stored.writers(alive=True))
        return [replace(turn, status="running", error=None) for turn, _ in drafts]

    def messages(self, conversation: str, *, system: Any = None, tools: Any = None) -> list[Any]:
        """What to send as `messages`. With `system` and `tools`, stale thinking is left out."""
        return self.replay(conversation, system=system, tools=tools).messages

    def replay(self, conversation: str, *, system: Any = None, tools: Any = None) -> Replay:
        """The messages, with what was changed to make them, the container id and the length."""
        given = fingerprint(system=system, tools=tools)
        progress, advanced = self._memory.recall(conversation), None
        while advanced is None:
            identity, turns = self._read_after(conversation, progress)
            if identity != progress.identity:
                progress = Progress(identity)
            advanced, progress = progress.advanced(turns, given), Progress()
        self._memory.keep(conversation, advanced[0])
        return advanced[1]

    def conversations(self) -> list[Summary]:
        """Each conversation, by name."""
        return summaries(self._database, self._read)

    def usage(self, conversation: str | None = None) -> JSONObject:
        """The summed `usage` of one conversation, or of all."""
        names = (
            [one.name for one in self.conversations()] if conversation is None else [conversation]
        )
        return total_usage(turn for name in names for turn in self._read(name))

    # What those methods share.

    @contextmanager
    def _reading(self, conversation: str) -> Iterator[StoredConversation]:
        with self._database.reading() as connection:
            stored = StoredConversation(self._database, connection, checked_name(conversation))
            stored.measure()
            yield stored

    @contextmanager
    def _writing(self, conversation: str) -> Iterator[StoredConversation]:
        with self._database.writing() as connection:
            stored = StoredConversation(self._database, connection, checked_name(conversation))
            stored.lock()
            yield stored

    def _read(self, conversation: str) -> list[Turn]:
        return self._read_after(conversation, Progress())[1]

    def _read_after(self, conversation: str, progress: Progress) -> tuple[int, list[Turn]]:
        """The conversation's identity, and the turns that this progress has not come to."""

        def read(stored: StoredConversation) -> list[Turn]:
            return stored.read(progress.length if stored.identity == progress.identity else 0)

        with self._reading(conversation) as stored:
            if not (dead := stored.writers(alive=False)):
                return stored.identity, read(stored)
        # Look again: a writer also lets go of its lease just after it has stored its turn.
        with self._reading(conversation) as stored:
            return stored.identity, read(stored) + stored.orphans(dead)

    def _prefix(self, conversation: str, request: Request | None) -> Fingerprint | None:
        if request is not None:
            return fingerprint_of_request(request)
        return self._memory.recall(conversation).handed_out

    def _add(self, stored: StoredConversation, turn: Turn, expect: int | None) -> Turn:
        if (last := stored.repeated(turn)) and expect in (None, last.number - 1, last.number):
            return last
        _check_length(stored.name, stored.length, expect)
        if turn.prefix and not has_thinking(turn):  # Only thinking is bound to the messages.
            turn = replace(turn, prefix=replace(turn.prefix, messages=None))
        return stored.extend(
            [replace(turn, prefix=None) if turn.prefix == Fingerprint() else turn]
        )[0]

    def _prepare(
        self,
        conversation: str,
        *,
        request: Request | None = None,
        expect: int | None = None,
        **options: Any,
    ) -> Recording:
        if self._database.is_closed:
            raise HistoryError(f"{self._database.name} is closed")
        if expect is not None:
            with self._reading(conversation) as stored:
                length = stored.length + len(stored.orphans(stored.writers(alive=False)))
            _check_length(conversation, length, expect)
        prefix = self._prefix(checked_name(conversation), request)
        return Recording(conversation, prefix, expect, now(), **options)

    def _conclude(self, recording: Recording, cause: BaseException | None) -> None:
        """Store the recording's turn and remove its draft, in one transaction."""
        turn, moved = None, None
        try:
            turn = recording.outcome(cause)
            has_draft = self._saver.stop_saving(recording)
            if turn or has_draft:
                with self._writing(recording.conversation) as stored:
                    if has_draft:
                        stored.delete_draft(recording.draft)
                    try:
                        added = turn and self._add(stored, turn, recording.expect)
                    except ConversationMoved as error:  # The draft must go all the same.
                        moved = error
                if moved:
                    raise moved
                recording.turn = added
        except HistoryError as error:
            error.unsaved = turn.message if turn else None
            if cause is None or isinstance(cause, Exception):  # Never in place of a Ctrl-C.
                raise
        finally:
            self._saver.forget(recording)


def _check_length(conversation: str, length: int, expect: int | None) -> None:
    if expect is not None and expect != length:
        raise ConversationMoved(conversation, expect, length)
