"""Conversations in a database."""

import os
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import AbstractContextManager, closing
from typing import Any

from msgspec.structs import replace

from accumulator.fold.shapes import JSONObject, Message
from accumulator.history.errors import HistoryError
from accumulator.history.memory import Memory, Progress
from accumulator.history.recording import Recording
from accumulator.history.sending.changes import Replay
from accumulator.history.sending.prefix import context_of, fingerprint_of_request
from accumulator.history.sending.replay import client_calls, with_prefixes
from accumulator.history.sending.replayer import parse_to_replay
from accumulator.history.store.access import read_after, read_turns, reading, writing
from accumulator.history.store.conversation import StoredConversation
from accumulator.history.store.listing import Summary, summaries
from accumulator.history.store.location import open_database
from accumulator.history.store.recorder import Recorder
from accumulator.history.turn import Fingerprint, Turn, as_turn, as_turns, checked_name
from accumulator.history.usage import total_usage
from accumulator.sources import Source, read, read_all

Request = Mapping[str, Any]


class History:
    """A store of conversations: a SQLite file, or PostgreSQL by URL. Threads may share it.

    A writer that passes `expect` gets `ConversationMoved` unless the conversation has exactly
    that many turns. `request` holds the `messages`, `system` and `tools` that a response
    answers; it defaults to what this object's `messages` last gave for the conversation.
    """

    def __init__(self, location: str | os.PathLike[str], *, create: bool = True) -> None:
        self._database = open_database(location, create)
        self._recorder = Recorder(self._database)
        self._memory = Memory()

    def __enter__(self) -> "History":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"History({self._database.name!r})"

    def close(self) -> None:
        self._recorder.saver.close()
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
        with writing(self._database, conversation) as stored:
            return stored.add(turn, expect)

    def extend(
        self, conversation: str, messages: Iterable[Any], *, expect: int | None = None
    ) -> list[Turn]:
        """Store all of these turns exactly as given, or none of them."""
        turns = as_turns(messages)
        with writing(self._database, conversation) as stored:
            stored.check_length(expect)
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
        with self.recording(conversation, **options) as recording:
            if on_event is None:
                read_all(source, recording, recording.feed)
            else:
                with closing(read(source, recording, recording.step)) as events:
                    for event in events:
                        on_event(event)
            return recording.finish()

    def relay(
        self, conversation: str, source: Source, **options: Any
    ) -> Generator[Any, None, None]:
        """Like `record`, as an iterator of the events. To close it early interrupts the turn."""
        with self.recording(conversation, **options) as recording:
            yield from read(source, recording, recording.step)
            recording.finish()

    def recording(self, conversation: str, **options: Any) -> AbstractContextManager[Recording]:
        """A `Reader` to feed. However the block ends, what it has read is stored as a turn.

        The options are `request`, `expect`, and those of `accumulate`.
        """
        return self._recorder.block(self._prepare(conversation, **options))

    def begin_call(self, conversation: str, call_id: str, *, expect: int | None = None) -> bool:
        """Mark a call of the latest reply as started. Only the first to do so gets True."""
        with writing(self._database, conversation) as stored:
            stored.check_length(expect)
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
        turns = read_turns(self._database, conversation)
        if not turns or not (at is None or 1 <= at <= len(turns)):
            raise HistoryError(f"cannot fork {conversation!r} there: it has {len(turns)} turns")
        with writing(self._database, name) as stored:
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
        return with_prefixes(read_turns(self._database, conversation))

    def running(self, conversation: str) -> list[Turn]:
        """What has been saved of the turns that live writers are still recording."""
        with reading(self._database, conversation) as stored:
            drafts = stored.drafts(stored.writers(alive=True))
        return [replace(turn, status="running", error=None) for turn, _ in drafts]

    def messages(self, conversation: str, *, system: Any = None, tools: Any = None) -> list[Any]:
        """What to send as `messages`. With `system` and `tools`, stale thinking is left out."""
        return self.replay(conversation, system=system, tools=tools).messages

    def replay(self, conversation: str, *, system: Any = None, tools: Any = None) -> Replay:
        """The messages, with what was changed to make them, the container id and the length."""
        given, cache_marks = context_of(system, tools)
        progress, advanced = self._memory.recall(conversation), None
        while advanced is None:
            identity, turns = read_after(
                self._database, conversation, progress.identity, progress.length, parse_to_replay
            )
            if identity != progress.identity:
                progress = Progress(identity)
            advanced, progress = progress.advanced(turns, given, cache_marks), Progress()
        self._memory.keep(conversation, advanced[0])
        return advanced[1]

    def conversations(self) -> list[Summary]:
        """Each conversation, by name."""
        return summaries(self._database)

    def usage(self, conversation: str | None = None) -> JSONObject:
        """The summed `usage` of one conversation, or of all."""
        names = (
            [one.name for one in self.conversations()] if conversation is None else [conversation]
        )
        return total_usage(turn for name in names for turn in read_turns(self._database, name))

    def _prefix(self, conversation: str, request: Request | None) -> Fingerprint | None:
        if request is not None:
            return fingerprint_of_request(request)
        return self._memory.recall(conversation).handed_out

    def _prepare(
        self, conversation: str, request: Request | None = None, **options: Any
    ) -> Recording:
        return self._recorder.prepare(conversation, self._prefix(conversation, request), **options)
