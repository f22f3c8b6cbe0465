"""The store: appending, recording a stream, loading for sending, pages, usage and forks."""

import asyncio
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from accumulator import accumulate, accumulate_async
from accumulator.history import AsyncHistory, History, Turn, fingerprint
from accumulator.history.cache import Cache
from bench import history_growth, workloads
from bench.harness import BENCH, Timer, cpu, each, race, ratio, table

# The peers have an environment of their own, which is made here unless this names one.
PEERS_VARIABLE = "ACCUMULATOR_HISTORY_PEERS"
PEERS = ["openai-agents==0.30.0", "langchain-community==0.4.2", "sqlalchemy[asyncio]"]


def main() -> None:
    with TemporaryDirectory() as folder:
        stores = {"SQLite": f"{folder}/bench.db"}
        if url := os.environ.get("ACCUMULATOR_TEST_POSTGRES"):
            stores["PostgreSQL"] = url
        table(
            "History: one durable append, median ms on the clock",
            ["store", "at 100 turns", "at 100,000 turns", "ratio"],
            ([name, *_appending(location)] for name, location in stores.items()),
        )
        table(
            "History: `record` beside `accumulate`, ms on the clock",
            ["stream", "accumulate", "record", "ratio", "async ratio"],
            _recording(stores["SQLite"]),
        )
        table(
            "History: loading turns for sending, CPU ms",
            [
                *("conversation", "first load", "next load", "openai-agents", "LangChain"),
                *("faster peer / first", "faster peer / next"),
            ],
            _loading(Path(folder)),
        )
        table(
            "History: a store of 200,000 turns beside one of 20,000, median ms on the clock",
            ["store", "call", "small", "large", "ratio"],
            (row for one in stores.items() for row in history_growth.rows(*one, chat)),
        )


def chat(length: int) -> list[dict[str, Any]]:
    """Questions and text replies, as whole bodies."""
    reply = accumulate(workloads.long_text(60))
    return [
        {**reply, "id": f"msg_{n}"} if n % 2 else {"role": "user", "content": f"And on day {n}?"}
        for n in range(length)
    ]


def agent(length: int) -> list[dict[str, Any]]:
    """Thinking and a call in every reply, and a result after each."""
    reply: Any = accumulate(workloads.thinking_and_tool(1000))
    thinking, call = reply["content"]
    turns: list[dict[str, Any]] = [{"role": "user", "content": "Write the notes."}]
    for n in range(length // 2):
        result = {"type": "tool_result", "tool_use_id": f"toolu_{n}", "content": "Saved. " * 40}
        turns.append(reply | {"id": f"msg_{n}", "content": [thinking, call | {"id": f"toolu_{n}"}]})
        turns.append({"role": "user", "content": [result]})
    return turns[:length]


def with_context(turns: list[Any]) -> list[Any]:
    """As `Conversation` stores them: each reply notes its system and tools, and its begun call."""
    prefix = fingerprint(system="Be brief.", tools=[{"name": "write_file"}])
    return [
        Turn(turn, prefix=prefix, begun=(turn["content"][-1]["id"],))
        if turn["role"] == "assistant"
        else turn
        for turn in turns
    ]


def _appending(location: str) -> list[str]:
    with History(location) as history:
        names = {length: f"bench {uuid4()}" for length in (100, 100_000)}
        for length, name in names.items():
            history.extend(name, chat(length))
        times: dict[int, list[float]] = {length: [] for length in names}
        for turn in agent(60):
            for length, name in names.items():
                times[length].append(_clock(partial(history.append, name, turn))())
        for name in names.values():
            history.delete(name)
    short, long = map(median, times.values())
    return [f"{short * 1e3:.2f}", f"{long * 1e3:.2f}", f"{long / short:.2f}x"]


def _recording(location: str) -> Iterator[list[str]]:
    streams: dict[str, list[Any]] = {
        "20,000 text deltas": workloads.in_16_kb(workloads.long_text()),
        "the same, an event a chunk": workloads.by_event(workloads.long_text()),
        "the same, as event dicts": [
            json.loads(event.partition(b"data:")[2])
            for event in workloads.by_event(workloads.long_text())
        ],
        "400 KB of tool input": workloads.in_16_kb(workloads.thinking_and_tool(400_000)),
        "200,000 text deltas": workloads.in_16_kb(workloads.long_text(200_000)),
        "2,000,000 text deltas": workloads.in_16_kb(workloads.long_text(2_000_000)),
    }
    names = map(str, count())  # Each run has its own, or a repeated response would not be stored.
    with History(location) as history:
        in_loop = AsyncHistory(history)

        def row(title: str, chunks: list[Any]) -> list[str]:
            works: dict[str, Callable[[], object]] = {
                "fold": lambda: accumulate(chunks),
                "record": lambda: history.record(next(names), chunks),
                "async fold": lambda: asyncio.run(accumulate_async(each(chunks))),
                "async record": lambda: asyncio.run(in_loop.record(next(names), each(chunks))),
            }
            times = race({name: _clock(work) for name, work in works.items()})
            figures = [f"{times[name] * 1e3:.1f}" for name in ("fold", "record")]
            ratios = ratio(times, "record", "fold"), ratio(times, "async record", "async fold")
            return [title, *figures, *ratios]

        yield from map(row, streams, streams.values())


def _loading(folder: Path) -> Iterator[list[str]]:
    conversations = {"1,000 turns of chat": chat(1000), "1,000 turns of tool use": agent(1000)}
    conversations["the same, as a Conversation stores it"] = with_context(agent(1000))
    conversations["10,000 turns of chat"] = chat(10_000)
    with History(folder / "loading.db") as history, _peers(folder) as ask:
        for name, turns in conversations.items():
            history.extend(name, turns)
            # The peers get only what is sent, which is less than we store, and mend nothing.
            ask({"store": name, "messages": history.messages(name)})
            timers: dict[str, Timer] = {
                "first": cpu(partial(_first_load, history, name)),
                "next": partial(_next_load, history, name, turns),
            }
            for peer in "openai-agents", "LangChain":
                timers[peer] = partial(ask, {"load": name, "peer": peer})
            times = race(timers, rounds=9)
            faster = min(["openai-agents", "LangChain"], key=times.__getitem__)
            figures = (f"{one * 1e3:.1f}" for one in times.values())
            yield [name, *figures, ratio(times, faster, "first"), ratio(times, faster, "next")]


def _first_load(history: History, name: str) -> None:
    history._cache = Cache()  # As in a new process, but with a connection, as the peers have.
    history.messages(name)


def _next_load(history: History, name: str, turns: list[dict[str, Any]]) -> float:
    """As in a running conversation: two turns have been added since the last load."""
    history.delete(growing := f"{name}, growing")
    history.extend(growing, turns[:-20])
    history.messages(growing)
    times = []
    for at in range(len(turns) - 20, len(turns), 2):
        history.extend(growing, turns[at : at + 2])
        times.append(cpu(partial(history.messages, growing), at_least=0)())
    return median(times)


@contextmanager
def _peers(folder: Path) -> Iterator[Callable[[object], Any]]:
    environment = Path(os.environ.get(PEERS_VARIABLE, BENCH.parent / ".venv-history-peers"))
    python = environment / "bin/python"
    if PEERS_VARIABLE not in os.environ:
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--allow-existing", environment], check=True)
        subprocess.run([*uv, "pip", "install", "--python", python, *PEERS], check=True)
    command: list[str | Path] = [python, "-I", BENCH / "history_peers.py", folder]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:

        def ask(question: object) -> Any:
            assert peer.stdin and peer.stdout
            print(json.dumps(question), file=peer.stdin, flush=True)
            return json.loads(peer.stdout.readline())

        yield ask


def _clock(work: Callable[[], object]) -> Timer:
    """A write mostly waits for the disk, which CPU time would not show."""

    def timer() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return timer
