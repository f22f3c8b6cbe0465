"""Fold a stream, and keep a record of what each event did."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

from accumulator.explain import sentences
from accumulator.explain.changes import BUFFER_PATH, Change, Watcher
from accumulator.explain.record import END, UNREADABLE, Span, Step, Trace
from accumulator.explain.wire_text import add_wire_text
from accumulator.fold.block import Block
from accumulator.fold.errors import Deviation, InvalidStream, StreamError
from accumulator.fold.grammar import CALL_TYPES, DELTA_TARGETS, EVENT_TYPES
from accumulator.live.preview import PreviewParser
from accumulator.reading.check import Finding, finding
from accumulator.reading.notices import Notices
from accumulator.reading.reader import Reader
from accumulator.wire.sources import Source, pieces

_BLOCK_EVENTS = ("content_block_start", "content_block_delta", "content_block_stop")


def trace(source: Source, **options: Any) -> Trace:
    """Fold a stream as `accumulate` does, and record each step. A bad ending does not raise."""
    return Tracer(**options).run(source)


class Tracer(Reader):
    """A reader that looks at its accumulator before and after each event."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._watcher = Watcher(self.accumulator)
        self._steps: list[Step] = []
        self._spans: list[Span] = []
        self._numbers: dict[Block, int] = {}
        self._parsers: dict[int, PreviewParser] = {}
        self._deviations_seen = 0

    def run(self, source: Source) -> Trace:
        message, error, data = None, None, bytearray()
        notices = Notices(self)
        try:
            with closing(pieces(source)) as stream:
                for piece in stream:
                    data += piece if isinstance(piece, bytes) else b""
                    for _ in self.step(piece):
                        notices.look()
            self._record(Step(None, None, END, None, "complete"), self.finish, is_end=True)
            message = self.finish()
        except StreamError as failure:
            message, error = failure.partial, failure
            self._record_fault(failure)
        self._close_spans()
        for notice in notices.finish():
            self._place(notice)
        add_wire_text(self._steps, bytes(data), self.decoder.format)
        return Trace(self._steps, self._spans, message, error)

    def _fold(self, event: Any) -> None:
        accumulator = self.accumulator
        fields = event if isinstance(event, dict) else {}
        kind, block = fields.get("type"), self._addressee(fields)
        delta = fields.get("delta") if kind == "content_block_delta" else None
        name = delta.get("type", kind) if isinstance(delta, dict) else kind
        number, line = accumulator.event_number + 1, self.decoder.line or None
        step = Step(number, line, name if isinstance(name, str) else "(no type)", event)
        step.block = self._numbers[block] if block else None
        had_ended, had_stopped = accumulator.has_ended, not (block and block.is_open)

        fold = partial(super()._fold, event)
        self._record(step, fold, block, is_end=kind == "message_stop")

        is_idle_start = kind in ("message_start", "content_block_start") and not step.changes
        is_idle_stop = kind == "content_block_stop" and had_stopped
        if not (had_ended or kind is None or is_idle_start or is_idle_stop):
            self._explain(step, kind, block)

    def _addressee(self, event: dict[str, Any]) -> Block | None:
        index = event.get("index")
        if event.get("type") in _BLOCK_EVENTS and isinstance(index, int):
            return self.accumulator.block_at.get(index)
        return None

    def _explain(self, step: Step, kind: str, block: Block | None) -> None:
        """Name the rule that the fold applied, going by what it left behind."""
        blocks = self.accumulator.blocks
        if kind == "content_block_delta":
            step.rule = step.name if step.name in DELTA_TARGETS else "unknown_delta"
            self._preview(step)
        elif kind == "content_block_start":
            step.rule, step.block = sentences.about_start(blocks[-1]), len(blocks) - 1
        elif kind == "content_block_stop" and block:
            step.rule = sentences.about_stop(block)
        elif kind == "message_stop" and blocks and blocks[-1].is_cut:
            step.rule, step.block = "cut_call", len(blocks) - 1
        else:
            step.rule = kind if kind in EVENT_TYPES else "unknown_event"

    def _record(
        self,
        step: Step,
        fold: Callable[[], object],
        block: Block | None = None,
        *,
        is_end: bool = False,
    ) -> None:
        """Fold, and note what that changed even if it raises."""
        here, blocks = len(self._steps), self.accumulator.blocks
        self._steps.append(step)
        event = step.event if isinstance(step.event, dict) else {}
        look = self._watcher.before(block, event, is_end=is_end)
        touched = blocks if is_end and not self.accumulator.has_ended else [block] if block else []
        open_blocks = [one for one in touched if one.is_open]
        try:
            fold()
        finally:
            step.changes, step.findings = list(look()), self._new_findings()
            for one in open_blocks:
                self._spans[self._numbers[one]].last = here
            for new in blocks[len(self._spans) :]:
                self._numbers[new] = len(self._spans)
                name = new.fields.get("name") if new.type in CALL_TYPES else None
                self._spans.append(Span(new.type, name, here, here))

    def _preview(self, step: Step) -> None:
        for change in step.changes:
            if step.block is None or change.op != "append" or change.path[2:] != BUFFER_PATH:
                continue
            if step.block not in self._parsers:
                self._parsers[step.block] = PreviewParser(self.accumulator.max_depth)
            parser, span = self._parsers[step.block], self._spans[step.block]
            step.buffered = change.value
            step.preview_changes = [
                Change("append" if growth.appends else "set", growth.path, growth.piece)
                for growth in parser.feed(change.value)
            ]
            if parser.is_broken and span.previews_end is None:
                span.previews_end = len(self._steps) - 1

    def _record_fault(self, error: StreamError) -> None:
        """Mark the step that raised, or add one if what went wrong never reached the fold."""
        is_invalid = isinstance(error, InvalidStream)
        last = self._steps[-1] if self._steps else None
        if not (last and last.number in (None, error.event_number)):
            number = error.event_number if is_invalid else None
            last = Step(number or None, error.line, UNREADABLE if number else END, None)
            self._steps.append(last)
        last.rule = "invalid" if is_invalid else error.code
        last.findings += [*self._new_findings(), finding(error)]

    def _new_findings(self) -> list[Finding]:
        new, self._deviations_seen = self.deviations[self._deviations_seen :], len(self.deviations)
        return [finding(deviation) for deviation in new]

    def _close_spans(self) -> None:
        for block, span in zip(self.accumulator.blocks, self._spans, strict=True):
            if block.is_open:
                span.last = len(self._steps) - 1
            elif block.is_withdrawn or block.is_cut:
                span.status = "cut" if block.is_cut else "withdrawn"
            else:
                span.status = "whole" if block.invalid_input is None else "invalid"

    def _place(self, notice: Deviation) -> None:
        step = self._steps[notice.event_number - 1]
        if notice.code == "invalid_input" and step.block is not None:
            step = self._steps[self._spans[step.block].last]  # Where the buffer was parsed.
        step.findings.insert(
            0, finding(notice._replace(event_number=step.number or 0, line=step.line))
        )
