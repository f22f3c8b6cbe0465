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
4. Input that is no JSON object is never repaired, and never ends the stream. If a token
   limit cut it, it keeps the members that came whole.
5. `message_delta` is merged into the body. Its counts are totals, so they overwrite.
6. A `fallback` block sets the model. A stop marked `incomplete` withdraws its block.
7. `ping` and unknown events are skipped.

Below, each kind of event has a method, which changes the body and yields what it changed.
They can trust their events: a referee has first refused those that make no sense, and
forgiven the slips of odd servers. It also knows which block each index stands for. You need
not read it to understand a sound stream.
"""

from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from typing import Any, NoReturn, cast

import msgspec

from accumulator.fold._block import Block, Content
from accumulator.fold._referee import OVERHEAD, Referee
from accumulator.fold.effects import Added, Closed, Cut, Effect, Opened, Set, ValuePath, detached
from accumulator.fold.errors import Deviation, IncompleteStream, StreamError
from accumulator.fold.grammar import CUTTING_STOP_REASONS, Stage
from accumulator.fold.shapes import JSONObject, Message
from accumulator.fold.tool_input import parse_input, whole_members
from accumulator.fold.values import MAX_DEPTH, MAX_MESSAGE_BYTES, continuation, is_same, too_deep


class MessageAccumulator:
    """Folds the events of one message. Its state depends on those events alone.

    With `strict`, the first deviation makes the stream invalid.
    """

    def __init__(
        self,
        *,
        strict: bool = False,
        max_depth: int = MAX_DEPTH,
        max_message_bytes: int = MAX_MESSAGE_BYTES,
    ) -> None:
        self._stage: Stage = "waiting"
        self._body: JSONObject = {}  # All but the blocks, which are in `_blocks`.
        self._blocks = Content()
        self._max_depth = max_depth
        self._has_final_usage = False
        self._referee = Referee(strict, max_depth, max_message_bytes)
        self._fault: StreamError | None = None

    # The rules, in the order of the stream.

    def _fold(self, event: Any) -> Iterable[Effect]:
        kind, event = self._referee.admit(event, self._stage)
        match kind:
            case "message_start":
                return self._message_start(event["message"])
            case "content_block_start":
                return self._block_start(event)
            case "content_block_delta":
                return self._block_delta(event)
            case "content_block_stop":
                return self._block_stop(event)
            case "message_delta":
                return self._message_delta(event)
            case "message_stop":
                return self._message_stop()
        return ()  # Rule 7.

    def _message_start(self, message: JSONObject) -> Iterator[Effect]:
        self._stage = "filling"
        # Programmatic tool calling sends finished blocks here, and then only message_stop.
        finished = message.get("content") or ()
        self._body = dict(message)  # Rule 1.
        if finished:
            self._body["content"] = []
        yield Set((), self._body)
        for fields in finished:
            block = self._blocks.add(fields)
            yield Opened(block.position, block.so_far())
            yield from self._close(block)

    def _block_start(self, event: JSONObject) -> Iterator[Effect]:
        if unstopped := self._referee.displaced_by(event):  # Only odd servers reuse an index.
            yield from self._close(unstopped, has_stop=False)
        if self._body.get("content") is None:
            yield self._set("content", [])
        block = self._blocks.add(event["content_block"])
        self._referee.register(block, event["index"])
        yield Opened(block.position, block.so_far())

        if block.type == "fallback" and (model := (block.fields.get("to") or {}).get("model")):
            yield self._set("model", model)  # Rule 6.
        if self._body.get("incomplete_content"):  # The response went on, so it was not cut there.
            yield self._set("incomplete_content", [])
        if self._stage == "stopped":  # That stop reason was not about this block.
            self._stage, self._has_final_usage = "filling", False
            yield self._set("stop_reason", None)

    def _block_delta(self, event: JSONObject) -> Iterator[Effect]:
        # Rule 2. Blocks may overlap, so a delta goes by its index, and never to "the last one".
        block, delta = self._referee.addressee(event), event["delta"]
        kind, replayed = delta.pop("type"), bool(event.get("replayed"))
        match kind:
            case "text_delta" | "thinking_delta":
                field = kind.removesuffix("_delta")
                yield from block.append(field, delta[field], replayed)
            case "input_json_delta":  # Rule 3. It is only text until the block stops.
                yield from block.become_call()
                yield from block.append("partial_json", delta["partial_json"], replayed)
            case "signature_delta":
                if self._referee.replaces_signature(block, delta["signature"]):
                    yield from block.assign("signature", "")
                yield from block.append("signature", delta["signature"], replayed)
            case "citations_delta":
                yield from block.cite(delta["citation"], replayed)
            case "compaction_delta":
                for field, value in delta.items():
                    yield from block.assign(field, value)
            case _:  # An unknown delta does what the known ones do.
                for field, value in delta.items():
                    if isinstance(value, str):
                        yield from block.append(field, value, replayed)
                    else:
                        yield from block.assign(field, value)

    def _block_stop(self, event: JSONObject) -> Iterator[Effect]:
        block = self._referee.addressee(event)
        if not event.get("incomplete"):
            yield from self._close(block)
            return
        yield self._blocks.withdraw(block)  # Rule 6.
        if not isinstance(left := self._body.get("incomplete_content"), list):
            yield self._set("incomplete_content", left := [])
        if item := block.as_incomplete():
            left.append(item)
            yield Set(("incomplete_content", len(left) - 1), item)

    def _close(self, block: Block, *, has_stop: bool = True) -> Iterator[Effect]:
        yield from block.settle()
        if block.is_call:
            if block.raw:  # Rule 3. If no text came, the input of the start stays.
                block.fields["input"] = parse_input(block.raw, self._max_depth)
                if block.fields["input"] is None:  # Rule 4.
                    block.invalid_input = block.raw
                    block.fields["input"] = {"INVALID_JSON": block.raw}
            yield block.new_input()
        yield Closed(block.position, block.fields, has_stop, block.invalid_input, block.may_be_cut)

    def _message_delta(self, event: JSONObject) -> Iterator[Effect]:
        # Rule 5. Most news is inside `delta`, but `usage` and `context_management` are beside it.
        for news in event.get("delta") or {}, event:
            if news.get("stop_reason"):
                self._stage = "stopped"
            if self._stage == "stopped" and news.get("usage"):
                self._has_final_usage |= news["usage"].get("output_tokens") is not None
            yield from _merge(self._body, news, ())

    def _message_stop(self) -> Iterator[Effect]:
        self._stage = "ended"
        if not (stop_reason := self._body.get("stop_reason")):
            return  # The message was cut off, so what is open stays open.
        # Rule 4. A token limit can fall inside the last call, which may then get no stop.
        last = self._blocks.last if stop_reason in CUTTING_STOP_REASONS else None
        for block in self._referee.left_open(excused=last):
            yield from self._close(block, has_stop=False)
        if last and last.may_be_cut:
            last.invalid_input = last.raw
            last.fields["input"] = whole_members(last.raw, self._max_depth)
            yield last.new_input()
            yield Cut(last.position, last.fields, last.raw)

    def _end_of_input(self) -> Iterator[Effect]:
        if self._stage == "waiting":
            raise IncompleteStream("the stream ended before message_start")
        if self._stage == "filling" or not self._body.get("stop_reason"):
            raise IncompleteStream("the stream ended before a stop reason")
        if self._stage == "stopped":
            if not self._has_final_usage:  # The body would still have the counts of the start.
                raise IncompleteStream("the stream ended between its stop reason and its usage")
            self._referee.deviate("missing_message_stop", "the stream ended without message_stop")
            yield from self._message_stop()

    def _set(self, key: str, value: Any) -> Set:
        self._body[key] = value
        return Set((key,), value)

    # What callers use.

    def step(self, event: Mapping[str, Any]) -> list[Effect]:
        """Fold one event, and say what it changed. Raises as `feed` does."""
        [effects] = self._fold_all((event,), tells=True)
        return effects

    def step_all(self, events: Iterable[Mapping[str, Any]]) -> Iterator[list[Effect]]:
        """`step` for each of these events, as the iterator is advanced."""
        return self._fold_all(events, tells=True)

    def feed(self, event: Mapping[str, Any]) -> None:
        """Fold one event. Raises a `StreamError` if it fails the stream, and ever after."""
        self.feed_all((event,))

    def feed_all(self, events: Iterable[Mapping[str, Any]]) -> None:
        """Fold each of these events in turn."""
        for _ in self._fold_all(events, tells=False):
            pass

    def close(self) -> list[Effect]:
        """The input has ended: say what that changed, or raise a `StreamError`."""
        if self._fault:
            self._fail(self._fault)
        try:
            return [detached(effect) for effect in self._end_of_input()]
        except IncompleteStream as error:  # Not kept: the rest may yet be fed.
            raise self._placed(error) from None
        except (StreamError, RecursionError) as fault:
            self._fail(fault)

    def finish(self) -> Message:
        """The input has ended: return the body, or raise a `StreamError`."""
        self.close()
        return cast(Message, self.snapshot())

    def snapshot(self) -> Message | None:
        """The body so far, or None before `message_start`.

        The input of an open tool call shows as `{"INVALID_JSON": its text so far}`.
        """
        if self._stage == "waiting":
            return None
        content = [block.so_far() for block in self._blocks]
        body = self._body | {"content": content} if content else self._body
        return cast(Message, msgspec.to_builtins(body))  # A deep copy.

    @property
    def stage(self) -> Stage:
        return self._stage

    @property
    def event_number(self) -> int:
        """Of the latest event, counted from 1."""
        return self._referee.event_number

    @property
    def size(self) -> int:
        """What counts against `max_message_bytes`. Every event but `ping` adds to it."""
        return self._referee.max_bytes - self._referee.room

    @property
    def deviations(self) -> list[Deviation]:
        return self._referee.deviations

    @property
    def invalid_inputs(self) -> dict[int, str]:
        """The raw text of each tool input that is cut or no JSON object, by place in `content`."""
        raws = enumerate(block.invalid_input for block in self._blocks)
        return {position: raw for position, raw in raws if raw is not None}

    def _fail(self, fault: StreamError | RecursionError) -> NoReturn:
        """The first fault decides: it is kept, and raised again by every later call."""
        self._fault = fault if isinstance(fault, StreamError) else too_deep()
        raise self._placed(deepcopy(self._fault)) from None

    def _placed(self, error: StreamError) -> StreamError:
        error.partial, error.event_number = self.snapshot(), self.event_number
        return error

    # The shortcut. It changes no result, but long text is three times as slow without it.

    def _fold_all(self, events: Iterable[Any], *, tells: bool) -> Iterator[list[Effect]]:
        """Nearly every event only adds a piece to the string of an open block. If it holds
        nothing else, the piece is appended here.
        """
        if self._fault:
            self._fail(self._fault)
        referee, block_at = self._referee, self._referee.block_at
        for event in events:
            referee.event_number += 1
            piece = None
            try:
                if event["type"] == "content_block_delta":
                    index, delta = event["index"], event["delta"]
                    block = block_at[index]
                    field, pieces = block.shortcuts[delta["type"]]
                    # The five keys are {type, index, delta: {type, the piece}}.
                    if len(event) + len(delta) == 5 and type(index) is int:
                        piece = delta[field]
                        size = OVERHEAD + len(piece if piece.isascii() else piece.encode())
            except (AttributeError, LookupError, TypeError, UnicodeError):
                piece = None  # It is no plain delta, so it goes the long way.

            if type(piece) is str and size <= referee.room:
                referee.room -= size
                last = pieces[-1]  # It may end in half a character. This piece has none.
                if piece:
                    pieces.append(piece)
                if tells:
                    new = piece if last.isascii() else continuation(last, piece)
                    yield [Added(block.position, field, new)] if new else []
                continue

            effects = []
            try:
                for effect in self._fold(event):
                    if tells:
                        effects.append(detached(effect))
            except (StreamError, RecursionError) as fault:
                self._fail(fault)
            if tells:
                yield effects


def _merge(known: JSONObject, news: JSONObject, path: ValuePath) -> Iterator[Effect]:
    """Overwrite key by key, in `usage` too, except that a null never erases a value."""
    for key, value in news.items():
        if not path and key in ("type", "index", "delta", "content"):
            continue  # These belong to the event, or to the blocks.
        if not path and key == "usage" and value is not None and known.get(key):
            yield from _merge(known[key], value, (key,))
        elif key not in known or (value is not None and not is_same(value, known[key])):
            known[key] = value
            yield Set((*path, key), value)
