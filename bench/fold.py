"""From bytes to message, beside the official SDKs."""

import asyncio
import subprocess
import sys
import time
import tracemalloc
from base64 import b64encode
from collections.abc import Callable, Iterator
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


def main() -> None:
    loads = {"30-event reply": [workloads.short_reply()]}
    loads |= {name: [make(size)] for name, (make, size) in SCALABLE.items()}
    if recordings := workloads.recordings():
        loads[f"{len(recordings)} real recordings"] = recordings
    header = ["Workload", "µs an event", "Python SDK", "TypeScript SDK"]
    header += ["async: µs an event", "async Python SDK"]
    with node("fold.mjs") as typescript:
        for title, split in (
            ("16 KB chunks", workloads.in_16_kb),
            ("One event a chunk", workloads.by_event),
        ):
            rows = (
                [name, *_speed([split(stream) for stream in streams], typescript)]
                for name, streams in loads.items()
            )
            table(title, header, rows)
    header = ["Workload", "Time at 10x the size", "Message at 10x", "Peak memory at 10x"]
    table("Growth", header, _growth())
    table("Start-up", ["Command", "ms", "Less an idle Python"], _start_up())


def _speed(streams: Streams, typescript: Callable[[object], Any] | None) -> Row:
    current: list[bytes] = []
    client, async_client = sdk_client(lambda: current), async_sdk_client(lambda: current)

    def sdk() -> None:
        for current[:] in streams:
            with client.messages.stream(**REQUEST) as stream:
                stream.get_final_message()

    async def async_sdk() -> None:
        for current[:] in streams:
            async with async_client.messages.stream(**REQUEST) as stream:
                await stream.get_final_message()

    async def ours_async() -> None:
        for chunks in streams:
            await accumulate_async(each(chunks))

    loop = asyncio.new_event_loop()
    timers: dict[str, Timer] = {
        "ours": cpu(lambda: [accumulate(chunks) for chunks in streams]),
        "python": cpu(sdk),
        "ours async": cpu(lambda: loop.run_until_complete(ours_async())),
        "python async": cpu(lambda: loop.run_until_complete(async_sdk())),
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
