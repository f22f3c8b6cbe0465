"""Chunks and previews, beside the official SDKs. Every contender reads through an SDK client."""

import asyncio
from base64 import b64encode
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from accumulator.live import chunks, chunks_async
from bench import workloads
from bench.harness import REQUEST, async_sdk_client, cpu, node, race, ratio, sdk_client, table

Row = list[object]
Node = Callable[[object], Any] | None

INPUTS = {"one long string": workloads.thinking_and_tool, "many objects": workloads.table_tool}


def main() -> None:
    with node("live.mjs") as typescript:
        header = ["20,000 deltas", "µs an event", "Python SDK stream()", "create(stream=True)"]
        header += ["TypeScript SDK", "async: µs an event", "async stream()"]
        table("Chunks of text", header, _text(typescript))
        header = ["Input", "µs an event", "Python SDK", "TypeScript SDK"]
        table("Previews, followed by what grew", header, _previews(typescript))
    header = ["Input", "µs an event at 40 KB", "at 400 KB", "at 4 MB"]
    table("Growth of previews", header, _growth())


def _text(typescript: Node) -> Iterator[Row]:
    stream = workloads.long_text()
    yield ["16 KB chunks", *_text_row(workloads.in_16_kb(stream), typescript)]
    yield ["one event a chunk", *_text_row(workloads.by_event(stream), typescript)]


def _text_row(pieces: list[bytes], typescript: Node) -> Row:
    client, async_client = sdk_client(lambda: pieces), async_sdk_client(lambda: pieces)

    async def ours_async() -> None:
        response = async_client.messages.create(**REQUEST, stream=True)
        async for _ in chunks_async(response):
            pass

    async def sdk_async() -> None:
        async with async_client.messages.stream(**REQUEST) as stream:
            async for _ in stream:
                pass

    timers = _contenders(pieces, typescript, "text") | {
        "create": cpu(lambda: deque(client.messages.create(**REQUEST, stream=True), 0)),
        "ours async": cpu(lambda: asyncio.run(ours_async())),
        "python async": cpu(lambda: asyncio.run(sdk_async())),
    }
    times = race(timers)
    return [
        _per_event(times["ours"], pieces),
        *(ratio(times, peer) for peer in ("python", "create", "typescript")),
        _per_event(times["ours async"], pieces),
        ratio(times, "python async", "ours async"),
    ]


def _previews(typescript: Node) -> Iterator[Row]:
    # On many objects the SDKs would take minutes at 400 KB.
    for name, size in ("one long string", 400_000), ("many objects", 40_000):
        pieces = workloads.in_16_kb(INPUTS[name](size))
        times = race(_contenders(pieces, typescript, "inputJson"), rounds=2)
        ratios = ratio(times, "python"), ratio(times, "typescript")
        yield [f"{size // 1000} KB, {name}", _per_event(times["ours"], pieces), *ratios]


def _growth() -> Iterator[Row]:
    for name, make in INPUTS.items():
        loads = {f"{size}": workloads.in_16_kb(make(size)) for size in (40_000, 400_000, 4_000_000)}
        times = race({size: _contenders(load)["ours"] for size, load in loads.items()}, rounds=3)
        yield [name, *(_per_event(times[size], load) for size, load in loads.items())]


def _contenders(pieces: list[bytes], typescript: Node = None, event: str = "") -> dict[str, Any]:
    client = sdk_client(lambda: pieces)

    def ours() -> None:
        deque(chunks(client.messages.create(**REQUEST, stream=True)), 0)

    def sdk() -> None:
        with client.messages.stream(**REQUEST) as stream:
            deque(stream, 0)

    timers = {"ours": cpu(ours), "python": cpu(sdk)}
    if typescript:
        typescript({"chunks": [b64encode(piece).decode() for piece in pieces], "event": event})
        timers["typescript"] = partial(typescript, {})
    return timers


def _per_event(seconds: float, pieces: list[bytes]) -> str:
    events = b"".join(pieces).count(b"\ndata:")
    return f"{seconds / events * 1e6:.2f}"
