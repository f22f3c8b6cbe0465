"""What the fold makes of a stream that breaks the grammar.

Servers get it wrong in many ways. Where the meaning is still clear, the referee records a
deviation and lets the fold go on. Where the fold would have to guess, the stream is invalid.
The referee never changes the body.
"""

from collections.abc import Iterator
from typing import Any

from accumulator.fold import grammar
from accumulator.fold._block import Block
from accumulator.fold.errors import Deviation, FailedStream, InvalidStream
from accumulator.fold.grammar import Stage
from accumulator.fold.shapes import JSONObject
from accumulator.fold.values import measured_copy, optional, required

# What an event and a block take beside their text, so that the limit holds for tiny ones too.
OVERHEAD = 50
_BLOCK_OVERHEAD = 500


class Referee:
    def __init__(self, strict: bool, max_depth: int, max_message_bytes: int) -> None:
        self.event_number = 0
        self.deviations: list[Deviation] = []
        self.room = self.max_bytes = max_message_bytes
        self.block_at: dict[int, Block] = {}  # The latest block to start at each index.
        self._open: dict[int, Block] = {}
        self._next_index = 0
        self._start: JSONObject = {}
        self._has_missed_index = False
        self._strict, self._max_depth = strict, max_depth

    def deviate(self, code: str, detail: str) -> None:
        self.deviations.append(Deviation(code, self.event_number, detail))
        if self._strict:
            raise InvalidStream(code, detail)

    def admit(self, event: Any, stage: Stage) -> tuple[Any, Any]:
        """The event's type and a checked copy of it, or no type if the fold is to skip it."""
        if type(event) is grammar.JoinedDeltas:
            self.event_number += event.more - 1
            self._spend(event.more * OVERHEAD)
            return None, None
        if (kind := grammar.kind_of(event)) == "ping":
            return None, None
        event, size = measured_copy(event, self._max_depth)
        self._spend(size + OVERHEAD)
        if stage == "ended":
            self._after_the_end(kind)
            return None, None
        if not isinstance(event, dict):
            raise InvalidStream("wrong_type", f"an event must be an object, not {event!r:.60}")
        if kind == "error":
            error = event.get("error", event)
            raise FailedStream(error if isinstance(error, dict) else {"message": error})
        if optional(event, "type", str) is None:
            self.deviate("missing_type", "the event has no type")
        elif is_news := _CHECKS.get(kind):
            if stage == "waiting" and kind != "message_start":
                raise InvalidStream("no_message_start", f"{kind} came before any message_start")
            if is_news(self, event, stage):
                return kind, event
        return None, None

    # One check for each kind of event. It says whether the event is news, or only a repeat.

    def _message_start(self, event: JSONObject, stage: Stage) -> bool:
        message = required(event, "message", dict)
        if stage != "waiting":
            if message != self._start or self.block_at:
                raise InvalidStream("second_message", "a message started inside another")
            self.deviate("repeated_message_start", "message_start came twice")
            return False
        self._check_fields("message_start", message, grammar.MESSAGE_FIELDS)
        optional(message, "stop_reason", str)
        for fields in message.get("content") or ():
            if not isinstance(fields, dict):
                raise InvalidStream("wrong_type", f"a block must be an object, not {fields!r:.60}")
            self._check_block(fields)
            self._next_index += 1
        self._start = message
        return True

    def _block_start(self, event: JSONObject, stage: Stage) -> bool:
        index, fields = self._index(event), required(event, "content_block", dict)
        earlier = self.block_at.get(index)
        if earlier and not earlier.is_withdrawn:
            if earlier.is_open and not earlier.has_deltas and earlier.fields == fields:
                self.deviate("repeated_block_start", f"block {index} started twice")
                return False
            self.deviate("index_reused", f"index {index} was already used")
        elif index != self._next_index:
            self.deviate("index_gap", f"block {index} started where {self._next_index} was due")
        self._check_block(fields)
        if fields["type"] == "fallback":
            optional(fields.get("to") or {}, "model", str)
        return True

    def _block_delta(self, event: JSONObject, stage: Stage) -> bool:
        index, delta = self._index(event), required(event, "delta", dict)
        kind = required(delta, "type", str)
        if not (block := self._open.get(index)):
            detail = f"a delta came for block {index}, which is not open"
            raise InvalidStream("block_not_open", detail)
        if (targets := grammar.DELTA_TARGETS.get(kind)) is None:
            if kind not in block.delta_kinds:
                self.deviate("unknown_delta", f"{kind!r} is not a known kind of delta")
            for field, expected in grammar.BLOCK_FIELDS.get(block.type, {}).items():
                if field in delta:
                    required(delta, field, expected)
        elif block.type in grammar.BLOCK_FIELDS and block.type not in targets:
            raise InvalidStream("wrong_delta", f"{kind} came for a {block.type} block")
        elif kind == "citations_delta":
            required(delta, "citation", dict)
            optional(block.fields, "citations", list)
        elif kind in grammar.PIECE_FIELDS:
            required(delta, grammar.PIECE_FIELDS[kind], str)
        block.delta_kinds.add(kind)
        is_empty_signature = kind == "signature_delta" and not delta["signature"]
        return not (is_empty_signature and block.fields.get("signature"))  # It would erase one.

    def _block_stop(self, event: JSONObject, stage: Stage) -> bool:
        index = self._index(event)
        if index not in self.block_at:
            self.deviate("stop_without_start", f"block {index} stopped but never started")
        elif not self._open.pop(index, None):
            self.deviate("repeated_stop", f"block {index} stopped twice")
        else:
            if event.get("incomplete"):  # The next block takes over the index.
                self._next_index = min(index, self._next_index)
            return True
        return False

    def _message_delta(self, event: JSONObject, stage: Stage) -> bool:
        for news in optional(event, "delta", dict) or {}, event:
            optional(news, "usage", dict)
            if optional(news, "stop_reason", str) == "":
                news["stop_reason"] = None  # Some gateways write "" for none.
        return True

    def _message_stop(self, event: JSONObject, stage: Stage) -> bool:
        for block in self._open.values():
            block.shortcuts.clear()  # One that was cut off stays open, but takes nothing more.
        return True

    def _after_the_end(self, kind: object) -> None:
        if kind == "message_start":
            raise InvalidStream("second_message", "another message follows the first")
        if kind in ("content_block_start", "content_block_delta"):
            raise InvalidStream("content_after_stop", f"{kind} came after message_stop")
        if kind in ("content_block_stop", "message_stop"):
            self.deviate("repeated_stop", f"{kind} came after message_stop")
        elif kind is None:
            self.deviate("missing_type", "the event has no type")

    # What the fold asks about an event that was admitted.

    def addressee(self, event: JSONObject) -> Block:
        return self.block_at[event["index"]]

    def displaced_by(self, start: JSONObject) -> Block | None:
        """The block that is still open at the index of this start."""
        return self._open.pop(start["index"], None)

    def register(self, block: Block, index: int) -> None:
        self.block_at[index] = self._open[index] = block
        self._next_index = index + 1

    def replaces_signature(self, block: Block, piece: str) -> bool:
        """The API sends one delta. Gateways also split it, repeat it, or put it in the start."""
        if "signature" not in block.pieces:
            is_repeat = bool(block.fields.get("signature"))
        else:  # The first piece is tested first, which keeps many small ones linear.
            first = next(filter(None, block.pieces["signature"]), None)
            is_repeat = bool(first and piece.startswith(first))
            is_repeat = is_repeat and piece.startswith(block.text("signature"))
        if is_repeat:
            self.deviate("repeated_signature", "the block's signature came twice")
        return is_repeat

    def left_open(self, excused: Block | None) -> Iterator[Block]:
        """The blocks that got no stop. Only a call at the token limit may go without one."""
        for index, block in self._open.items():
            if not (block is excused and block.is_call):
                self.deviate("missing_block_stop", f"block {index} never stopped")
            yield block

    # What the checks share.

    def _index(self, event: JSONObject) -> int:
        """One that is missing is supplied, if only one block can be meant."""
        if type(index := event.get("index")) is int:
            return index
        is_start = event["type"] == "content_block_start"
        if index is None and (is_start or len(self._open) == 1):
            event["index"] = self._next_index if is_start else next(iter(self._open))
            if not self._has_missed_index:  # A server that does this once does it every time.
                self._has_missed_index = True
                self.deviate("missing_index", f"{event['type']} has no index")
        return required(event, "index", int)

    def _check_block(self, fields: JSONObject) -> None:
        self._spend(_BLOCK_OVERHEAD)
        kind = required(fields, "type", str)
        self._check_fields(f"the {kind} block", fields, grammar.BLOCK_FIELDS.get(kind, {}))

    def _check_fields(self, owner: str, fields: JSONObject, kinds: dict[str, type]) -> None:
        for key, kind in kinds.items():
            if type(fields.get(key)) is not kind:
                missing = [key for key in kinds if optional(fields, key, kinds[key]) is None]
                self.deviate("missing_field", f"{owner} has no {' or '.join(missing)}")
                break

    def _spend(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            limit = f"{self.max_bytes:,} bytes, max_message_bytes"
            raise InvalidStream("too_large", f"the message is larger than the limit of {limit}")


_CHECKS = {
    "message_start": Referee._message_start,
    "content_block_start": Referee._block_start,
    "content_block_delta": Referee._block_delta,
    "content_block_stop": Referee._block_stop,
    "message_delta": Referee._message_delta,
    "message_stop": Referee._message_stop,
}
