"""From events to bytes: the many ways to write the same server-sent events, and to cut them up."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any

from hypothesis import strategies as st

from accumulator.fold.shapes import Message


@dataclass(frozen=True)
class Stream:
    """One stream in three forms, and what reading it must give."""

    events: list[Any]  # Dicts. Where the data is not JSON, a str holds it.
    body: Message | None = None  # None if there is a fault.
    fault: str | None = None  # The `code` of the StreamError.
    deviation: str | None = None  # The `code` of the Deviation.
    event_number: int | None = None  # Of the fault or deviation, counted from 1.
    chunks: list[bytes] = field(default_factory=list)

    @property
    def sse(self) -> bytes:
        return b"".join(self.chunks)


@st.composite
def cuts(draw: st.DrawFn, whole: Any, shortest: int = 1) -> list[Any]:
    """Pieces that join into `whole`. A few lengths are repeated, which keeps examples small."""
    lengths = draw(st.lists(st.integers(shortest, 9) | st.integers(1, 300), max_size=4))
    if not any(lengths):
        return [whole]
    pieces, position = [], 0
    for length in cycle(lengths):
        if position >= len(whole):
            break
        pieces.append(whole[position : position + length])
        position += length
    return pieces


def chunkings(data: bytes) -> st.SearchStrategy[list[bytes]]:
    """`data` in chunks, cut at any byte, even inside a character or a CRLF."""
    return cuts(data)


@st.composite
def framings(draw: st.DrawFn, events: Sequence[Any], anthropic_only: bool) -> list[bytes]:
    """These events as chunks of server-sent events."""
    paddings = cycle(draw(st.lists(st.integers(0, 15), min_size=1, max_size=3)))
    styles = cycle([_Style()] if anthropic_only else draw(_STYLES))
    lines = [line for event in events for line in next(styles).lines(event, next(paddings))]
    line_end = "\n" if anthropic_only else draw(st.sampled_from(["\n", "\r\n", "\r"]))
    mark = "" if anthropic_only else draw(st.sampled_from(["", "\ufeff"]))
    # Half a surrogate pair is written as the escape that JSON has for it.
    data = (mark + line_end.join([*lines, ""])).encode("utf-8", "backslashreplace")
    return draw(chunkings(data))


@dataclass(frozen=True)
class _Style:
    """How one event is written. The defaults are Anthropic's."""

    colon: str = ": "
    escapes_unicode: bool = False
    spans_lines: bool = False
    name_is_last: bool = False
    idle_lines: tuple[str, ...] = ()

    def lines(self, event: Any, padding: int) -> Iterator[str]:
        name, data = [], event
        if not isinstance(event, str):
            name = [f"event{self.colon}{event['type']}"] if "type" in event else []
            data = json.dumps(
                event,
                ensure_ascii=self.escapes_unicode,
                indent=1 if self.spans_lines else None,
                separators=(",", ":"),
            )
            data = data[:-1] + " " * padding + "}"
        data_lines = [f"data{self.colon}{line}" for line in data.split("\n")]
        yield from self.idle_lines
        yield from data_lines + name if self.name_is_last else name + data_lines
        yield ""


_IDLE_LINES = st.sampled_from([(), (": keep-alive", ""), ("id: 7", "retry: 100"), ("",), (":",)])
_STYLES = st.lists(
    st.builds(_Style, st.sampled_from([": ", ":"]), *[st.booleans()] * 3, _IDLE_LINES),
    min_size=1,
    max_size=3,
)
