"""Time contenders in turn within one run, so that the machine's noise falls on all alike."""

import json
import shutil
import subprocess
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anthropic
import httpx2

BENCH = Path(__file__).parent
REQUEST: dict[str, Any] = {
    "model": "model-a",
    "max_tokens": 1024,
    "messages": [{"role": "user", "content": "Hello"}],
}

Timer = Callable[[], float]  # Does the work, and returns the CPU seconds that it took.


def cpu(work: Callable[[], object], at_least: float = 0.05) -> Timer:
    """A timer for a function, which is repeated if it is too quick to time alone."""

    def timer() -> float:
        start, runs = time.process_time(), 0
        while not runs or time.process_time() - start < at_least:
            work()
            runs += 1
        return (time.process_time() - start) / runs

    return timer


def race(timers: Mapping[str, Timer], rounds: int = 5) -> dict[str, float]:
    """The best time of each. The first round also serves as the warm-up."""
    times = [{name: timer() for name, timer in timers.items()} for _ in range(rounds)]
    return {name: min(one[name] for one in times) for name in timers}


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it has been measured."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def ratio(times: Mapping[str, float], peer: str, ours: str = "ours") -> str:
    return f"{times[peer] / times[ours]:.1f}x" if peer in times else "not run"


async def each(chunks: Sequence[bytes]) -> AsyncIterator[bytes]:
    for chunk in chunks:
        yield chunk


def sdk_client(next_response: Callable[[], Sequence[bytes]]) -> anthropic.Anthropic:
    """The Python SDK on an in-process transport, which answers with these chunks."""
    transport = httpx2.MockTransport(lambda _: _streaming(iter(next_response())))
    return anthropic.Anthropic(api_key="unused", http_client=httpx2.Client(transport=transport))


def async_sdk_client(next_response: Callable[[], Sequence[bytes]]) -> anthropic.AsyncAnthropic:
    transport = httpx2.MockTransport(lambda _: _streaming(each(next_response())))
    client = httpx2.AsyncClient(transport=transport)
    return anthropic.AsyncAnthropic(api_key="unused", http_client=client)


def _streaming(chunks: Any) -> httpx2.Response:
    return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=chunks)


@contextmanager
def node(script: str) -> Iterator[Callable[[object], Any] | None]:
    """A script of this folder, kept running so that its JIT stays warm; None without Node.

    The script answers each JSON line with one JSON line.
    """
    if not shutil.which("npm"):
        print("\nNode is not installed, so the TypeScript SDK is not run.")
        yield None
        return
    if not (BENCH / "node_modules").is_dir():
        subprocess.run(["npm", "install", "--silent", "--no-package-lock"], cwd=BENCH, check=True)
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["node", BENCH / script], **pipes) as process:

        def ask(question: object) -> Any:
            assert process.stdin and process.stdout
            print(json.dumps(question), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask
