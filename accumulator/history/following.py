"""The chunks of a reply that someone else is recording, made from what they save.

While the reply runs, its draft is folded part by part. Its last parts are never saved, since
they become the turn itself. So the last chunks are those of the turn, less what was shown.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple, cast

from accumulator.fold.errors import IncompleteStream, StreamError
from accumulator.fold.shapes import JSONObject, Message
from accumulator.history.errors import ConversationDeleted
from accumulator.history.recording import from_header
from accumulator.history.store.branch import Branch
from accumulator.history.store.database import Transaction
from accumulator.history.store.drafts import Drafts
from accumulator.history.turn import Turn, checked_name
from accumulator.live import (
    Chunk,
    DiscardChunk,
    DoneChunk,
    End,
    LiveReader,
    ToolCallErrorChunk,
    WithdrawnChunk,
)
from accumulator.live.tool_results import invalid_input_result

POLL_SECONDS = 0.05

_CLOSING = ("tool-call-ready", "tool-call-error", "block")


class _Sight(NamedTuple):
    """What one look at the store found."""

    branch: int
    length: int
    is_busy: bool
    draft: int = 0
    parts: tuple[bytes, ...] = ()
    turn: Turn | None = None  # The reply, once it has ended.


class Follower:
    """`look` reads the store, and `chunks` takes in what it saw. Repeat both until `is_over`."""

    def __init__(self, conversation: str) -> None:
        self.conversation, self.is_over = checked_name(conversation), False
        self._branch = self._length = self._attempt = 0
        self._await_reply()

    def _await_reply(self) -> None:
        self._draft = self._parts = 0
        self._began_at, self._live = "", LiveReader()
        self._shown: dict[int, Counter[str]] = {}  # By block: chunks, or characters, by type.

    def look(self, transaction: Transaction) -> _Sight:
        branch = Branch(transaction, self.conversation)
        if self._branch not in (0, branch.id):
            raise ConversationDeleted(self.conversation)
        drafts = Drafts(branch)
        sight = _Sight(branch.id, branch.length, bool(drafts.live))
        if self._branch:
            for turn in branch.read(self._length) + (drafts.orphans() if self._draft else []):
                if turn.role == "assistant" and self._began_at in ("", turn.created_at):
                    return sight._replace(length=turn.number, turn=turn)
        if any(lease.draft == self._draft for lease in drafts.live):
            parts = drafts.parts(self._draft, self._parts)
            return sight._replace(draft=self._draft, parts=tuple(parts))
        for lease in drafts.live:
            if parts := drafts.parts(lease.draft):
                return sight._replace(draft=lease.draft, parts=tuple(parts))
        return sight

    def chunks(self, sight: _Sight) -> Iterator[Chunk]:
        self._branch, self._length = sight.branch, sight.length
        if turn := sight.turn:
            if not turn.discarded:
                self.is_over = True
                yield from self._last_chunks(turn)
                return
            self._attempt += 1
            yield DiscardChunk(turn.error or "the conversation moved on", self._attempt, 0)
            self._await_reply()
            return
        if sight.draft != self._draft and self._shown:
            raise IncompleteStream("the reply ended, and did not become a new turn")
        if sight.draft != self._draft:
            self._await_reply()
        self._draft, self.is_over = sight.draft, not sight.is_busy
        for part in sight.parts:
            self._parts += 1
            if self._parts == 1:
                recording = from_header(part)
                self._live, self._began_at = LiveReader(recording), recording.created_at
                continue
            with suppress(StreamError):  # The turn will say whether its writer tries again.
                for chunk in self._live.step(part):
                    self._note(chunk)
                    yield chunk

    def _note(self, chunk: Chunk) -> None:
        if chunk.type == "withdrawn":
            later = {at - 1: shown for at, shown in self._shown.items() if at > chunk.index}
            self._shown = {at: one for at, one in self._shown.items() if at < chunk.index} | later
        elif hasattr(chunk, "index"):
            shown = self._shown.setdefault(chunk.index, Counter())
            shown[chunk.type] += len(chunk.text) if hasattr(chunk, "text") else 1

    def _last_chunks(self, turn: Turn) -> Iterator[Chunk]:
        seen: JSONObject = dict(self._live.reader.accumulator.snapshot() or {})
        kept = 0
        for block in seen.get("content") or ():
            if kept < len(turn.blocks) and _has_grown_into(block, turn.blocks[kept]):
                kept += 1
            else:
                self._note(withdrawn := WithdrawnChunk(kept))
                yield withdrawn
        start = {"type": "message_start", "message": turn.message | {"stop_reason": "end_turn"}}
        whole = LiveReader()
        *chunks, _ = chain.from_iterable(map(whole.step, [start, {"type": "message_stop"}, End()]))
        for chunk in chunks:
            if chunk.type in _CLOSING and turn.status != "complete":
                continue  # The turn does not say which of its blocks are whole.
            if chunk.type == "tool-call-ready" and chunk.index in turn.invalid_inputs:
                raw = turn.invalid_inputs[chunk.index]
                result = invalid_input_result(turn.blocks[chunk.index], raw)
                chunk = ToolCallErrorChunk(chunk.index, chunk.id, chunk.name, raw, result)
            yield from self._unless_shown(chunk)
        if turn.status != "complete":
            error = IncompleteStream(f"the reply was interrupted: {turn.error}")
            error.partial = cast(Message, turn.message)
            raise error
        yield DoneChunk(cast(Message, turn.message))

    def _unless_shown(self, chunk: Chunk) -> Iterator[Chunk]:
        shown = self._shown.get(getattr(chunk, "index", -1), Counter())
        if chunk.type == "text" or chunk.type == "thinking":
            if rest := chunk.text[shown[chunk.type] :]:
                yield type(chunk)(chunk.index, rest)
        elif chunk.type in _CLOSING:
            if not any(shown[kind] for kind in _CLOSING):
                yield chunk
        elif shown[chunk.type]:
            shown[chunk.type] -= 1
        else:
            yield chunk


def _has_grown_into(block: JSONObject, later: JSONObject) -> bool:
    """If not, the server took it back, and another has its place."""
    kind = block["type"]
    if (kind, block.get("id")) != (later["type"], later.get("id")):
        return False
    if kind not in ("text", "thinking"):
        return True
    # Its last character may be the first half of a surrogate pair.
    return str(later.get(kind) or "").startswith(str(block.get(kind) or "")[:-1])
