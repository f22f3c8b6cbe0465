"""A trace in the terminal: each event on the left, and what it changed on the right."""

import json
import textwrap
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from click import style
from rich.cells import cell_len, chop_cells, set_cell_size

from accumulator.explain.record import BUFFER_PATH, Edit, Step, Trace
from accumulator.explain.sentences import SENTENCES
from accumulator.wire.display import one_line, path_text

_NAME_WIDTH = 26
_NARROW = 76  # Below this, what changed goes under its event.
_LINES_A_CHANGE, _LINES_A_SENTENCE = 3, 12
_PARAGRAPH_OPENERS = ("content_block_start", "message_delta")
_BLOCK_COLOURS = ("cyan", "magenta", "blue")


def report(trace: Trace, width: int) -> Iterator[str]:
    """Styled lines. All that came from the stream goes through `one_line`."""
    return _Report(trace, width).lines()


class _Report:
    def __init__(self, trace: Trace, width: int) -> None:
        self._trace = trace
        self._number_width = max(5, 2 * len(str(len(trace.steps))) + 1)
        self._is_narrow = width < _NARROW
        self._margin = self._number_width + (4 if self._is_narrow else 2 + _NAME_WIDTH + 2)
        self._room = max(20, width - self._margin)
        self._rules_told: set[str] = set()

    def lines(self) -> Iterator[str]:
        header = f"{'event':>{self._number_width}}  {'type':{_NAME_WIDTH}}  what changed"
        yield style(header[: self._number_width + 6] if self._is_narrow else header, bold=True)
        for _, group in groupby(self._trace.steps, _run_of):
            steps = list(group)
            left = self._event(steps)
            right = list(self._effects(steps)) or [style("no change", dim=True)]
            if steps[0].name in _PARAGRAPH_OPENERS:
                yield ""
            if not self._is_narrow:
                left += " " * (_NAME_WIDTH + 2 - cell_len(self._name(steps))) + right.pop(0)
            yield left
            yield from (" " * self._margin + line for line in right)

    def _event(self, steps: list[Step]) -> str:
        first, last = steps[0], steps[-1]
        numbers = f"{first.number}-{last.number}" if len(steps) > 1 else str(first.number or "")
        colour = None if first.block is None else _BLOCK_COLOURS[first.block % len(_BLOCK_COLOURS)]
        numbers = style(numbers.rjust(self._number_width), dim=True)
        return f"{numbers}  {style(self._name(steps), fg=colour)}"

    def _name(self, steps: list[Step]) -> str:
        count = f" ×{len(steps):,}" if len(steps) > 1 else ""
        name, room = one_line(steps[0].name), _NAME_WIDTH - len(count)
        return (set_cell_size(name, room - 1) + "…" if cell_len(name) > room else name) + count

    def _effects(self, steps: list[Step]) -> Iterator[str]:
        last = steps[-1]
        changes = (change for step in steps for change in step.changes)
        for _, group in groupby(changes, lambda one: one.path if one.op == "append" else id(one)):
            yield from self._wrapped(_describe(list(group)), _LINES_A_CHANGE)
        if last.event is None and last.wire:  # It was cut short, or could not be read.
            start = max(0, (last.wire_error or 0) - 3 * self._room // 2)
            for line in ("… " * bool(start) + last.wire[start:]).split("\n")[:3]:
                yield from self._wrapped(line, _LINES_A_CHANGE)
        for found in last.findings:
            colour, mark = ("red", "✗") if found.is_fault else ("yellow", "!")
            place = f" (line {found.line})" if found.line else ""
            for line in self._wrapped(f"{mark} {found.code}: {found.detail}{place}"):
                yield style(line, fg=colour, bold=True)
            yield from (style(line, fg=colour) for line in self._wrapped(found.advice))
        if last.rule in ("complete", "logged"):
            yield style("✓ complete", fg="green", bold=True)
        if last.rule not in self._rules_told:
            self._rules_told.add(last.rule)
            number, sentence = SENTENCES[last.rule]
            sentence = f"Rule {number}. {sentence}" if number else sentence
            yield from (style(line, dim=True) for line in self._wrapped(sentence))

    def _wrapped(self, text: str, most_lines: int = _LINES_A_SENTENCE) -> list[str]:
        kept = text[: self._room * most_lines]  # A value may be megabytes long.
        line = one_line(kept)
        if cell_len(line) <= self._room:
            lines = [line]
        elif cell_len(line) > len(line):  # `textwrap` takes every character to be narrow.
            lines = chop_cells(line, self._room)
        else:
            lines = textwrap.wrap(line, self._room, break_on_hyphens=False)
        if len(lines) <= most_lines and kept == text:
            return lines
        *lines, last = lines[:most_lines] or [""]
        return [*lines, set_cell_size(last, self._room - 2).rstrip() + " …"]


def _run_of(step: Step) -> object:
    """Equal for neighbours that fold into one row: pings, or deltas that only append."""
    only_appends = all(change.op == "append" for change in step.changes)
    is_routine = step.rule == "ping" or (step.rule.endswith("_delta") and step.block is not None)
    return (
        (step.name, step.block) if is_routine and only_appends and not step.findings else id(step)
    )


def _describe(changes: list[Edit]) -> str:
    first = changes[0]
    place = path_text(first.path) or "body"
    if first.op == "remove":
        return f"{place} is removed"
    if first.op == "set":
        return f"{place} = {_json(first.value)}"
    added = "".join(change.value for change in changes)
    if first.path[2:] == BUFFER_PATH:
        return f"buffer of {path_text(first.path[:2])} += {added}"
    return f"{place} += {_json(added)}"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
