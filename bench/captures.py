"""Transcripts, cassettes and HAR files, beside the bare parsing of their JSON or YAML."""

import json
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import yaml

from accumulator import accumulate_all, to_events
from accumulator.wire import to_sse
from bench.harness import REQUEST, cpu, race, table

MB = 1_000_000
# Characters in a tool's result. With the first, a line is as long as in real sessions: 2 KB.
RESULTS = {"usual results": 1500, "tiny results": 20}

# In a new process, how much more memory it takes to read the file than to import the package.
_MEMORY = """
import pathlib, re, sys, accumulator
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
before = peak()
for _ in accumulator.accumulate_all(pathlib.Path(sys.argv[1])):
    pass
print(peak() - before)
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "capture")
        header = ["Transcript", "MB a second", "speed beside a `json.loads` loop", "added memory"]
        table("Claude Code", header, _transcripts(path))
        header = ["File", "ms", "speed beside only parsing it"]
        table("Cassettes and HAR files", header, _exchanges(path))


def _transcripts(path: Path) -> Iterator[list[object]]:
    for name, result_size in RESULTS.items():
        for size in 20 * MB, 200 * MB:
            with path.open("w") as file:
                lines = _lines(result_size)
                while file.tell() < size:
                    file.writelines(json.dumps(next(lines)) + "\n" for _ in range(400))
            times = race({"ours": cpu(partial(_read, path)), "bare": cpu(partial(_loads, path))}, 3)
            speeds = f"{size / MB / times['ours']:.0f}", f"{times['bare'] / times['ours']:.2f}x"
            yield [f"{size // MB} MB, {name}", *speeds, _added_memory(path)]


def _read(path: Path) -> None:
    deque(accumulate_all(path), 0)


def _loads(path: Path) -> None:
    with path.open("rb") as file:
        for line in file:
            json.loads(line)


def _added_memory(path: Path) -> str:
    if sys.platform != "linux":
        return "not run"
    return f"{int(subprocess.check_output([sys.executable, '-c', _MEMORY, path])) / 1000:.1f} MB"


def _lines(result_size: int) -> Iterator[dict[str, Any]]:
    """A reply is a line of text and a call, and a line of the user holds the result."""
    session = {"isSidechain": False, "userType": "external", "cwd": "/home/ann/trip"}
    session |= {"sessionId": str(uuid4()), "version": "2.1.17", "gitBranch": "main"}
    output, parent = ("a line of a file\n" * result_size)[:result_size], None
    while True:
        reply, call_id = _body(f"msg_{uuid4().hex}", []), f"toolu_{uuid4().hex}"
        text = {"type": "text", "text": "I will read the file, and then run the tests. " * 3}
        call = {"type": "tool_use", "id": call_id, "name": "Read", "input": {"path": "/a/b.py"}}
        result = {"type": "tool_result", "tool_use_id": call_id, "content": output}
        for line in (
            {"type": "assistant", "message": reply | {"content": [text], "stop_reason": None}},
            {"type": "assistant", "message": reply | {"content": [call], "stop_reason": None}},
            {"type": "user", "message": {"role": "user", "content": [result]}}
            | {"toolUseResult": {"type": "text", "file": {"content": output}}},
        ):
            place = {"parentUuid": parent, "uuid": (parent := str(uuid4()))}
            yield session | place | {"timestamp": "2027-01-02T10:00:00.000Z"} | line


def _body(reply_id: str, content: list[Any]) -> dict[str, Any]:
    usage = {"input_tokens": 3, "cache_creation_input_tokens": 600, "cache_read_input_tokens": 9000}
    cache = {"ephemeral_5m_input_tokens": 600, "ephemeral_1h_input_tokens": 0}
    return {
        "id": reply_id,
        "type": "message",
        "role": "assistant",
        "model": "model-a",
        "content": content,
        "stop_reason": "end_turn",
        "stop_sequence": None,
        "usage": usage | {"cache_creation": cache, "output_tokens": 90, "service_tier": "standard"},
    }


def _exchanges(path: Path) -> Iterator[list[object]]:
    stream = to_sse(to_events(_body("msg_1", [{"type": "text", "text": "It's so. " * 200}])))
    headers = {f"x-header-{number}": ["some value"] for number in range(20)}
    request = {"method": "POST", "uri": "https://a/v1/messages", "body": json.dumps(REQUEST)}
    response = {"body": {"string": stream.decode()}, "status": {"code": 200}, "headers": headers}
    interaction = yaml.dump([{"request": request, "response": response}])
    entry = {
        "request": {"method": "POST", "url": request["uri"], "postData": {"text": request["body"]}},
        "response": {"status": 200, "content": {"text": stream.decode()}},
    }
    for count in 1, 100, 1000:
        files: dict[str, tuple[str, Callable[[bytes], object]]] = {
            "cassette": (
                "interactions:\n" + interaction * count,
                partial(yaml.load, Loader=yaml.CSafeLoader),
            ),
            "HAR file": (json.dumps({"log": {"entries": [entry] * count}}), json.loads),
        }
        for name, (text, parse) in files.items():
            path.write_text(text)
            times = race({"ours": cpu(partial(_read, path)), "bare": cpu(partial(parse, text))}, 3)
            speed = f"{times['bare'] / times['ours']:.2f}x"
            yield [f"{name} of {count} streams", f"{times['ours'] * 1000:.1f}", speed]
