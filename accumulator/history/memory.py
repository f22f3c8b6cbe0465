"""What a `History` remembers of the requests that it has made, so that the next costs little.

Each request begins with the one before, so only the turns since are read and replayed.
"""

import threading
from collections import OrderedDict
from typing import NamedTuple

from msgspec.structs import replace

from accumulator.history.sending.changes import Replay
from accumulator.history.sending.prefix import (
    UNKNOWN,
    closing_quote,
    first_context,
    latest_context,
    overlaid,
)
from accumulator.history.sending.replayer import Replayer
from accumulator.history.turn import Fingerprint, Turn

_MOST_CONVERSATIONS = 10_000
_MOST_BYTES = 64 * 1024 * 1024


class Progress(NamedTuple):
    """How far the replay of one conversation has come."""

    identity: int = 0  # A conversation that is deleted and begun again has another.
    checkpoint: Replayer | None = None
    latest: Fingerprint = UNKNOWN  # The system and tools that the turns last knew of.
    handed_out: Fingerprint | None = None
    next_created_at: str = ""  # Of the response that follows the checkpoint.

    @property
    def length(self) -> int:
        return self.checkpoint.length if self.checkpoint else 0

    def advanced(
        self, turns: list[Turn], given: Fingerprint, cache_marks: int
    ) -> "tuple[Progress, Replay] | None":
        """With the turns after the checkpoint, which it uses up. None if that no longer holds."""
        if self.checkpoint and not (turns and turns[0].created_at == self.next_created_at):
            return None  # The store has gone back, as to a backup or a lagging replica.
        latest = latest_context(turns, self.latest)
        context = overlaid(latest, given)
        first = first_context(turns, self.checkpoint.first if self.checkpoint else UNKNOWN)
        if self.checkpoint and (self.checkpoint.context, self.checkpoint.first) != (context, first):
            return None
        replayer = self.checkpoint.copy() if self.checkpoint else Replayer(context, first)
        checkpoint, next_created_at = self.checkpoint, self.next_created_at
        if settled := _settled(turns):
            replayer.add(turns[:settled])
            if later := replayer.checkpoint():
                checkpoint, next_created_at = later, turns[settled].created_at
        replayer.add(turns[settled:])
        result = replayer.result(cache_marks, takes_blocks=True)
        handed_out = replace(given, quote=closing_quote(result.messages))
        return Progress(self.identity, checkpoint, latest, handed_out, next_created_at), result


def _settled(turns: list[Turn]) -> int:
    """How many come before the last response to a user turn. Nothing more is noted on those."""
    for index in range(len(turns) - 1, 0, -1):
        if turns[index].role == "assistant" and turns[index - 1].role == "user":
            return index
    return 0


class Memory:
    """The progress of the conversations that were used last."""

    def __init__(self) -> None:
        self._progress: OrderedDict[str, Progress] = OrderedDict()
        self._sizes: OrderedDict[str, int] = OrderedDict()  # Of those that have a checkpoint.
        self._total = 0
        self._lock = threading.Lock()

    def recall(self, conversation: str) -> Progress:
        return self._progress.get(conversation) or Progress()

    def keep(self, conversation: str, progress: Progress) -> None:
        size = progress.checkpoint.outbox.size if progress.checkpoint else 0
        with self._lock:
            self._progress[conversation] = progress
            self._progress.move_to_end(conversation)
            self._total += size - self._sizes.pop(conversation, 0)
            self._sizes[conversation] = size
            while self._total > _MOST_BYTES:  # What was handed out is small, so it stays.
                oldest, size = self._sizes.popitem(last=False)
                self._total -= size
                self._progress[oldest] = Progress(handed_out=self._progress[oldest].handed_out)
            if len(self._progress) > _MOST_CONVERSATIONS:
                self._total -= self._sizes.pop(self._progress.popitem(last=False)[0], 0)

    def forget(self, conversation: str) -> None:
        self.keep(conversation, Progress())
