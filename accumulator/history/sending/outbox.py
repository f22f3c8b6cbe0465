"""Messages in their final form, kept as JSON text.

As text they are proven to be encodable, whoever got them last time cannot change them, and
a fresh copy is quick to make.
"""

import json
from collections.abc import Callable
from copy import copy, deepcopy
from typing import Any

import msgspec

from accumulator.fold.shapes import JSONObject
from accumulator.history.sending.placement import Placement
from accumulator.history.sending.prefix import RunningDigest
from accumulator.history.sending.schema import SURROGATE, THINKING, cache_marks


class Outbox:
    def __init__(self) -> None:
        self._runs: list[bytes] = []  # Each is an array of one or more messages.
        self._sources: dict[int, list[JSONObject]] = {}  # What the latest runs were made from.
        self._placement = Placement()
        self._has_cache_marks = False
        self._digest = RunningDigest()
        self._digested_runs = 0  # Many conversations never need a digest, so it lags behind.

    def copy(self) -> "Outbox":
        twin = copy(self)
        twin._runs, twin._sources = self._runs.copy(), {}
        twin._placement, twin._digest = deepcopy(self._placement), self._digest.copy()
        return twin

    @property
    def size(self) -> int:
        return sum(map(len, self._runs))

    def add(self, messages: list[JSONObject], report: Callable[[int, str, str], None]) -> None:
        """`report` gets the place of a message in this list, a code and a detail."""
        try:
            text = msgspec.json.encode(messages)
        except UnicodeEncodeError:
            originals, messages = messages, list(map(_encodable, messages))
            for index, original in enumerate(originals):
                if messages[index] is not original:
                    report(index, "lone_surrogate", "sent U+FFFD for half of a surrogate pair")
            text = msgspec.json.encode(messages)
        if placed := self._placement.placed(messages, report):
            if placed != messages:
                text = msgspec.json.encode(placed)
            self._has_cache_marks |= b'"cache_control"' in text
            self._sources[len(self._runs)] = placed
            self._runs.append(text)

    def digest(self) -> str:
        """That of all the messages so far."""
        for message in self._from(self._digested_runs, self._sources):
            self._digest.add(message)
        self._digested_runs = len(self._runs)
        return self._digest.value()

    def messages(self, most_marks: int, takes_blocks: bool) -> tuple[list[Any], int]:
        """With only the latest cache marks, and the number of those that were left out."""
        messages = self._from(0, self._sources if takes_blocks else {})
        if not self._has_cache_marks:
            return messages, 0
        marked = [block for one in messages for _, block in cache_marks(one["content"])]
        surplus = max(len(marked) - most_marks, 0)
        for block in marked[:surplus]:
            del block["cache_control"]
        return messages, surplus

    def _from(self, first: int, at_hand: dict[int, list[JSONObject]]) -> list[JSONObject]:
        messages: list[JSONObject] = []
        for run in range(first, len(self._runs)):
            messages += at_hand.get(run) or msgspec.json.decode(self._runs[run])
        return messages


def _encodable(message: JSONObject) -> JSONObject:
    """UTF-8 has no form for half of a surrogate pair, so no request can carry one."""
    if not _has_half(message):
        return message
    if isinstance(blocks := message["content"], list):  # Mended thinking would be refused.
        blocks = [one for one in blocks if not (one["type"] in THINKING and _has_half(one))]
    text = json.dumps(message | {"content": blocks}, ensure_ascii=False)
    return dict(json.loads(SURROGATE.sub("\ufffd", text)))


def _has_half(value: object) -> bool:
    return SURROGATE.search(json.dumps(value, ensure_ascii=False)) is not None
