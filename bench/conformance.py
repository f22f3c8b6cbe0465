"""What `serve --upstream` adds to an event, and how long a full `conform` takes."""

import asyncio
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from random import Random

from accumulator import to_events
from accumulator.wire import to_sse
from bench.harness import BENCH, REQUEST, table

COMMAND = [sys.executable, "-m", "accumulator"]
NAIVE = BENCH.parent / "docs/examples/adapter.py"
EVENTS, EVENTS_A_SECOND = 100, 20  # Of each stream.

_BODY = json.dumps(REQUEST | {"stream": True}).encode()
_POST = (
    b"POST /v1/messages HTTP/1.1\r\nhost: bench\r\nx-api-key: key-of-the-benchmark\r\n"
    b"connection: close\r\ncontent-length: %d\r\n\r\n%b" % (len(_BODY), _BODY)
)


def stream_of(number: int) -> list[bytes]:
    text = "".join(f"{number:03} word {at:03}" for at in range(EVENTS))
    body = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "model-a"}
    body |= {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn"}
    body |= {"usage": {"input_tokens": 1, "output_tokens": EVENTS}}
    return [to_sse([event]) for event in to_events(body, fragment_size=12)]


@contextmanager
def relay(upstream_port: int) -> Iterator[int]:
    """The real command in a process of its own, checking and recording each stream."""
    with tempfile.TemporaryDirectory() as folder:
        upstream = f"http://127.0.0.1:{upstream_port}"
        words = ["serve", "--port", "0", "--upstream", upstream, "--record", folder]
        with subprocess.Popen([*COMMAND, *words], stdout=subprocess.PIPE) as process:
            try:
                yield int(process.stdout.readline().rpartition(b":")[2])
            finally:
                process.terminate()
                process.communicate()


async def delays(streams: int, *, is_relayed: bool) -> list[float]:
    """Seconds from the upstream's write of each event to the client's read of it."""
    events = [stream_of(number) for number in range(streams)]
    written: list[list[float]] = [[] for _ in events]

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        number = int(re.search(rb"/(\d+)/v1", await reader.readuntil(_BODY))[1])
        writer.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
        for event in events[number]:
            await asyncio.sleep(1 / EVENTS_A_SECOND)
            written[number].append(time.perf_counter())
            writer.write(b"%x\r\n%b\r\n" % (len(event), event))
        writer.write(b"0\r\n\r\n")
        writer.close()

    async def ask(number: int, port: int) -> list[float]:
        await asyncio.sleep(Random(number).random())  # They are out of step, as real ones are.
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(_POST.replace(b"/v1", b"/%d/v1" % number))
        await reader.readuntil(b"\r\n\r\n")
        received, read = b"", []
        while size := int(await reader.readline(), 16):
            chunk = (await reader.readexactly(size + 2))[:-2]
            read += [time.perf_counter()] * chunk.count(b"\n\n")
            received += chunk
        writer.close()
        if received != b"".join(events[number]):
            raise AssertionError(f"stream {number} did not come byte for byte")
        return [later - earlier for earlier, later in zip(written[number], read, strict=True)]

    async with await asyncio.start_server(answer, "127.0.0.1", 0, backlog=streams) as server:
        port = server.sockets[0].getsockname()[1]
        with relay(port) if is_relayed else nullcontext(port) as asked:
            each = await asyncio.gather(*(ask(number, asked) for number in range(streams)))
    return [delay for stream in each for delay in stream]


def relay_row(streams: int) -> list[object]:
    direct, relayed = (asyncio.run(delays(streams, is_relayed=way)) for way in (False, True))
    medians = statistics.median(direct), statistics.median(relayed)
    seconds = *medians, medians[1] - medians[0], statistics.quantiles(relayed, n=100)[-1]
    return [streams, len(relayed), *(f"{one * 1000:.2f}" for one in seconds)]


def conform_row(name: str, *arguments: str) -> list[object]:
    began = time.perf_counter()
    done = subprocess.run([*COMMAND, "conform", "--json", *arguments], capture_output=True)
    seconds = time.perf_counter() - began
    return [name, len(json.loads(done.stdout)["results"]), f"{seconds:.1f}"]


def conform_rows() -> Iterator[list[object]]:
    yield conform_row("this library", "--peer", "accumulator")
    yield conform_row("the example, which has a fault", "--command", f"{sys.executable} {NAIVE}")


def main() -> None:
    table(
        f"serve --upstream: {EVENTS_A_SECOND} events a second in each stream, delays in ms",
        ["Streams", "Events", "Direct, median", "Relayed, median", "Added", "Relayed, 99th"],
        map(relay_row, (1, 20, 200)),
    )
    table("A full conform, with start-up", ["Adapter", "Cases", "Seconds"], conform_rows())
