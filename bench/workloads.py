"""Seeded streams that are shaped like real traffic, with deltas of about its median size."""

import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from accumulator.wire import to_sse

RECORDINGS = Path(__file__).parents[2] / "shared/recordings"

_WORDS = "the a harbour tram museum fjord of to café walks — before rain, it's “late”. 東京\n"
_USAGE = {
    "input_tokens": 412,
    "cache_creation_input_tokens": 0,
    "cache_read_input_tokens": 0,
    "cache_creation": {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 0},
    "output_tokens": 1,
    "service_tier": "standard",
}

Block = tuple[dict[str, Any], list[dict[str, Any]]]  # Its start, and its deltas.


def short_reply() -> bytes:
    """30 events."""
    return long_text(24)


def long_text(deltas: int = 20_000) -> bytes:
    return _stream("end_turn", ({"type": "text", "text": ""}, _deltas("text", deltas)))


def thinking_and_tool(input_bytes: int = 100_000) -> bytes:
    """Thinking, and then a call whose input is mostly one long string, as in writing a file."""
    deltas = _deltas("thinking", input_bytes // 50)
    deltas.append({"type": "signature_delta", "signature": "EqQB" * 135})
    thinking = {"type": "thinking", "thinking": "", "signature": ""}, deltas
    content = _prose(input_bytes)
    return _stream("tool_use", thinking, _call({"path": "notes.md", "content": content}))


def table_tool(input_bytes: int = 50_000) -> bytes:
    """A call whose input is many small objects."""
    draw = random.Random(2)
    rows = [
        {"id": n, "city": draw.choice(_WORDS.split()), "price": draw.randrange(9999) / 100}
        | {"open": n % 3 > 0}
        for n in range(input_bytes // 58)
    ]
    return _stream("tool_use", _call({"rows": rows}))


def recordings() -> list[bytes]:
    """The byte-exact recordings of one message in server-sent events, where they are at hand."""
    if not RECORDINGS.is_dir():
        return []
    rows = map(json.loads, (RECORDINGS / "manifest.jsonl").read_bytes().splitlines())
    return [
        (RECORDINGS / row["file"]).read_bytes().rstrip() + b"\n\n"  # The SDKs need that end.
        for row in rows
        if row["file"].endswith(".sse") and row["fidelity"] == "wire" and row["message_starts"] == 1
    ]


def in_16_kb(stream: bytes) -> list[bytes]:
    return [stream[at : at + 16384] for at in range(0, len(stream), 16384)]


def by_event(stream: bytes) -> list[bytes]:
    return [event + b"\n\n" for event in stream.split(b"\n\n") if event]


def _prose(size: int) -> str:
    return " ".join(random.Random(1).choices(_WORDS.split(" "), k=size // 4))[:size]


def _pieces(text: str, typical: int) -> Iterator[str]:
    draw, at = random.Random(3), 0
    while at < len(text):
        size = draw.randint(1, 2 * typical - 1)
        yield text[at : at + size]
        at += size


def _deltas(field: str, count: int) -> list[dict[str, Any]]:
    pieces = list(_pieces(_prose(count * 22), 11))[:count]
    return [{"type": f"{field}_delta", field: piece} for piece in pieces]


def _call(value: object) -> Block:
    pieces = ["", *_pieces(json.dumps(value, ensure_ascii=False), 8)]
    start = {"type": "tool_use", "id": "toolu_01", "name": "write", "input": {}}
    return start, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]


def _stream(stop_reason: str, *blocks: Block) -> bytes:
    message = {"model": "model-a", "id": "msg_01", "type": "message", "role": "assistant"}
    stop = {"stop_reason": None, "stop_sequence": None, "stop_details": None}
    events: list[dict[str, Any]] = [
        {"type": "message_start", "message": {**message, "content": [], **stop, "usage": _USAGE}},
        {"type": "ping"},
    ]
    for index, (start, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    news = {"delta": stop | {"stop_reason": stop_reason}, "usage": {"output_tokens": len(events)}}
    events += [{"type": "message_delta", **news}, {"type": "message_stop"}]
    return to_sse(events).replace(b"}\n\n", b"       }\n\n")  # The API pads its events.
