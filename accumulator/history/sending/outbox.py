"""Messages in their final form, kept as JSON text.

As text they are proven to be encodable, whoever got them last time cannot change them, and
a fresh copy of all of them takes one call.
"""

import json
from collections.abc import Callable
from typing import Any

import msgspec

from accumulator.fold.shapes import JSONObject
from accumulator.history.sending.prefix import RunningDigest
from accumulator.history.sending.schema import MAX_CACHE_MARKS, SURROGATE, THINKING, cache_marks


class Outbox:
    def __init__(self) -> None:
        self._runs: list[bytes] = []  # Each is one or more messages, with commas between them.
        self._has_cache_marks = False
        self._digest = RunningDigest()
        self._digested_runs = 0  # Many conversations never need a digest, so it lags behind.

    def copy(self) -> "Outbox":
        twin = Outbox()
        twin._runs, twin._has_cache_marks = self._runs.copy(), self._has_cache_marks
        twin._digest, twin._digested_runs = self._digest.copy(), self._digested_runs
        return twin

    @property
    def size(self) -> int:
        return sum(map(len, self._runs))

    def add(self, messages: list[JSONObject], on_mend: Callable[[int], None]) -> None:
        """`on_mend` gets the place in this list of each message that UTF-8 could not encode."""
        try:
            text = msgspec.json.encode(_with_content(messages))
        except UnicodeEncodeError:
            mended = list(map(_encodable, messages))
            for index, message in enumerate(messages):
                if mended[index] is not message:
                    on_mend(index)
            text = msgspec.json.encode(_with_content(mended))
        if text != b"[]":
            self._has_cache_marks |= b'"cache_control"' in text
            self._runs.append(text[1:-1])

    def digest(self) -> str:
        """That of all the messages so far."""
        for message in _decoded(self._runs[self._digested_runs :]):
            self._digest.add(message)
        self._digested_runs = len(self._runs)
        return self._digest.value()

    def messages(self, on_unmark: Callable[[], None]) -> list[Any]:
        """A fresh copy, in which only the latest cache marks stay."""
        messages = _decoded(self._runs)
        if self._has_cache_marks:
            marked = [block for one in messages for _, block in cache_marks(one["content"])]
            for block in marked[:-MAX_CACHE_MARKS]:
                on_unmark()
                del block["cache_control"]
        return messages


def _decoded(runs: list[bytes]) -> list[JSONObject]:
    messages: list[JSONObject] = msgspec.json.decode(b"[%b]" % b",".join(runs))
    return messages


def _with_content(messages: list[JSONObject]) -> list[JSONObject]:
    return [message for message in messages if message["content"] or message.get("output_config")]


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
