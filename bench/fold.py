"""From a request to its message, and from bytes to a message, beside the official SDKs."""

import asyncio
import subprocess
import sys
import time
import tracemalloc
from base64 import b64encode
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any

from accumulator import accumulate, accumulate_async
from accumulator.fold.values import encode_json
from bench import workloads
from bench.harness import (
    BENCH,
    REQUEST,
    Timer,
    async_sdk_client,
    cpu,
    each,
    node,
    race,
    ratio,
    sdk_client,
    table,
)

Streams = list[list[bytes]]
Row = list[object]

# How each is made, and its usual size.
SCALABLE: dict[str, tuple[Callable[[int], bytes], int]] = {
    "long text": (workloads.long_text, 20_000),
    "thinking, 100 KB tool input": (workloads.thinking_and_tool, 100_000),
    "50 KB table-like tool input": (workloads.table_tool, 50_000),
}
SPLITS = {"16 KB": workloads.in_16_kb, "one event": workloads.by_event}


def main() -> None:
    loads = {"30-event reply": [workloads.short_reply()]}
    loads |= {name: [make(size)] for name, (make, size) in SCALABLE.items()}
    if recordings := workloads.recordings():
        loads[f"{len(recordings)} real recordings"] = recordings
    header = ["Workload", "Chunks", "create(stream=True)", "stream()", "async create"]
    header += ["async stream()", "Floor: draining"]
    rows = (
        [name, title, *_through_sdk([split(stream) for stream in streams])]
        for name, streams in loads.items()
        for title, split in SPLITS.items()
    )
    table("Through the SDK's own calls", header, rows)
    header = ["Workload", "µs an event", "Python SDK", "TypeScript SDK"]
    header += ["async: µs an event", "async Python SDK"]
    with node("fold.mjs") as typescript:
        for title, split in SPLITS.items():
            rows = (
                [name, *_speed([split(stream) for stream in streams], typescript)]
                for name, streams in loads.items()
            )
            table(f"From bytes, in chunks of {title}", header, rows)
    header = ["Workload", "Time at 10x the size", "Message at 10x", "Peak memory at 10x"]
    table("Growth", header, _growth())
    table("Start-up", ["Command", "ms", "Less an idle Python"], _start_up())


class Calls:
    """The Python SDK on an in-process transport, asked once for each of these streams."""

    def __init__(self, streams: Streams) -> None:
        self._streams, self._current = streams, list[bytes]()
        self._loop = asyncio.new_event_loop()
        self._messages = sdk_client(lambda: self._current).messages
        self._async_messages = async_sdk_client(lambda: self._current).messages

    def timer(self, ask: Callable[[Any], object]) -> Timer:
        def work() -> None:
            for self._current in self._streams:  # noqa: B020
                ask(self._messages)

        return cpu(work)

    def async_timer(self, ask: Callable[[Any], Awaitable[object]]) -> Timer:
        async def work() -> None:
            for self._current in self._streams:  # noqa: B020
                await ask(self._async_messages)

        return cpu(lambda: self._loop.run_until_complete(work()))


def _final_message(messages: Any) -> None:
    with messages.stream(**REQUEST) as stream:
        stream.get_final_message()


async def _final_message_async(messages: Any) -> None:
    async with messages.stream(**REQUEST) as stream:
        await stream.get_final_message()


def _create(messages: Any) -> Any:
    return messages.create(**REQUEST, stream=True)


def _through_sdk(streams: Streams) -> Row:
    calls = Calls(streams)
    timers = {
        "python": calls.timer(_final_message),
        "create": calls.timer(lambda messages: accumulate(_create(messages))),
        "stream": calls.timer(lambda messages: accumulate(messages.stream(**REQUEST))),
        "floor": calls.timer(lambda messages: deque(_create(messages).response.iter_bytes(), 0)),
        "python async": calls.async_timer(_final_message_async),
        "async create": calls.async_timer(lambda messages: accumulate_async(_create(messages))),
        "async stream": calls.async_timer(
            lambda messages: accumulate_async(messages.stream(**REQUEST))
        ),
    }
    times = race(timers)
    return [
        *(ratio(times, "python", ours) for ours in ("create", "stream")),
        *(ratio(times, "python async", ours) for ours in ("async create", "async stream")),
        ratio(times, "python", "floor"),
    ]


def _speed(streams: Streams, typescript: Callable[[object], Any] | None) -> Row:
    calls = Calls(streams)

    async def ours_async() -> None:
        for chunks in streams:
            await accumulate_async(each(chunks))

    loop = asyncio.new_event_loop()
    timers: dict[str, Timer] = {
        "ours": cpu(lambda: [accumulate(chunks) for chunks in streams]),
        "python": calls.timer(_final_message),
        "ours async": cpu(lambda: loop.run_until_complete(ours_async())),
        "python async": calls.async_timer(_final_message_async),
    }
    if typescript:
        typescript({"streams": [[b64encode(c).decode() for c in chunks] for chunks in streams]})
        timers["typescript"] = partial(typescript, {})
    times = race(timers)
    loop.close()
    events = sum(b"".join(chunks).count(b"\ndata:") for chunks in streams)
    return [
        f"{times['ours'] / events * 1e6:.2f}",
        ratio(times, "python"),
        ratio(times, "typescript"),
        f"{times['ours async'] / events * 1e6:.2f}",
        ratio(times, "python async", "ours async"),
    ]


def _growth() -> Iterator[Row]:
    for name, (make, size) in SCALABLE.items():
        usual, large = (workloads.in_16_kb(make(size * factor)) for factor in (1, 10))
        # The usual size runs ten times over, so that both timings are open to as much noise.
        tenfold = cpu(lambda chunks=usual: [accumulate(chunks) for _ in range(10)])
        times = race({"usual": tenfold, "large": cpu(partial(accumulate, large))})
        tracemalloc.start()
        body = accumulate(large)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        sizes = (f"{size / 1e6:.1f} MB" for size in (len(encode_json(body)), peak))
        yield [name, f"{10 * times['large'] / times['usual']:.1f}x", *sizes]


def _start_up() -> Iterator[Row]:
    def wall(*arguments: object) -> float:
        start = time.perf_counter()
        subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
        return time.perf_counter() - start

    wall("-m", "compileall", BENCH.parent / "accumulator")  # As an installation does.
    weather = BENCH.parent / "docs/examples/weather.sse"
    timers = {
        "idle": partial(wall, "-c", ""),
        "import accumulator": partial(wall, "-c", "import accumulator"),
        "import anthropic": partial(wall, "-c", "import anthropic"),
        "accumulator fold": partial(wall, "-m", "accumulator", "fold", weather),
    }
    times = race(timers, rounds=7)
    idle = times.pop("idle")
    for name, seconds in times.items():
        yield [f"`{name}`", f"{seconds * 1000:.0f}", f"{(seconds - idle) * 1000:.0f}"]
