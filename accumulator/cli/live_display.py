"""`accumulator fold --live`: a response in the terminal while it arrives.

The display only ever appends, so it scrolls like any other output and can be piped.
"""

import json
from contextlib import closing
from typing import Any

import click

from accumulator.cli.common import printable
from accumulator.fold.shapes import Message
from accumulator.live import Chunk, LiveReader, ToolCallPreviewChunk
from accumulator.live.growth import ValuePath, path_text
from accumulator.reading.reader import Reader
from accumulator.wire.sources import Source, pieces

_INDENT = "  "


def show_live(source: Source, **options: Any) -> Message:
    """Like `accumulate`, showing the response on standard error as it arrives."""
    live, display = LiveReader(Reader(**options), server_previews=True), _Display()
    try:
        with closing(pieces(source)) as stream:
            for piece in stream:
                for chunk in live.step(piece):
                    display.show(chunk)
                display.flush()
    finally:
        display.end_line()
        display.flush()
    return live.reader.finish()


class _Display:
    """A heading for each block, and under it the block's content, indented."""

    def __init__(self) -> None:
        self._output: list[str] = []
        self._is_in_line = False
        self._index: int | None = None  # Of the block under the latest heading.
        self._names: dict[int, str] = {}  # Of the calls that have begun and not ended.
        self._path: ValuePath | None = None  # Of the string on the line in hand.
        self._container: ToolCallPreviewChunk | None = None  # Shows only if it stays empty.

    def show(self, chunk: Chunk) -> None:
        if chunk.type == "text" or chunk.type == "thinking":
            self._turn_to(chunk.index, chunk.type)
            self._write(chunk.text, is_dim=chunk.type == "thinking")
        elif chunk.type == "tool-call-start":
            self._names[chunk.index] = chunk.name
            self._turn_to(chunk.index, f"call {chunk.name}")
        elif chunk.type == "tool-call-preview":
            self._turn_to(chunk.index, f"call {self._names.get(chunk.index)}")
            self._preview(chunk)
        elif chunk.type == "tool-call-ready":
            self._last_line(chunk.index, f"call {chunk.name}", "ready", "green")
        elif chunk.type == "tool-call-error":
            verdict = "the input is cut off or no JSON object"
            self._last_line(chunk.index, f"call {chunk.name}", verdict, "red")
        elif chunk.type == "block" and chunk.index in self._names:
            self._last_line(chunk.index, f"call {self._names[chunk.index]}", "left to the server")
        elif chunk.type == "block":
            self._turn_to(chunk.index, chunk.block["type"])
        elif chunk.type == "withdrawn":
            self._last_line(chunk.index, f"block {chunk.index}", "withdrawn by the server", "red")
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

    def _preview(self, chunk: ToolCallPreviewChunk) -> None:
        if chunk.path != self._path or not chunk.appends:
            if self._container and self._container.path != chunk.path[:-1]:
                self._empty_container()
            self._container = None
            if isinstance(chunk.piece, (dict, list)):
                self._container = chunk if chunk.path else None
                return
            self._label(chunk.path)
        piece = chunk.piece if isinstance(chunk.piece, str) else json.dumps(chunk.piece)
        self._write(piece, indent=_INDENT * 2)

    def _empty_container(self) -> None:
        if self._container and self._container.index == self._index:
            self._label(self._container.path)
            self._write(json.dumps(self._container.piece))
        self._container = None

    def _label(self, path: ValuePath) -> None:
        self.end_line()
        self._output.append(click.style(f"{_INDENT}{_one_line(path_text(path))}: ", fg="cyan"))
        self._is_in_line, self._path = True, path

    def _last_line(self, index: int, heading: str, verdict: str, colour: str | None = None) -> None:
        self._turn_to(index, heading)
        self._empty_container()
        self.end_line()
        self._output.append(click.style(f"{_INDENT}({verdict})", fg=colour) + "\n")
        self._names.pop(index, None)

    def _turn_to(self, index: int, heading: str) -> None:
        """Blocks may overlap, so a heading is repeated whenever another block has come between."""
        if index != self._index:
            self.end_line()
            self._output.append(click.style(_one_line(heading), bold=True) + "\n")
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


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")
