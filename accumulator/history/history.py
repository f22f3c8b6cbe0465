"""Conversations in a database."""

import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, TypeVar
from weakref import finalize

from msgspec.structs import replace

from accumulator.fold.shapes import JSONObject, Message
from accumulator.fold.values import MAX_DEPTH, MAX_MESSAGE_BYTES
from accumulator.history import annotations, following
from accumulator.history.cache import Cache, LatestReply
from accumulator.history.errors import ConversationDeleted, HistoryError
from accumulator.history.position import position, since_prompt
from accumulator.history.recording import Limits, Recording
from accumulator.history.sending.prefix import fingerprint, fingerprint_of_request
from accumulator.history.sending.replay import Progress, client_calls, with_prefixes
from accumulator.history.sending.replayer import MendedRequest, NextRequest, Replay, parse_to_replay
from accumulator.history.sending.setting import Setting
from accumulator.history.store import copies
from accumulator.history.store.branch import Branch
from accumulator.history.store.database import BRIEF, USUAL, Transaction
from accumulator.history.store.drafts import Drafts, locked, with_orphans
from accumulator.history.store.keeper import Keeper, log
from accumulator.history.store.lease import Lease, once
from accumulator.history.store.listing import Summary, summaries, usage_of_all
from accumulator.history.store.opening import open_database
from accumulator.history.transfer import Exported
from accumulator.history.turn import Fingerprint, Turn, as_turn, as_turns, checked_name, plain
from accumulator.history.usage import UsageByModel, add_usage, over_all_models
from accumulator.live import Chunk
from accumulator.sources import Source, read, read_all
from accumulator.wire import MAX_EVENT_BYTES

T = TypeVar("T")
Request = Mapping[str, Any]


class History:
    """A store of conversations: a SQLite file, or PostgreSQL by URL. Threads may share it.

    A writer that passes `expect` gets `ConversationMoved` unless the conversation has exactly
    that many turns. `request` holds the `messages`, `system` and `tools` that a response
    answers. It defaults to the request that an HTTP response carries, or else to what this
    object's `messages` gave for the conversation.
    """

    def __init__(self, location: str | os.PathLike[str], *, create: bool = True) -> None:
        self._database = open_database(location, create)
        self._keeper = Keeper(self._database)
        self._cache = Cache()
        # Also at exit, when running streams are saved once more.
        self._close = finalize(self, self._keeper.close)

    def __enter__(self) -> "History":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"History({self._database.name!r})"

    def close(self) -> None:
        self._close()

    # Adding turns.

    def append(
        self,
        conversation: str,
        message: Any,
        *,
        request: Request | None = None,
        expect: int | None = None,
    ) -> Turn:
        """Store a request turn or a whole body. It is durable once this returns."""
        _check_counts(expect=expect)
        turn, entry = as_turn(message), self._cache[checked_name(conversation)]
        if turn.role == "assistant" and not turn.prefix:
            prefix = entry.likely_request() if request is None else fingerprint_of_request(request)
            turn = replace(turn, prefix=prefix)
        return self._add(conversation, turn, lambda branch: [branch.add(turn, expect)])[0]

    def extend(
        self, conversation: str, messages: Iterable[Any], *, expect: int | None = None
    ) -> list[Turn]:
        """Store all of these turns exactly as given, or none of them."""

        def add(branch: Branch) -> list[Turn]:
            branch.check_length(expect)
            return branch.extend(turns)

        _check_counts(expect=expect)
        if not (turns := as_turns(messages)):
            return self._write(conversation, add, create=False)
        return self._add(conversation, turns[0], add)

    def record(
        self,
        conversation: str,
        source: Source,
        *,
        on_event: Callable[[Any], object] | None = None,
        request: Request | None = None,
        expect: int | None = None,
        strict: bool = False,
        max_depth: int = MAX_DEPTH,
        max_event_bytes: int = MAX_EVENT_BYTES,
        max_message_bytes: int = MAX_MESSAGE_BYTES,
    ) -> Message:
        """Fold a stream and store it. Raises as `accumulate` does, keeping what arrived.

        `on_event` gets each event once it is folded. The last four options are `accumulate`'s.
        """
        limits = Limits(strict, max_depth, max_event_bytes, max_message_bytes)
        with self._recording(conversation, request, expect, limits) as (recording, _):
            if on_event is None:
                read_all(source, recording, recording.feed)
            else:
                with closing(read(source, recording, recording.step)) as events:
                    for event in events:
                        on_event(event)
            return recording.finish()

    def relay(
        self,
        conversation: str,
        source: Source,
        *,
        request: Request | None = None,
        expect: int | None = None,
        strict: bool = False,
        max_depth: int = MAX_DEPTH,
        max_event_bytes: int = MAX_EVENT_BYTES,
        max_message_bytes: int = MAX_MESSAGE_BYTES,
    ) -> Generator[Any, None, None]:
        """Like `record`, as an iterator of the events. To close it early interrupts the turn."""
        limits = Limits(strict, max_depth, max_event_bytes, max_message_bytes)
        with (
            self._recording(conversation, request, expect, limits) as (recording, lease),
            closing(read(source, recording, recording.step)) as events,
        ):
            for event in events:
                if recording.accumulator.stage == "ended":  # The caller may leave here.
                    lease.release(None)
                yield event
            recording.finish()

    @contextmanager
    def recording(
        self,
        conversation: str,
        *,
        request: Request | None = None,
        expect: int | None = None,
        strict: bool = False,
        max_depth: int = MAX_DEPTH,
        max_event_bytes: int = MAX_EVENT_BYTES,
        max_message_bytes: int = MAX_MESSAGE_BYTES,
    ) -> Iterator[Recording]:
        """A `Reader` to feed. However the block ends, what it has read is stored as a turn."""
        limits = Limits(strict, max_depth, max_event_bytes, max_message_bytes)
        with self._recording(conversation, request, expect, limits) as (recording, _):
            yield recording

    # Changing conversations.

    def begin_call(self, conversation: str, call_id: str, *, expect: int | None = None) -> bool:
        """Mark a call of the latest reply as started. Only the first to do so gets True."""

        def begin(branch: Branch) -> tuple[LatestReply, bool]:
            branch.check_length(expect)
            reply = _latest_reply(branch, entry.latest_reply)
            if call_id not in reply.call_ids:
                raise HistoryError(f"the latest reply in {conversation!r} has no call {call_id!r}")
            return reply, branch.begin_call(reply.number, call_id)

        _check_counts(expect=expect)
        entry = self._cache[checked_name(conversation)]
        entry.latest_reply, is_first = self._write(conversation, begin, create=False)
        if is_first:
            entry.awaited_results.add(call_id)
        return is_first

    def set_metadata(self, conversation: str, metadata: Mapping[str, Any]) -> None:
        """Replace the JSON object that is kept with a conversation, such as for its title."""

        def set_it(branch: Branch) -> None:
            if not branch.exists:  # A title that comes late must not bring it back.
                raise HistoryError(f"there is no conversation {conversation!r}: add a turn first")
            branch.set_metadata(copy)

        if not isinstance(copy := plain(metadata), dict):
            raise ValueError(f"metadata must be a JSON object, not {metadata!r:.60}")
        self._write(conversation, set_it, create=False)

    def compact(
        self, conversation: str, summary: str | None, *, through: int | None = None
    ) -> None:
        """From now on, send this text in place of turns 1 to `through`, or of all so far.

        The turns stay stored, and with None for the summary they are sent again.
        """
        _check_counts(through=through)
        if not (summary is None or (isinstance(summary, str) and summary.strip())):
            raise ValueError(f"a summary must be text that is not blank, not {summary!r:.60}")
        self._write(conversation, partial(annotations.summarize, summary, through), create=False)

    def omit_refused(self, conversation: str, error: Exception) -> bool:
        """From now on, leave out the attachments or thinking that this error of the API names.

        It is the answer to the last request that this object made. False if it names none.
        """
        setting = self._cache[checked_name(conversation)].progress.setting
        made, _ = self._replay(conversation, setting or Setting.for_messages())
        if refused := made.refused_by(error):
            self._write(conversation, partial(annotations.omit, refused), create=False)
        return bool(refused)

    def restore(self, conversation: str, *, turn: int | None = None) -> None:
        """Send again what the API had refused: that of one turn, or of all."""
        _check_counts(turn=turn)
        self._write(conversation, partial(annotations.restore, turn), create=False)

    def fork(self, conversation: str, name: str, *, at: int | None = None) -> None:
        """Begin a new conversation that shares the first `at` turns, or all."""
        made: set[int] = set()

        def fork(source: Branch) -> None:
            if not source.exists or not (at is None or 0 <= at <= source.length):
                turns = f"it has {source.length} turns"
                raise HistoryError(f"cannot fork {conversation!r} there: {turns}")
            branch = locked(source.transaction, name)
            if branch.id in made:  # Only the answer to the commit was lost.
                return
            if branch.exists or Drafts(branch).live:
                raise HistoryError(f"cannot fork to {name!r}: it already exists")
            branch.fork_from(source, source.length if at is None else at)
            made.add(branch.id)

        checked_name(name)
        if not isinstance(at, int | None):
            raise ValueError(f"at must be a whole number, not {at!r}")
        self._write(conversation, fork, create=False)

    def delete(self, conversation: str) -> bool:
        """Remove a conversation, with any reply that is running in it. False if there was none."""

        def delete(transaction: Transaction) -> bool:
            self._database.lock_store(transaction)  # Two forks must not each spare the other's.
            branch = Branch(transaction, conversation, lock=True)
            if branch.id:
                drafts = Drafts(branch)
                for lease in *drafts.live, *drafts.dead:
                    drafts.end(lease)
                branch.delete()
            self._database.erase(transaction)
            return bool(branch.id)

        self._cache.keep(checked_name(conversation), Progress())
        return self._database.write(delete)

    # Reading.

    def turns(self, conversation: str, *, after: int = 0, limit: int | None = None) -> list[Turn]:
        """What happened, as stored: all turns, or `limit` of those after turn number `after`."""
        _check_counts(after=after, limit=limit)
        turns = self._read(conversation, lambda branch: with_orphans(branch, after, limit))
        return turns if after else with_prefixes(turns)

    def running(self, conversation: str) -> list[Turn]:
        """What has been saved of the turns that live writers are still recording."""
        return self._read(conversation, lambda branch: Drafts(branch).running())

    def follow(self, conversation: str) -> Generator[Chunk, None, None]:
        """The chunks of the running reply, from its start until `done`, whoever records it."""
        follower = following.Follower(conversation)
        while True:
            yield from follower.chunks(self._database.read(follower.look))
            if follower.is_over:
                return
            time.sleep(following.POLL_SECONDS)

    def pending_calls(self, conversation: str) -> list[JSONObject]:
        """The whole `tool_use` blocks of the last reply that still wait for a result."""

        def latest(branch: Branch) -> list[Turn]:
            return since_prompt(branch.latest_first()) + Drafts(branch).orphans()

        at = position(self._read(conversation, latest))
        return at.pending_calls if at else []

    def request(
        self,
        conversation: str,
        *,
        model: str,
        max_tokens: int,
        system: Any = None,
        tools: Any = None,
        **request: Any,
    ) -> MendedRequest:
        """The whole next request, mended. Other keywords are those of `messages.create`."""
        if "messages" in request:
            raise TypeError("messages cannot be given here: they come from the conversation")
        head = {"model": model, "max_tokens": max_tokens, "system": system, "tools": tools}
        head = {key: value for key, value in head.items() if value is not None}
        made = self._hand_out(conversation, Setting.for_request(head | request))
        if not made.replay.length:
            raise HistoryError(f"{conversation!r} has no turns to send: append a prompt first")
        mended = MendedRequest(made.request)
        mended.changes, mended.length = made.replay.changes, made.replay.length
        return mended

    def messages(
        self, conversation: str, *, system: Any = None, tools: Any = None, model: str | None = None
    ) -> list[Any]:
        """What to send as `messages`. With `system` and `tools`, stale thinking is left out."""
        return self.replay(conversation, system=system, tools=tools, model=model).messages

    def replay(
        self, conversation: str, *, system: Any = None, tools: Any = None, model: str | None = None
    ) -> Replay:
        """The messages, with what was changed to make them, the container id and the length."""
        setting = Setting.for_messages(system=system, tools=tools, model=model)
        return self._hand_out(conversation, setting).replay

    def conversations(
        self,
        *,
        prefix: str = "",
        newest_first: bool = False,
        limit: int | None = None,
        after: Summary | None = None,
    ) -> list[Summary]:
        """Those whose names begin with `prefix`. `after` is the last one of the page before."""
        _check_counts(limit=limit)
        prefix = prefix and checked_name(prefix)
        if not isinstance(after, Summary | None):
            raise TypeError(f"after must be a Summary, not {type(after).__name__}")
        return self._database.read(lambda one: summaries(one, prefix, newest_first, limit, after))

    def usage(self, conversation: str | None = None, *, by_model: bool = False) -> JSONObject:
        """The summed `usage` of one conversation, or of all. A reply that forks share is one."""

        def of_one(branch: Branch) -> UsageByModel:
            return add_usage(branch.usage(), Drafts(branch).orphans())

        if conversation is None:
            usage = self._database.read(usage_of_all)
        else:
            usage = self._read(conversation, of_one)
        return usage if by_model else over_all_models(usage)

    # For this package alone.

    def _read(self, conversation: str, work: Callable[[Branch], T]) -> T:
        checked_name(conversation)
        return self._database.read(lambda transaction: work(Branch(transaction, conversation)))

    def _write(self, conversation: str, work: Callable[[Branch], T], *, create: bool) -> T:
        self._keeper.catch_up(checked_name(conversation), USUAL)
        return self._database.write(lambda one: work(locked(one, conversation, create=create)))

    def _add(
        self, conversation: str, first: Turn, add: Callable[[Branch], list[Turn]]
    ) -> list[Turn]:
        def add_unless_deleted(branch: Branch) -> list[Turn]:
            if not branch.id:
                raise ConversationDeleted(conversation)
            return add(branch)

        entry = self._cache[checked_name(conversation)]
        added = self._write(conversation, once(add_unless_deleted), create=not entry.awaits(first))
        entry.note_arrivals(added)
        return added

    def _hand_out(self, conversation: str, setting: Setting) -> NextRequest:
        made, branch = self._replay(conversation, setting)
        self._cache[conversation].note_request(made.prefix, branch, made.replay.length)
        return made

    def _replay(
        self, conversation: str, setting: Setting, *prompts: Turn
    ) -> tuple[NextRequest, int]:
        """With the id of its branch. `prompts` are taken to follow the stored turns."""

        def news(branch: Branch) -> tuple[tuple[int, int], list[Turn], Sequence[bytes]]:
            version = branch.id, branch.revision
            known = progress.length if version == progress.version else 0
            turns, texts = branch.read_with_texts(known, None, parse_to_replay)
            return version, turns + Drafts(branch).orphans(known), texts

        progress = self._cache[checked_name(conversation)].progress
        while True:
            version, turns, texts = self._read(conversation, news)
            if version != progress.version:
                progress = Progress(version)
            if advanced := progress.advanced([*turns, *prompts], texts, setting):
                break
            progress = Progress()
        progress, made = advanced
        self._cache.keep(conversation, progress)
        return made, version[0]

    def _identify(self, conversation: str, messages: list[JSONObject]) -> Fingerprint | None:
        """Most requests hold just what replay gave, and then no load need check a digest."""
        if not (setting := self._cache[conversation].progress.setting):
            return None
        try:
            made, _ = self._replay(conversation, setting)
        except HistoryError:
            return None
        ours = made.replay.messages
        is_same = len(ours) == len(messages) and all(
            one == other or fingerprint([one]) == fingerprint([other])  # But for cache marks.
            for one, other in zip(ours, messages, strict=True)
        )
        return made.prefix if is_same else None

    def _export(self, conversation: str) -> Exported:
        return self._read(conversation, copies.exported)

    def _merge(self, conversations: dict[str, Exported]) -> dict[str, int]:
        return self._database.write(partial(copies.merge, conversations))

    def _lease(self, conversation: str) -> Lease:
        return Lease(self._keeper, conversation)

    def _prepare(
        self, conversation: str, request: Request | None, expect: int | None, limits: Limits
    ) -> tuple[Recording, Lease]:
        _check_counts(expect=expect)
        entry = self._cache[checked_name(conversation)]
        prefix = entry.likely_request() if request is None else fingerprint_of_request(request)
        identify = partial(self._identify, conversation) if request is None else None
        recording = Recording(limits, prefix=prefix, expect=expect, identify=identify)
        may_create = not entry.awaits_reply
        return recording, Lease(self._keeper, conversation, may_create=may_create, hands_back=True)

    def _begin(self, recording: Recording, lease: Lease) -> None:
        """Whatever can be known to fail does so now, before any of the stream is read."""
        try:
            lease.take(lambda branch: branch.check_length(recording.expect), patience=BRIEF)
        except HistoryError as error:
            if type(error) is not HistoryError or self._database.is_closed:
                raise
            # The reply is on its way, and the store may be back by its end.
            log.warning("could not begin to save a stream: %s", error)
            lease.defer()
        self._cache[lease.conversation].awaits_reply = False
        lease.record(recording)

    @contextmanager
    def _recording(
        self, conversation: str, request: Request | None, expect: int | None, limits: Limits
    ) -> Iterator[tuple[Recording, Lease]]:
        recording, lease = self._prepare(conversation, request, expect, limits)
        try:
            self._begin(recording, lease)
            yield recording, lease
            lease.release(None)
        except BaseException as cause:
            lease.release(cause)
            raise


def _latest_reply(branch: Branch, known: LatestReply) -> LatestReply:
    """Only the turns since `known` are read, or each call of a reply would read all before it."""
    if known.branch != branch.id or known.length > branch.length:
        known = LatestReply(branch.id)
    for turn in branch.latest_first(known.length):
        if turn.role == "assistant" and not turn.discarded:
            calls = client_calls(turn.message) if turn.status == "complete" else []
            ids = frozenset(call["id"] for call in calls)
            return LatestReply(branch.id, branch.length, turn.number, ids)
    return known._replace(length=branch.length)


def _check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if not (count is None or (isinstance(count, int) and count >= 0)):
            raise ValueError(f"{name} must be a whole number that is not negative, not {count!r}")
