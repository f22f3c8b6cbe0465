"""A live stream brings one delta a chunk. For a reader that shows none of them, they are joined.

A delta never completes a message, so only the folding is put off, and with it the news of a
faulty delta. In batches it takes a third of the time.
"""

import re
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from typing import Any

_DELTAS_A_BATCH = 128
_is_one_delta = re.compile(rb"event: content_block_delta\r?\n.{,1000}\n\r?\n").fullmatch


class EventBatch(tuple[Any, ...]):
    """Events that are all at hand, as one piece."""


def batched_list(items: list[Any]) -> Iterable[Any]:
    is_events = all(type(item) is dict and "type" in item for item in items)
    return [EventBatch(items)] if is_events else batched(items)


def batched(items: Iterable[Any]) -> Iterator[Any]:
    held: list[bytes] = []
    try:
        for item in items:
            if type(item) is bytes and _is_one_delta(item) and len(held) < _DELTAS_A_BATCH:
                held.append(item)
            else:
                yield from _released(held, item)
    except Exception:  # What came before a failure still counts.
        yield from _released(held)
        raise
    yield from _released(held)


async def batched_async(items: AsyncIterable[Any]) -> AsyncIterator[Any]:
    held: list[bytes] = []
    try:
        async for item in items:
            if type(item) is bytes and _is_one_delta(item) and len(held) < _DELTAS_A_BATCH:
                held.append(item)
            else:
                for piece in _released(held, item):
                    yield piece
    except Exception:
        for piece in _released(held):
            yield piece
        raise
    for piece in _released(held):
        yield piece


def _released(held: list[bytes], *following: Any) -> tuple[Any, ...]:
    if not held:
        return following
    if following and type(following[0]) is bytes:  # As one piece, so that none is left behind.
        held += following
        following = ()
    batch = b"".join(held)
    held.clear()
    return batch, *following
