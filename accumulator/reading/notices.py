"""What folds by the rules, but is probably not what the server meant."""

from typing import Any

from accumulator.fold.block import Block
from accumulator.fold.errors import Deviation
from accumulator.fold.grammar import PIECE_FIELDS, kind_of
from accumulator.fold.rules import MessageAccumulator
from accumulator.reading.reader import Reader

_NO_NEWS = {"type", "estimated_tokens", "amazon-bedrock-invocationMetrics"}


class Notices:
    """Looks on while a reader steps through its events."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._found: dict[str, Deviation] = {}  # By their detail, so that each is told once.
        # Each call of the open messages, with the notice that is due if its input is invalid.
        self._calls: dict[MessageAccumulator, dict[Block, Deviation]] = {}

    def look(self) -> None:
        """Call this after each step."""
        accumulator, event = self._reader.accumulator, self._reader.event
        if self._reader.clues.is_unstreamed and not self._reader.is_log:
            self._note(self._here("not_streamed", "the input is an unstreamed body"))
        if ignored := _ignored_part(event, accumulator.has_ended):
            self._note(self._here("ignored_data", f"{ignored} is no part of the body"))
        if accumulator.has_ended:
            self._judge_calls(accumulator)
        elif kind_of(event) == "content_block_start" and (block := accumulator.blocks[-1]).is_call:
            detail = f"the input of {block.fields.get('id')!r:.60} is not a JSON object"
            self._calls.setdefault(accumulator, {})[block] = self._here("invalid_input", detail)

    def finish(self) -> list[Deviation]:
        for accumulator in list(self._calls):
            self._judge_calls(accumulator)
        return list(self._found.values())

    def _judge_calls(self, accumulator: MessageAccumulator) -> None:
        for block, notice in self._calls.pop(accumulator, {}).items():
            if block.invalid_input and not block.is_cut:  # A cut is no mistake of the server's.
                self._note(notice)

    def _here(self, code: str, detail: str) -> Deviation:
        number = self._reader.accumulator.event_number
        return Deviation(code, number, detail, self._reader.decoder.line or None)

    def _note(self, notice: Deviation) -> None:
        self._found.setdefault(notice.detail, notice)


def _ignored_part(event: Any, has_ended: bool) -> str | None:
    kind = kind_of(event)
    if has_ended and kind in ("message_delta", "error"):
        return f"{kind} after message_stop"
    extra = set()
    if kind == "message_stop":
        extra = event.keys() - _NO_NEWS
    elif kind == "content_block_delta" and (field := PIECE_FIELDS.get(event["delta"]["type"])):
        kind, extra = event["delta"]["type"], event["delta"].keys() - _NO_NEWS - {field}
    return f"{min(extra)!r:.60} in {kind}" if extra else None
