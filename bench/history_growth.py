"""What the calls of a chat product cost as its store grows tenfold."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from statistics import median
from typing import Any
from uuid import uuid4

from accumulator.history import History, total_usage

USERS = 10
TURNS = 10  # In each conversation but one, which holds half of the store's turns.


def rows(kind: str, location: str, chat: Callable[[int], list[Any]]) -> Iterator[list[str]]:
    with ExitStack() as stack:
        calls = []
        for size in 20_000, 200_000:
            history = stack.enter_context(History(stack.enter_context(_beside(location))))
            _fill(history, size, chat)
            calls.append(_calls(history, size))
        for title in calls[0]:
            rounds = 3 if "every turn" in title else 41
            times = [[_seconds(one[title]) for one in calls] for _ in range(rounds)]
            small, large = map(median, zip(*times, strict=True))
            yield [kind, title, f"{small * 1e3:.2f}", f"{large * 1e3:.2f}", f"{large / small:.1f}x"]


def _fill(history: History, size: int, chat: Callable[[int], list[Any]]) -> None:
    """One user after another, so that the first one's chats are the oldest of all."""
    each, short = size // 2 // TURNS // USERS, chat(TURNS)
    for user in range(USERS):
        for number in range(each):
            history.extend(name := f"user {user}/chat {number}", short)
            history.set_metadata(name, {"title": f"Chat {number}"})
    history.extend("long", chat(size // 2))


def _calls(history: History, size: int) -> dict[str, Callable[[], object]]:
    def page(**options: Any) -> None:
        assert len(history.conversations(limit=20, **options)) == 20

    def sum_of_turns() -> None:
        names = [one.name for one in history.conversations()]
        assert total_usage(turn for name in names for turn in history.turns(name)) == usage

    own = history.conversations(prefix="user 0/", newest_first=True)
    middle, usage, forks, deletions = own[len(own) // 2], history.usage(), count(), count()
    return {
        "a page of all conversations, newest first": lambda: page(newest_first=True),
        "a page of one user's": lambda: page(prefix="user 0/", newest_first=True),
        "a later page of those": lambda: page(prefix="user 0/", newest_first=True, after=middle),
        "a later page by name": lambda: page(prefix="user 0/", after=middle),
        "a page of turns": lambda: history.turns("long", after=size // 4, limit=20),
        "`usage()`": history.usage,
        "the same sum, by reading every turn": sum_of_turns,
        "a fork of the long conversation": lambda: history.fork("long", f"fork {next(forks)}"),
        "`delete` of a short one": lambda: history.delete(f"user 1/chat {next(deletions)}"),
    }


@contextmanager
def _beside(location: str) -> Iterator[str]:
    """Where a new store can go, in the same database."""
    name = f"bench_{uuid4().hex}"
    if "://" not in location:
        yield f"{location}-{name}"
        return
    import psycopg

    with psycopg.connect(location, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {name}")
        try:
            yield f"{location}{'&' if '?' in location else '?'}options=-csearch_path%3D{name}"
        finally:
            connection.execute(f"DROP SCHEMA {name} CASCADE")


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
