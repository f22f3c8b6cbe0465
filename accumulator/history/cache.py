"""What a `History` keeps in memory of the conversations that it has used last.

Each request begins with the one before, so only the turns since are read and replayed.
"""

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple

from accumulator.history.sending.replay import Progress
from accumulator.history.store.database import no_fork
from accumulator.history.turn import Fingerprint, Turn

_MOST_CONVERSATIONS = 10_000
_MOST_BYTES = 64 * 1024 * 1024


class LatestReply(NamedTuple):
    """What `begin_call` found when it last looked."""

    branch: int = 0
    length: int = 0
    number: int = 0
    call_ids: frozenset[str] = frozenset()


@dataclass
class Entry:
    progress: Progress = field(default_factory=Progress)
    size: int = 0
    latest_reply: LatestReply = field(default_factory=LatestReply)
    # Each request that was made from the conversation as it last stood.
    requests: frozenset[Fingerprint] = frozenset()
    requested_at: tuple[int, int] = (0, 0)  # Its branch and its length then.
    # What was asked for and has not come. It must not bring a deleted conversation back.
    awaits_reply: bool = False
    awaited_results: set[str] = field(default_factory=set)
    # The tokens that a `Conversation` could not count, after what that figure holds for.
    uncounted: tuple[object, int] = (None, 0)

    def note_request(self, request: Fingerprint, branch: int, length: int) -> None:
        with no_fork:
            others = self.requests if self.requested_at == (branch, length) else frozenset()
            self.requests, self.requested_at = others | {request}, (branch, length)
            self.awaits_reply = length > 0

    def likely_request(self) -> Fingerprint | None:
        """Any of them may be the one that was sent, so a part on which they differ is unknown."""
        if not (requests := self.requests):
            return None
        parts = {
            part: {getattr(request, part) for request in requests} - {None}
            for part in Fingerprint.__struct_fields__
        }
        return Fingerprint(**{part: one.pop() for part, one in parts.items() if len(one) == 1})

    def awaits(self, turn: Turn) -> bool:
        if turn.role == "assistant":
            return self.awaits_reply
        return not self.awaited_results.isdisjoint(_answered(turn))

    def note_arrivals(self, turns: list[Turn]) -> None:
        """Whatever was awaited, these turns show that the conversation has gone on."""
        self.awaits_reply = False
        if self.awaited_results:
            with no_fork:
                self.awaited_results.difference_update(*map(_answered, turns))


def _answered(turn: Turn) -> set[str]:
    return {str(block["tool_use_id"]) for block in turn.blocks if "tool_use_id" in block}


class Cache:
    def __init__(self) -> None:
        self._entries: OrderedDict[str, Entry] = OrderedDict()
        self._size = 0

    def __getitem__(self, conversation: str) -> Entry:
        with no_fork:
            entry = self._entries.setdefault(conversation, Entry())
            self._entries.move_to_end(conversation)
            if len(self._entries) > _MOST_CONVERSATIONS:
                self._size -= self._entries.popitem(last=False)[1].size
            return entry

    def keep(self, conversation: str, progress: Progress) -> None:
        with no_fork:
            self._set(self[conversation], progress)
            for oldest in self._entries.values():
                if self._size <= _MOST_BYTES:
                    break
                if oldest.size:  # The rest of an entry is small, so it stays.
                    self._set(oldest, Progress())

    def _set(self, entry: Entry, progress: Progress) -> None:
        size = progress.size
        self._size += size - entry.size
        entry.progress, entry.size = progress, size
