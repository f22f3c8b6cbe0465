"""Messages in their final form, kept as JSON text, with the place that each block came from.

As text they are proven to be encodable, their size is known, whoever got them last time
cannot change them, and a fresh copy is quick to make.
"""

from bisect import bisect_right
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import msgspec

from accumulator.fold.shapes import JSONObject
from accumulator.history.sending.findings import Part, Place, part, text_part
from accumulator.history.sending.prefix import RunningDigest
from accumulator.history.sending.schema import holder, is_signed

Path = tuple[int, ...]  # The positions that lead to a block in a message; () is the message.
# The number of a message's turn if its blocks stand as they did there, or else their places.
Origins = int | dict[Path, Place]


class _ToSend(msgspec.Struct, gc=False):
    role: str
    content: msgspec.Raw


_part_to_send = msgspec.json.Decoder(_ToSend).decode


@dataclass(frozen=True)
class Run:
    """One message that was mended, or many that needed nothing."""

    source: bytes | list[bytes]  # Its `text`, or each message as it was stored.
    origins: list[Origins]
    role: str | None  # Of its last message; None if that only sets options.
    last_kind: str | None  # The type of that message's last block.
    last_thinker: int  # The number of the last turn with signed thinking, or 0.
    has_marks: bool = False

    @cached_property
    def text(self) -> bytes:
        """An array. A first load has the messages at hand, and so never asks for it."""
        if isinstance(self.source, bytes):
            return self.source
        return msgspec.json.encode(list(map(_part_to_send, self.source)))

    @cached_property
    def size(self) -> int:
        """Its bytes in a request, with one comma. Stored messages give only an upper bound."""
        if isinstance(self.source, bytes):
            return len(self.source) - 1
        return sum(map(len, self.source)) + len(self.source)


class Outbox:
    """Its `size` is exact once it has passed `room`. Until then it may be too high."""

    def __init__(self, room: int) -> None:
        self.runs: list[Run] = []
        self.size = 0
        self._room, self._is_measured = room, True
        self.with_thinking: set[int] = set()  # Indices of runs.
        self._at_hand: dict[int, list[JSONObject]] = {}  # What the latest runs were made from.
        self._digest = RunningDigest()
        self._digested = 0  # Many conversations never need a digest, so it lags behind.

    def copy(self) -> "Outbox":
        twin = copy(self)
        twin.runs, twin.with_thinking = self.runs.copy(), self.with_thinking.copy()
        twin._at_hand, twin._digest = {}, self._digest.copy()
        return twin

    def last_run(self) -> Run | None:
        """The one that has the last word."""
        for run in reversed(self.runs):
            if run.role:
                return run
        return None

    def add(self, message: Part) -> None:
        self.add_run(_run_of([message]))

    def add_run(self, run: Run, messages: list[JSONObject] | None = None) -> None:
        if run.last_thinker:
            self.with_thinking.add(len(self.runs))
        if messages:
            self._at_hand[len(self.runs)] = messages
        self.runs.append(run)
        self._is_measured &= isinstance(run.source, bytes)
        self._grow(run.size)

    def _grow(self, size: int) -> None:
        self.size += size
        if self.size > self._room and not self._is_measured:
            self.runs = [replace(run, source=run.text) for run in self.runs]
            self.size, self._is_measured = sum(run.size for run in self.runs), True

    def rewrite(self, index: int, edit: Callable[[Part], None]) -> None:
        """Go back on the messages of a run. One that is left without content is taken out."""
        old = self.runs[index]
        messages = list(map(_reopened, msgspec.json.decode(old.text), old.origins))
        for message in messages:
            edit(message)
        new = _run_of([one for one in messages if one["content"] or one["role"] == "system"])
        if new.text == old.text:
            return
        self.runs[index] = new
        self._grow(new.size - old.size)
        self._at_hand.pop(index, None)
        if not new.last_thinker:
            self.with_thinking.discard(index)
        if index < self._digested:
            self._digest, self._digested = RunningDigest(), 0

    def rewrite_last_reply(self, edit: Callable[[Part], None]) -> None:
        """If a reply has the last word; and the one before it, if nothing is left of it."""
        for index in range(len(self.runs) - 1, -1, -1):
            if self.runs[index].role == "assistant":
                self.rewrite(index, edit)
            if self.runs[index].role:
                break
        while self.runs and not self.runs[-1].origins:
            self.size -= self.runs.pop().size

    def digest(self) -> str:
        """That of all the messages so far."""
        for index in range(self._digested, len(self.runs)):
            for message in self._at_hand.get(index) or msgspec.json.decode(self.runs[index].text):
                self._digest.add(message)
        self._digested = len(self.runs)
        return self._digest.value()

    def messages(self, takes_blocks: bool) -> list[Any]:
        messages: list[Any] = []
        at_hand = self._at_hand if takes_blocks else {}
        for index, run in enumerate(self.runs):
            messages += at_hand.get(index) or msgspec.json.decode(run.text)
        return messages

    def marked(self) -> tuple[dict[int, JSONObject], int]:
        """Copies of the messages that have cache marks, by index; and the number of messages."""
        marked, count = {}, 0
        for run in self.runs:
            if run.has_marks:
                [marked[count]] = msgspec.json.decode(run.text)
            count += len(run.origins)
        return marked, count

    def origins(self) -> Callable[[int, Path], Place]:
        """From the index of a message, and a path in it, to the place that it came from."""
        origins = [run.origins for run in self.runs]
        starts = [0, *accumulate(map(len, origins))]

        def origin(index: int, path: Path) -> Place:
            run = bisect_right(starts, index) - 1
            return place_of(origins[run][index - starts[run]], path)

        return origin


def _run_of(messages: list[Part]) -> Run:
    sent, origins = [], list[Origins]()
    last_thinker, has_marks = 0, False
    for message in messages:
        places: dict[Path, Place] = {(): message.at}
        open_lists: list[tuple[Path, list[Part]]] = [((), message["content"])]
        for path, blocks in open_lists:
            for position, block in enumerate(blocks):
                places[(*path, position)] = block.at
                last_thinker = block.at[0] if is_signed(block) else last_thinker
                has_marks = has_marks or block.get("cache_control") is not None
                if inner := holder(block):
                    open_lists.append(((*path, position), inner["content"]))
        origins.append(places)
        blocks = message["content"]
        is_string = len(blocks) == 1 and blocks[0].at[1:] == ("content",)
        sent.append(message | {"content": blocks[0]["text"]} if is_string else message)
    last = messages[-1] if messages and messages[-1]["content"] else None
    role, kind = (last["role"], last["content"][-1]["type"]) if last else (None, None)
    return Run(msgspec.json.encode(sent), origins, role, kind, last_thinker, has_marks)


def place_of(origins: Origins, path: Path) -> Place:
    if isinstance(origins, dict) and path in origins:
        return origins[path]
    return (*place_of(origins, path[:-1]), "content", path[-1]) if path else (origins,)


def _reopened(message: JSONObject, origins: Origins) -> Part:
    def as_parts(blocks: list[JSONObject], path: Path) -> list[Part]:
        parts = [part(block, place_of(origins, (*path, n))) for n, block in enumerate(blocks)]
        for position, block in enumerate(parts):
            if inner := holder(block):
                inner["content"] = as_parts(inner["content"], (*path, position))
        return parts

    at, content = place_of(origins, ()), message["content"]
    if isinstance(content, str):
        return part(message | {"content": [text_part(content, (*at, "content"))]}, at)
    return part(message | {"content": as_parts(content, ())}, at)
