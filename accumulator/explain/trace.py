"""Fold a stream, and keep a record of what each event did."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from accumulator.explain.record import BUFFER_PATH, END, UNREADABLE, Edit, Span, Step, Trace
from accumulator.explain.wire_text import add_wire_text
from accumulator.fold.effects import Added, Closed, Cut, Effect, Opened, Set, Withdrawn
from accumulator.fold.errors import InvalidStream, StreamError
from accumulator.fold.grammar import CALL_TYPES, DELTA_TARGETS, EVENT_TYPES
from accumulator.fold.shapes import Message
from accumulator.live.preview import PreviewParser
from accumulator.reading.check import Finding, finding
from accumulator.reading.notices import Notices
from accumulator.reading.reader import Reader
from accumulator.sources import Source, read

_NEWS_ONLY_ONCE = ("message_start", "content_block_start", "content_block_stop")


def trace(source: Source, reader: Reader | None = None) -> Trace:
    """Fold a stream as `accumulate` does, and record each step. A bad ending does not raise."""
    return _Tracer(reader or Reader()).run(source)


class _Block(msgspec.Struct):
    """What is needed to word the effects on one block."""

    number: int  # Its place in `Trace.blocks`.
    is_call: bool
    citations: int
    parser: PreviewParser | None = None


class _Tracer:
    def __init__(self, reader: Reader) -> None:
        self._reader, self._notices = reader, Notices(reader)
        self._steps: list[Step] = []
        self._spans: list[Span] = []
        self._blocks: list[_Block] = []  # By position.
        self._number_at: dict[int, int] = {}  # For events that change nothing, by their index.
        self._deviations_seen = 0
        self._has_ended = False

    def run(self, source: Source) -> Trace:
        reader, error, data = self._reader, None, list[bytes]()
        reader.on_bytes = data.append
        try:
            for effects in read(source, reader, reader.watch):
                self._notices.look(effects)
                step = self._step_of_event()
                self._record(step, effects)
                step.rule = self._rule(step, effects)
            self._notices.look(effects := reader.close(), is_end_of_input=True)
            message: Message | None = reader.finish()
            rule = "complete" if message and message.get("stop_reason") else "logged"
            self._record(Step(None, None, END, None, rule), effects)
        except StreamError as failure:
            message, error = failure.partial, failure
            self._record_fault(failure)
        for span in self._spans:
            span.last = len(self._steps) - 1 if span.status == "open" else span.last
        for notice in self._notices.finish():
            self._steps[notice.event_number - 1].findings.insert(0, finding(notice))
        add_wire_text(self._steps, b"".join(data), reader.decoder.format)
        return Trace(self._steps, self._spans, message, error)

    def _step_of_event(self) -> Step:
        reader = self._reader
        fields = reader.event if isinstance(reader.event, Mapping) else {}
        kind, delta, index = fields.get("type"), fields.get("delta"), fields.get("index")
        is_delta = kind == "content_block_delta" and isinstance(delta, Mapping)
        name = fields["delta"].get("type", kind) if is_delta else kind
        name = name if isinstance(name, str) else "(no type)"
        step = Step(reader.event_number, reader.decoder.line or None, name, reader.event)
        if type(index) is int and kind in EVENT_TYPES:
            step.block = self._number_at.get(index)
        return step

    def _record(self, step: Step, effects: list[Effect]) -> None:
        self._steps.append(step)
        step.changes = [edit for effect in effects for edit in self._edits(effect, step)]
        if len(self._reader.deviations) > self._deviations_seen:
            step.findings = self._new_findings()

    def _edits(self, effect: Effect, step: Step) -> Iterator[Edit]:
        """The effect as changes of the body. The spans of the blocks follow it too."""
        here, blocks = len(self._steps) - 1, self._blocks
        match effect:
            case Added(position, field, piece):
                block, path = blocks[position], ("content", position)
                step.block = block.number if step.block is None else step.block
                if not isinstance(piece, str):
                    yield Edit("set", (*path, field, block.citations), piece)
                    block.citations += 1
                elif field == "partial_json" and block.is_call:
                    yield Edit("append", (*path, *BUFFER_PATH), piece)
                    self._preview(block, piece, step)
                else:
                    yield Edit("append", (*path, field), piece)
            case Set(path, value):
                yield Edit("set", path, value)
                if len(path) == 3 and path[0] == "content" and path[2] == "citations":
                    blocks[int(path[1])].citations = _count(value)
                elif len(path) == 2 and path[0] == "content":  # Only a call is set as a whole.
                    blocks[int(path[1])].is_call = True
            case Opened(position, fields):
                yield Edit("set", ("content", position), fields)
                number, is_call = len(self._spans), fields["type"] in CALL_TYPES
                blocks.append(_Block(number, is_call, _count(fields.get("citations"))))
                name = fields.get("name") if is_call else None
                self._spans.append(Span(fields["type"], name, here, here))
                if step.name == "content_block_start":
                    step.block = self._number_at[step.event.get("index")] = number
            case Withdrawn(position):
                yield Edit("remove", ("content", position))
                self._end_span(blocks.pop(position), "withdrawn", step)
            case Closed(position, invalid_input=raw):
                self._end_span(blocks[position], "whole" if raw is None else "invalid", step)
            case Cut(position):
                step.block = blocks[position].number
                self._spans[step.block].status = "cut"

    def _end_span(self, block: _Block, status: str, step: Step) -> None:
        span = self._spans[block.number]
        span.status, span.last = status, len(self._steps) - 1
        if step.name == "content_block_stop":
            step.block = block.number

    def _preview(self, block: _Block, piece: str, step: Step) -> None:
        parser = block.parser = block.parser or PreviewParser(self._reader.max_depth)
        step.buffered = piece
        step.preview_changes = [
            Edit("append" if growth.appends else "set", growth.path, growth.piece)
            for growth in parser.feed(piece)
        ]
        span = self._spans[block.number]
        if parser.is_broken and span.previews_end is None:
            span.previews_end = len(self._steps) - 1

    def _rule(self, step: Step, effects: list[Effect]) -> str:
        """The key in `SENTENCES` of the rule that had these effects."""
        kind = step.event.get("type") if isinstance(step.event, Mapping) else None
        had_ended, self._has_ended = self._has_ended, self._reader.accumulator.stage == "ended"
        if kind == "content_block_delta":
            return step.name if step.name in DELTA_TARGETS else "unknown_delta"
        if kind == "message_stop" and effects and isinstance(effects[-1], Cut):
            return "cut_call"
        for effect in effects:
            if kind == "content_block_start" and isinstance(effect, Opened):
                if effect.block["type"] == "fallback":
                    return "fallback"
                return "call_start" if effect.block["type"] in CALL_TYPES else "block_start"
            if kind == "content_block_stop" and isinstance(effect, Withdrawn):
                return "withdrawal"
            if kind == "content_block_stop" and isinstance(effect, Closed):
                return self._rule_of_stop(effect)
        is_repeat = not effects and kind in _NEWS_ONLY_ONCE
        if had_ended or kind is None or is_repeat:
            return "skipped"
        return kind if kind in EVENT_TYPES else "unknown_event"

    def _rule_of_stop(self, closed: Closed) -> str:
        block = self._blocks[closed.position]
        if not block.is_call:
            return "block_stop"
        if closed.invalid_input is not None:
            return "invalid_call_stop"
        return "call_stop" if block.parser else "empty_call_stop"

    def _record_fault(self, error: StreamError) -> None:
        """Add the step of the event that raised, or one for what never reached the fold."""
        is_invalid = isinstance(error, InvalidStream)
        if self._reader.event_number > len(self._steps):
            step = self._step_of_event()
        else:
            number = error.event_number if is_invalid else None
            step = Step(number or None, error.line, UNREADABLE if number else END, None)
        step.rule = "invalid" if is_invalid else error.code
        step.findings = [*self._new_findings(), finding(error)]
        self._steps.append(step)

    def _new_findings(self) -> list[Finding]:
        deviations = self._reader.deviations
        new, self._deviations_seen = deviations[self._deviations_seen :], len(deviations)
        return [finding(deviation) for deviation in new]


def _count(citations: Any) -> int:
    return len(citations) if isinstance(citations, list) else 0
