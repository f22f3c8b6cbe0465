"""Every public function and command whose work depends on its input, at two sizes."""

import asyncio
import json
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any
from urllib.request import urlopen

from click.testing import CliRunner

import accumulator as fold
from accumulator import history as past
from accumulator.cli import main as command
from accumulator.conformance import Case, judge, load_cases, save_case
from accumulator.conversation import Conversation
from accumulator.equivalence import check_equivalence, compare, connect, differences
from accumulator.live import printable
from accumulator.serve import ReplayServer, Reply
from accumulator.wire import to_sse
from bench import workloads
from bench.harness import cpu, race, sdk_client, table
from bench.history import agent

Jobs = dict[str, Callable[[], object]]

MODEL: dict[str, Any] = {"model": "claude-sonnet-4-6", "max_tokens": 1024}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        usual, large = (_jobs(Path(folder, str(scale)), scale, stack) for scale in (1, 10))
        header = ["Call", "ms at the usual size", "at ten times that", "growth"]
        table("Growth", header, (_row(name, usual[name], large[name]) for name in usual))


def _row(name: str, usual: Callable[[], object], large: Callable[[], object]) -> list[str]:
    times = race({"usual": cpu(usual), "large": cpu(large)}, rounds=3)
    in_ms = (f"{seconds * 1000:.2f}" for seconds in times.values())
    return [f"`{name}`", *in_ms, f"{times['large'] / times['usual']:.1f}x"]


def _jobs(folder: Path, scale: int, stack: ExitStack) -> Jobs:
    """The usual reply has 1,000 events, the usual chat 100 turns, and the usual log 20 replies."""
    folder.mkdir()
    stream = workloads.table_tool(8000 * scale)
    return _on_a_reply(folder, stream, scale, stack) | _on_a_chat(folder, stream, scale, stack)


def _on_a_reply(folder: Path, stream: bytes, scale: int, stack: ExitStack) -> Jobs:
    body, log = fold.accumulate(stream), workloads.short_reply() * 20 * scale
    other = json.loads(json.dumps(body).replace('"open": true', '"open": false'))
    events, prose = fold.to_events(body), workloads.long_text(1000 * scale)
    sse, saved, logged = folder / "reply.sse", folder / "reply.json", folder / "log.sse"
    for path, data in (sse, stream), (saved, json.dumps(body).encode()), (logged, log):
        path.write_bytes(data)
    case = Case(name="own/case", sse=stream.decode(), message=dict(body))
    save_case(case, folder / "cases")
    server = stack.enter_context(ReplayServer(lambda _: Reply(body)))
    client = stack.enter_context(connect(server.base_url))
    request = MODEL | {"messages": [{"role": "user", "content": "Hi"}]}
    (asked := folder / "request.json").write_text(json.dumps(request))
    streamed = json.dumps(request | {"stream": True}).encode()
    return {
        "accumulate": lambda: fold.accumulate(stream),
        "accumulate_async": lambda: asyncio.run(fold.accumulate_async(stream)),
        "accumulate_all": lambda: _drain(fold.accumulate_all(log)),
        "MessageAccumulator.step": lambda: _drain(map(fold.MessageAccumulator().step, events)),
        "chunks": lambda: _drain(fold.chunks(stream)),
        "chunks_async": lambda: asyncio.run(_drain_async(fold.chunks_async(stream))),
        "text_stream": lambda: _drain(fold.text_stream(prose)),
        "text_stream_async": lambda: asyncio.run(_drain_async(fold.text_stream_async(prose))),
        "check": lambda: fold.check(stream),
        "to_events": lambda: fold.to_events(body),
        "to_sse": lambda: to_sse(events),
        "to_sdk_message": lambda: fold.to_sdk_message(body),
        "printable": lambda: printable(case.sse),
        "compare": lambda: compare(stream, body),
        "differences": lambda: differences(body, other),
        "check_equivalence": lambda: check_equivalence(client, request),
        "judge": lambda: judge(case, {"message": other}),
        "load_cases": lambda: load_cases(folder / "cases"),
        "ReplayServer": lambda: urlopen(f"{server.base_url}/v1/messages", streamed).read(),
    } | _commands(
        ("fold", sse),
        ("fold --live", sse),
        ("fold --all", logged),
        ("check", sse),
        ("check --all", logged),
        ("explain", sse),
        ("explain --json", sse),
        ("explain --html", "-", sse),
        ("split", saved),
        ("diff", sse, saved),
        ("equivalence", "--base-url", server.base_url, "--request", asked),
        ("conform", "--peer", "accumulator", "--cases", folder / "cases"),
    )


def _on_a_chat(folder: Path, stream: bytes, scale: int, stack: ExitStack) -> Jobs:
    path, turns = folder / "chat.db", agent(100 * scale + 1)
    store = stack.enter_context(past.History(path))
    stored, names = store.extend("chat", turns), map(str, count())
    store.extend("sent", turns)
    lines, messages = list(past.export_lines(store, "chat")), past.to_messages(turns)
    request = MODEL | {"messages": messages}
    (asked := folder / "chat.json").write_text(json.dumps(request))
    client = sdk_client(lambda: [workloads.short_reply()])
    scratch = stack.enter_context(past.History(folder / "scratch.db"))

    def anew(call: Callable[[past.History], object]) -> None:
        with past.History(path) as opened:
            call(opened)

    def fork_and(call: Callable[[str], object]) -> None:
        store.fork("sent", name := next(names))
        call(name)
        store.delete(name)

    def import_anew() -> None:
        past.import_lines(scratch, lines)
        scratch.delete("chat")

    return {
        "replay": lambda: past.replay(stored),
        "fingerprint": lambda: past.fingerprint(messages),
        "total_usage": lambda: past.total_usage(stored),
        "check_history": lambda: past.check_history(messages),
        "check_request": lambda: past.check_request(request),
        "repair_request": lambda: past.repair_request(request),
        "History.extend": lambda: scratch.extend(next(names), turns),
        "History.record": lambda: scratch.record(next(names), stream),
        "History.relay": lambda: _drain(scratch.relay(next(names), stream)),
        "History.turns": lambda: store.turns("chat"),
        "History.request, first": lambda: anew(lambda opened: opened.request("chat", **MODEL)),
        "History.request, next": lambda: store.request("chat", **MODEL),
        "History.pending_calls": lambda: store.pending_calls("chat"),
        "History.usage": lambda: store.usage("chat"),
        "History.fork, delete": lambda: fork_and(len),
        "History.compact, in a fork": lambda: fork_and(lambda name: store.compact(name, "So far.")),
        "Conversation.send, in a fork": lambda: fork_and(
            lambda name: Conversation(client, store, name, **MODEL).send("Hi")
        ),
        "export_lines": lambda: _drain(past.export_lines(store, "chat")),
        "import_lines, delete": import_anew,
    } | _commands(
        ("history list", path),
        ("history show", path, "chat"),
        ("history export", path, "chat"),
        ("history import", folder / "imported.db", asked),
        ("history check", asked),
        ("history repair", asked),
    )


def _commands(*calls: tuple[Any, ...]) -> Jobs:
    """Run in this process, so without their start-up."""

    def run(name: str, *arguments: object) -> None:
        result = CliRunner().invoke(command, [*name.split(), *map(str, arguments)])
        assert result.exit_code == 0, f"{name}: {result.output[-500:]} {result.exception!r}"

    return {f"accumulator {call[0]}": lambda call=call: run(*call) for call in calls}


def _drain(items: Iterator[Any]) -> None:
    deque(items, 0)


async def _drain_async(items: AsyncIterator[Any]) -> None:
    async for _ in items:
        pass
