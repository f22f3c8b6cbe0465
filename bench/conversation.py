"""A whole `send`, storing included, beside the SDK's tool runner; and 500 conversations at once."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from itertools import count, cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from anthropic import AsyncAnthropic, beta_async_tool, beta_tool

from accumulator import accumulate
from accumulator.conversation import AsyncConversation, Conversation
from accumulator.history import AsyncHistory, History
from accumulator.serve import ReplayServer, Reply, Request
from bench import workloads
from bench.harness import async_sdk_client, cpu, race, ratio, sdk_client, table

OPTIONS: dict[str, Any] = {"model": "model-a", "max_tokens": 1024}
HELLO = {"role": "user", "content": "Hello"}
AT_ONCE = 500


@beta_tool
def write(path: str, content: str) -> str:
    """Write a file."""
    return "Written."


def compare(history: History, title: str, streams: Sequence[bytes], earlier: int = 0) -> list[str]:
    """Each contender takes one turn, in which the model gives these replies."""
    responses = cycle(map(workloads.in_16_kb, streams))
    expected: Any = accumulate(streams[-1])
    client = sdk_client(lambda: next(responses))
    async_client, async_history = async_sdk_client(lambda: next(responses)), AsyncHistory(history)
    past = [HELLO, accumulate(workloads.short_reply())] * (earlier // 2)
    messages: Any = [{"role": turn["role"], "content": turn["content"]} for turn in [*past, HELLO]]
    names, loop = (f"{title} {number}" for number in count()), asyncio.new_event_loop()
    name = next(names)
    history.extend(name, past)

    def chat(kind: Any, client: Any, history: Any) -> Any:
        return kind(client, history, name if past else next(names), tools=[write], **OPTIONS)

    def send() -> None:
        assert chat(Conversation, client, history).send("Hello") == expected

    def send_async() -> None:
        turn = chat(AsyncConversation, async_client, async_history).send("Hello")
        assert loop.run_until_complete(turn) == expected

    def stream() -> None:
        for _ in chat(Conversation, client, history).stream("Hello"):
            pass

    def runner() -> None:
        options = {"tools": [write], "stream": True, "thread": False, **OPTIONS}
        body: Any = client.beta.messages.tool_runner(messages=messages, **options).until_done()
        assert body.content[0].text == expected["content"][0]["text"]

    contenders = {"send": send, "async": send_async, "stream": stream, "runner": runner}
    times = race({key: cpu(work, 0 if past else 0.05) for key, work in contenders.items()})
    loop.close()
    return [
        title,
        f"{times['runner'] * 1000:.1f} ms",
        *(f"{times[one] * 1000:.1f} ms, {ratio(times, 'runner', one)}" for one in list(times)[:3]),
    ]


def comparisons(history: History) -> Iterator[list[str]]:
    short = workloads.short_reply()
    yield compare(history, "30 events", [short])
    yield compare(history, "2,000 deltas", [workloads.long_text(2_000)])
    yield compare(history, "20,000 deltas", [workloads.long_text()])
    yield compare(history, "a 100 KB call, then a reply", [workloads.thinking_and_tool(), short])
    yield compare(history, "30 events after 1,000 turns", [short], earlier=1000)


def forecaster(request: Request) -> Reply:
    """Calls the tool, and then repeats its result. Each reply takes about a second."""
    city, *later = (message["content"] for message in request.body["messages"])
    call = {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": {"city": city}}
    return (Reply.text(later[-1][0]["content"]) if later else Reply.message(call)).drip(0.15)


async def crowd(base_url: str, path: Path) -> list[object]:
    runs = []

    @beta_async_tool
    async def weather(city: str) -> str:
        """Get the forecast."""
        runs.append(city)
        return f"Snow in {city}"

    cities = [f"city {number}" for number in range(AT_ONCE)]
    client = AsyncAnthropic(base_url=base_url, api_key="unused")
    async with client, AsyncHistory(path) as history:
        chats = [
            AsyncConversation(client, history, one, tools=[weather], **OPTIONS) for one in cities
        ]
        start = time.perf_counter()
        await asyncio.gather(*map(AsyncConversation.send, chats, cities))
        seconds = time.perf_counter() - start
        stored = [await history.turns(city) for city in cities]
    whole = sum(
        len(turns) == 4 and turns[-1].blocks[0]["text"] == f"Snow in {city}"
        for city, turns in zip(cities, stored, strict=True)
    )
    return [AT_ONCE, whole, len(runs), f"{seconds:.1f} s"]


def main() -> None:
    with TemporaryDirectory() as folder:
        with History(Path(folder, "one.db")) as history:
            title = "CPU time of one turn, and how many times less than the SDK's tool runner"
            header = ["Turn", "Tool runner", "`send`", "async `send`", "`stream`"]
            table(title, header, comparisons(history))
        with ReplayServer(forecaster) as server:
            title = "Async tool round trips at once, over HTTP, into one SQLite file"
            row = asyncio.run(crowd(server.base_url, Path(folder, "many.db")))
            table(title, ["Conversations", "Stored whole", "Tool runs", "Wall time"], [row])
