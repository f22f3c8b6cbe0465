"""`accumulator fold --live`: a response in the terminal while it arrives.

The display only ever appends, so it scrolls like any other output and can be piped.
"""

import json
from dataclasses import dataclass
from typing import Any

import click

from accumulator.fold.effects import ValuePath
from accumulator.fold.shapes import Message
from accumulator.live import Chunk, LiveReader, ToolCallPreviewChunk, printable
from accumulator.reading.reader import Reader
from accumulator.sources import Source, read_all
from accumulator.wire.display import one_line, path_text

_INDENT = "  "


def show_live(source: Source, reader: Reader) -> Message:
    """Like `accumulate`, showing the response on standard error as it arrives."""
    live, display = LiveReader(reader, server_previews=True), _Display()

    def show(piece: Any) -> None:
        for chunk in live.step(piece):
            display.show(chunk)
        display.flush()

    try:
        read_all(source, reader, show)
    finally:
        display.end_line()
        display.flush()
    return reader.finish()


@dataclass
class _Call:
    """What has been shown of a call."""

    heading: str
    has_previews: bool = False
    container: ToolCallPreviewChunk | None = None  # Shows only if it stays empty.


class _Display:
    """A heading for each block, and under it the block's content, indented."""

    def __init__(self) -> None:
        self._output: list[str] = []
        self._is_in_line = False
        self._index: int | None = None  # Of the block under the latest heading.
        self._calls: list[_Call | None] = []  # By position, so that a withdrawal moves them up.
        self._path: ValuePath | None = None  # Of the string on the line in hand.

    def show(self, chunk: Chunk) -> None:
        if chunk.type == "text" or chunk.type == "thinking":
            self._turn_to(chunk.index, chunk.type)
            self._write(chunk.text, is_dim=chunk.type == "thinking")
        elif chunk.type == "tool-call-start":
            self._calls += [None] * (chunk.index + 1 - len(self._calls))
            call = self._calls[chunk.index] = _Call(f"call {chunk.name}")
            self._turn_to(chunk.index, call.heading)
        elif chunk.type == "tool-call-preview" and (growing := self._call(chunk.index)):
            self._preview(growing, chunk)
        elif chunk.type == "tool-call-ready":
            self._end(chunk.index, "ready", "green", chunk.input)
        elif chunk.type == "tool-call-error":
            self._end(chunk.index, "the input is cut off or no JSON object", "red")
        elif chunk.type == "block" and chunk.block["type"] == "tool_use":
            self._end(chunk.index, "its stop never came", "yellow", chunk.block.get("input"))
        elif chunk.type == "block" and self._call(chunk.index):
            self._end(chunk.index, "left to the server", None, chunk.block.get("input"))
        elif chunk.type == "block":
            self._turn_to(chunk.index, chunk.block["type"])
        elif chunk.type == "withdrawn":
            self._end(chunk.index, "withdrawn by the server", "red")
            del self._calls[chunk.index : chunk.index + 1]
            self._index = None
        elif chunk.type == "done":
            self._turn_to(-1, f"done: {chunk.message.get('stop_reason')}")

    def end_line(self) -> None:
        if self._is_in_line:
            self._output.append("\n")
        self._is_in_line, self._path = False, None

    def flush(self) -> None:
        if self._output:
            click.echo("".join(self._output), nl=False, err=True)
            self._output.clear()

    def _call(self, index: int) -> _Call | None:
        return self._calls[index] if index < len(self._calls) else None

    def _preview(self, call: _Call, chunk: ToolCallPreviewChunk) -> None:
        self._turn_to(chunk.index, call.heading)
        call.has_previews = True
        if chunk.path != self._path or not chunk.appends:
            if call.container and call.container.path != chunk.path[:-1]:
                self._empty_container(call.container)
            call.container = None
            if isinstance(chunk.piece, (dict, list)):
                call.container = chunk if chunk.path else None
                return
            self._label(chunk.path)
        piece = chunk.piece if isinstance(chunk.piece, str) else json.dumps(chunk.piece)
        self._write(piece, indent=_INDENT * 2)

    def _empty_container(self, chunk: ToolCallPreviewChunk) -> None:
        self._label(chunk.path)
        self._write(json.dumps(chunk.piece))

    def _label(self, path: ValuePath) -> None:
        self.end_line()
        self._output.append(click.style(f"{_INDENT}{one_line(path_text(path))}: ", fg="cyan"))
        self._is_in_line, self._path = True, path

    def _end(self, index: int, verdict: str, colour: str | None, whole_input: Any = None) -> None:
        call = self._call(index) or _Call(f"block {index}")
        self._turn_to(index, call.heading)
        if call.container:
            self._empty_container(call.container)
        if whole_input and not call.has_previews:  # It came in one piece, with the call's start.
            self._write(json.dumps(whole_input, ensure_ascii=False))
        self.end_line()
        self._output.append(click.style(f"{_INDENT}({verdict})", fg=colour) + "\n")

    def _turn_to(self, index: int, heading: str) -> None:
        """Blocks may overlap, so a heading is repeated whenever another block has come between."""
        if index != self._index:
            self.end_line()
            self._output.append(click.style(one_line(heading), bold=True) + "\n")
            self._index = index

    def _write(self, text: str, *, is_dim: bool = False, indent: str = _INDENT) -> None:
        for number, line in enumerate(printable(text).split("\n")):
            if number:
                self._output.append("\n")
                self._is_in_line = False
            if line:
                line = line if self._is_in_line else indent + line
                self._output.append(click.style(line, dim=True) if is_dim else line)
                self._is_in_line = True
