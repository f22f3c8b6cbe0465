"""The fold: from the events of a streamed response to the body of the unstreamed one.

A stream takes a message apart and sends it in this order:

    message_start              the message, with no content and no stop reason yet
      content_block_start        a block with its strings empty, at an `index`
      content_block_delta        the next piece of the block at that index, many times
      content_block_stop         that block is whole; more blocks may follow
    message_delta              the stop reason, and the usage so far
    message_stop               the end

A `ping` can come at any point. So can an `error`, or the end of the connection, long
after the HTTP status said 200. Only the stop reason shows that the message is whole.

Seven rules put the message together again:

1. The body is `message_start`'s message, filled in. Nothing is added or dropped.
2. A delta goes to the block at its index. Strings are appended, citations are pushed,
   and a compaction delta assigns its fields.
3. A tool's input comes as pieces of JSON text. It is parsed once, when its block stops.
4. Input that is no JSON object is never repaired, and never ends the stream.
5. `message_delta` is merged into the body. Its counts are totals, so they overwrite.
6. A `fallback` block sets the model. A stop marked `incomplete` withdraws its block.
7. `ping` and unknown events are skipped.

Servers get the grammar wrong in many ways. Where the meaning is still clear, the fold
records a deviation and goes on. Where it would have to guess, the stream is invalid.
"""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any, NoReturn, cast

import msgspec

from accumulator.fold import grammar
from accumulator.fold.block import Block
from accumulator.fold.errors import (
    Deviation,
    FailedStream,
    IncompleteStream,
    InvalidStream,
    StreamError,
)
from accumulator.fold.shapes import JSONObject, Message
from accumulator.fold.values import MAX_DEPTH, checked_copy, optional, required, too_deep


class MessageAccumulator:
    """Folds the events of one message. Its state depends on those events alone.

    With `strict`, the first deviation makes the stream invalid.
    """

    def __init__(self, *, strict: bool = False, max_depth: int = MAX_DEPTH) -> None:
        self.strict = strict
        self.max_depth = max_depth
        self.deviations: list[Deviation] = []
        self.event_number = 0  # Of the latest event, counted from 1.
        self.has_stop_reason = False
        self.has_ended = False
        self.body: JSONObject | None = None  # All but the content, which is in `blocks`.
        self.blocks: list[Block] = []  # In the order of their starts.
        self.block_at: dict[int, Block] = {}  # The latest block to start at each index.
        self._start: JSONObject = {}
        self._next_index = 0
        self._stop_reason_is_from_start = False
        self._fault: StreamError | None = None

    def feed(self, event: Mapping[str, Any]) -> None:
        """Fold one event. Raises a `StreamError` if it fails the stream, and ever after."""
        self.feed_all((event,))

    def feed_all(self, events: Iterable[Mapping[str, Any]]) -> None:
        """Fold each of these events in turn."""
        if self._fault:
            self._fail(self._fault)
        block_at = self.block_at
        for event in events:
            self.event_number += 1
            # Nearly every event only adds to a string. `_block_delta` checks the first of
            # them and leaves a route, which the rest follow if they hold nothing else.
            try:
                if event["type"] == "content_block_delta":
                    index, delta = event["index"], event["delta"]
                    field, buffer = block_at[index].routes[delta["type"]]
                    if type(index) is int and len(event) + len(delta) == _KEYS_OF_A_PLAIN_DELTA:
                        buffer.write(delta[field])
                        continue
            except (LookupError, TypeError):
                pass  # `_apply` will say what is wrong.
            try:
                self._apply(checked_copy(event, self.max_depth))
            except (StreamError, RecursionError) as fault:
                self._fail(fault)

    def snapshot(self) -> Message | None:
        """The body so far, or None before `message_start`.

        The input of an open tool call shows as `{"INVALID_JSON": its text so far}`.
        """
        if self.body is None:
            return None
        content = [block.so_far() for block in self.blocks if not block.is_withdrawn]
        body = self.body | {"content": content} if self.blocks else self.body
        return cast(Message, msgspec.to_builtins(body))  # A deep copy.

    def finish(self) -> Message:
        """The input has ended: return the body, or raise a `StreamError`."""
        if self._fault:
            self._fail(self._fault)
        if not self.has_stop_reason:
            awaited = "message_start" if self.body is None else "a stop reason"
            raise self._placed(IncompleteStream(f"the stream ended before {awaited}"))
        if not self.has_ended:
            try:
                self._deviate("missing_message_stop", "the stream ended without message_stop")
                self._end()
            except (StreamError, RecursionError) as fault:
                self._fail(fault)
        return cast(Message, self.snapshot())

    @property
    def invalid_inputs(self) -> dict[int, str]:
        """The raw text of each tool input that is cut or no JSON object, by place in `content`."""
        content = (block for block in self.blocks if not block.is_withdrawn)
        raws = enumerate(block.invalid_input for block in content)
        return {position: raw for position, raw in raws if raw is not None}

    # One method for each kind of event.

    def _apply(self, event: Any) -> None:
        kind = grammar.kind_of(event)
        if self.has_ended:
            self._after_the_end(kind)
            return
        if not isinstance(event, dict):
            raise InvalidStream("wrong_type", f"an event must be an object, not {event!r:.60}")
        if kind == "error":
            error = event.get("error", event)
            raise FailedStream(error if isinstance(error, dict) else {"message": error})
        if optional(event, "type", str) is None:
            self._deviate("missing_type", "the event has no type")
        elif kind == "message_start":
            self._message_start(required(event, "message", dict))
        elif handle := _HANDLERS.get(kind):  # Rule 7: any other event is skipped.
            if self.body is None:
                raise InvalidStream("no_message_start", f"{kind} came before any message_start")
            handle(self, self.body, event)

    def _message_start(self, message: JSONObject) -> None:
        if self.body is not None:
            if message != self._start or self.block_at:
                raise InvalidStream("second_message", "a message started inside another")
            self._deviate("repeated_message_start", "message_start came twice")
            return
        self._check_fields("message_start", message, grammar.MESSAGE_FIELDS)
        self._start = message
        self.body = dict(message)  # Rule 1.
        # Programmatic tool calling sends a finished message here, and then only message_stop.
        self._stop_reason_is_from_start = bool(optional(message, "stop_reason", str))
        for fields in message.get("content") or ():
            if not isinstance(fields, dict):
                raise InvalidStream("wrong_type", f"a block must be an object, not {fields!r:.60}")
            self._add_block(fields).close(self.max_depth)
        self._next_index = len(self.blocks)

    def _block_start(self, body: JSONObject, event: JSONObject) -> None:
        index, fields = required(event, "index", int), required(event, "content_block", dict)
        earlier = self.block_at.get(index)
        if earlier and not earlier.is_withdrawn:
            if earlier.is_open and not earlier.has_deltas and earlier.fields == fields:
                self._deviate("repeated_block_start", f"block {index} started twice")
                return
            self._deviate("index_reused", f"index {index} was already used")
            if earlier.is_open:
                earlier.close(self.max_depth)
        elif index != self._next_index:
            self._deviate("index_gap", f"block {index} started where {self._next_index} was due")
        block = self.block_at[index] = self._add_block(fields)
        self._next_index = index + 1
        if block.type == "fallback" and (model := optional(fields.get("to") or {}, "model", str)):
            body["model"] = model  # Rule 6.
        if body.get("incomplete_content"):  # The response went on, so it was not cut there.
            body["incomplete_content"] = []
        if self.has_stop_reason:  # That stop reason was not about this block.
            self.has_stop_reason, body["stop_reason"] = False, None

    def _block_delta(self, body: JSONObject, event: JSONObject) -> None:
        index, delta = required(event, "index", int), required(event, "delta", dict)
        kind = required(delta, "type", str)
        block = self.block_at.get(index)  # Rule 2. Blocks may overlap, so never "the last one".
        if not block or not block.is_open:
            raise InvalidStream(
                "block_not_open", f"a delta came for block {index}, which is not open"
            )
        targets = grammar.DELTA_TARGETS.get(kind)
        if targets and block.type in grammar.BLOCK_FIELDS and block.type not in targets:
            raise InvalidStream("wrong_delta", f"{kind} came for a {block.type} block")
        block.has_deltas = True
        del delta["type"]

        if field := grammar.PIECE_FIELDS.get(kind):
            piece = required(delta, field, str)
            block.is_call |= kind == "input_json_delta"
            block.routes[kind] = field, block.buffer(field)
            block.buffer(field).write(piece)
        elif kind == "citations_delta":
            citations = optional(block.fields, "citations", list) or []
            citations.append(required(delta, "citation", dict))
            block.assign("citations", citations)
        elif kind == "compaction_delta":
            for field, value in delta.items():
                block.assign(field, value)
        else:
            self._unknown_delta(block, kind, delta)

    def _unknown_delta(self, block: Block, kind: str, delta: JSONObject) -> None:
        """Do what the known deltas do: append strings, and assign the rest."""
        if kind not in block.unknown_deltas:
            block.unknown_deltas.add(kind)
            self._deviate("unknown_delta", f"{kind!r} is not a known kind of delta")
        for field, value in delta.items():
            if expected := grammar.BLOCK_FIELDS.get(block.type, {}).get(field):
                required(delta, field, expected)
            if isinstance(value, str):
                block.buffer(field).write(value)
            else:
                block.assign(field, value)

    def _block_stop(self, body: JSONObject, event: JSONObject) -> None:
        index = required(event, "index", int)
        block = self.block_at.get(index)
        if not block:
            self._deviate("stop_without_start", f"block {index} stopped but never started")
        elif not block.is_open:
            self._deviate("repeated_stop", f"block {index} stopped twice")
        elif event.get("incomplete"):  # Rule 6. The next block takes over the index.
            body["incomplete_content"] = optional(body, "incomplete_content", list) or []
            body["incomplete_content"] += block.withdraw()
            self._next_index = min(index, self._next_index)
        else:
            block.close(self.max_depth)  # Rules 3 and 4.

    def _message_delta(self, body: JSONObject, event: JSONObject) -> None:
        delta = optional(event, "delta", dict) or {}
        for news in delta, event:  # Rule 5. `context_management` comes beside the delta.
            if optional(news, "stop_reason", str):
                self.has_stop_reason, self._stop_reason_is_from_start = True, False
            elif "stop_reason" in news:
                news["stop_reason"] = None  # Some gateways write "" for it.
            if (usage := optional(news, "usage", dict)) is not None:
                news["usage"] = _merge(body.get("usage") or {}, usage)
            _merge(body, {key: news[key] for key in news if key not in _NOT_MERGED})

    def _message_stop(self, body: JSONObject, event: JSONObject) -> None:
        self.has_stop_reason |= self._stop_reason_is_from_start
        self._end()

    def _after_the_end(self, kind: object) -> None:
        if kind == "message_start":
            raise InvalidStream("second_message", "another message follows the first")
        if kind in ("content_block_start", "content_block_delta"):
            raise InvalidStream("content_after_stop", f"{kind} came after message_stop")
        if kind in ("content_block_stop", "message_stop"):
            self._deviate("repeated_stop", f"{kind} came after message_stop")
        elif kind is None:
            self._deviate("missing_type", "the event has no type")

    # What those methods share.

    def _add_block(self, fields: JSONObject) -> Block:
        kind = required(fields, "type", str)
        self._check_fields(f"the {kind} block", fields, grammar.BLOCK_FIELDS.get(kind, {}))
        self.blocks.append(Block(fields))
        return self.blocks[-1]

    def _end(self) -> None:
        self.has_ended = True
        if not self.has_stop_reason or self.body is None or not self.blocks:
            for block in self.block_at.values():
                block.routes.clear()  # Cut-off blocks stay open, but take nothing more.
            return
        last = self.blocks[-1]
        limit_fell_here = last.is_call and self.body["stop_reason"] in grammar.CUTTING_STOP_REASONS
        for index, block in self.block_at.items():
            if block.is_open:
                if not (limit_fell_here and block is last):  # The API itself omits that stop.
                    self._deviate("missing_block_stop", f"block {index} never stopped")
                block.close(self.max_depth)
        if limit_fell_here and (last.invalid_input or not last.has_input):
            last.cut(self.max_depth)

    def _check_fields(self, owner: str, fields: JSONObject, kinds: dict[str, type]) -> None:
        if missing := [key for key, kind in kinds.items() if optional(fields, key, kind) is None]:
            self._deviate("missing_field", f"{owner} has no {' or '.join(missing)}")

    def _deviate(self, code: str, detail: str) -> None:
        self.deviations.append(Deviation(code, self.event_number, detail))
        if self.strict:
            raise InvalidStream(code, detail)

    def _placed(self, error: StreamError) -> StreamError:
        error.partial, error.event_number = self.snapshot(), self.event_number
        return error

    def _fail(self, fault: StreamError | RecursionError) -> NoReturn:
        """The first fault decides: it is kept, and raised again by every later call."""
        self._fault = fault if isinstance(fault, StreamError) else too_deep()
        raise self._placed(deepcopy(self._fault)) from None


_KEYS_OF_A_PLAIN_DELTA = 5  # {type, index, delta: {type, the piece}}
_NOT_MERGED = ("type", "index", "delta", "content")
_HANDLERS = {
    "content_block_start": MessageAccumulator._block_start,
    "content_block_delta": MessageAccumulator._block_delta,
    "content_block_stop": MessageAccumulator._block_stop,
    "message_delta": MessageAccumulator._message_delta,
    "message_stop": MessageAccumulator._message_stop,
}


def _merge(known: JSONObject, news: JSONObject) -> JSONObject:
    """Overwrite key by key, except that a null never erases a value."""
    for key, value in news.items():
        if value is not None or key not in known:
            known[key] = value
    return known
