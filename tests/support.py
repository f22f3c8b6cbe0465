"""Small builders of events, and access to the recordings that are kept outside the project."""

import json
import os
import struct
import subprocess
import sys
from base64 import b64encode
from binascii import crc32
from pathlib import Path

import pytest
from click.testing import CliRunner

from accumulator import StreamError, accumulate
from accumulator.cli import main

ROOT = Path(__file__).parent.parent
SHARED = Path(os.environ.get("ACCUMULATOR_SHARED", ROOT.parent / "shared"))
RECORDINGS = SHARED / "recordings"
WEATHER = ROOT / "docs/examples/weather.sse"

needs_shared = pytest.mark.skipif(
    not RECORDINGS.is_dir(), reason="needs other projects' recordings, in ../shared"
)


def recording_rows(name):
    path = RECORDINGS / f"{name}.jsonl"
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


def recorded(kind):
    """The paths of the recordings of one kind: "stream", "body", "echo" or "error"."""
    return [RECORDINGS / row["file"] for row in recording_rows("manifest") if row["kind"] == kind]


def whole_recorded_streams():
    """The recorded streams that hold exactly one message."""
    rows = [row for row in recording_rows("manifest") if row["kind"] == "stream"]
    return [
        RECORDINGS / row["file"]
        for row in rows
        if row.get("message_starts", 1) == 1 or "duplicate-message-start" in row["file"]
    ]


def exact(value):
    """Compares equal only where types do too: 1 is not 1.0 or true. Key order is ignored."""
    return json.dumps(value, sort_keys=True, indent=1)


def message(*content, **fields):
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "model-a",
        "content": list(content),
        "stop_reason": "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 3, "output_tokens": 7},
    } | fields


def start(**fields):
    empty = message(stop_reason=None, usage={"input_tokens": 3, "output_tokens": 1})
    return {"type": "message_start", "message": empty | fields}


def block(index, kind, **fields):
    return {"type": "content_block_start", "index": index, "content_block": {"type": kind} | fields}


def delta(index, kind, **fields):
    return {"type": "content_block_delta", "index": index, "delta": {"type": kind} | fields}


def stop(index, **fields):
    return {"type": "content_block_stop", "index": index} | fields


def text(index, *pieces):
    deltas = [delta(index, "text_delta", text=piece) for piece in pieces]
    return [block(index, "text", text=""), *deltas, stop(index)]


def call(index, *pieces, id="toolu_1", name="find", kind="tool_use"):
    deltas = [delta(index, "input_json_delta", partial_json=piece) for piece in pieces]
    return [block(index, kind, id=id, name=name, input={}), *deltas, stop(index)]


def end(reason="end_turn"):
    news = {"stop_reason": reason, "stop_sequence": None}
    return [
        {"type": "message_delta", "delta": news, "usage": {"output_tokens": 7}},
        {"type": "message_stop"},
    ]


def error(kind="overloaded_error"):
    return {"type": "error", "error": {"type": kind, "message": "Busy"}}


def sse(events):
    return "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events).encode()


def frame(headers, payload):
    """One of Bedrock's binary frames."""
    packed = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    data = struct.pack(">II", 16 + len(packed) + len(payload), len(packed))
    data += struct.pack(">I", crc32(data)) + packed + payload
    return data + struct.pack(">I", crc32(data))


def bedrock(events):
    headers = {":event-type": "chunk", ":message-type": "event"}
    encoded = (b64encode(json.dumps(event).encode()) for event in events)
    return b"".join(frame(headers, b'{"bytes":"%b"}' % event) for event in encoded)


def chunked(data, size):
    return (data[at : at + size] for at in range(0, len(data), size))


def outcome(source, **options):
    """The body, or all that the error tells."""
    try:
        return accumulate(source, **options)
    except StreamError as failure:
        return failure.code, failure.event_number, failure.line, failure.partial


def fold_bytes(data, **options):
    """Fold whole and a byte at a time, which must come to the same."""
    assert outcome(chunked(data, 1), **options) == outcome(data, **options)
    return accumulate(data, **options)


def invoke(*arguments, **options):
    """Run the command in this process, which is quicker than `run_command`."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)


def run_command(*arguments, stdin=b"", **options):
    command = [sys.executable, "-m", "accumulator", *map(str, arguments)]
    result = subprocess.run(command, input=stdin, capture_output=True, timeout=120, **options)
    assert b"Traceback" not in result.stderr, result.stderr.decode()
    return result
