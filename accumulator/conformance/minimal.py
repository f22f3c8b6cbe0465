"""Cut a failing case down to the events and fields that its fault needs."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Any, cast

from accumulator.conformance.cases import Case
from accumulator.fold.errors import InvalidStream, StreamError
from accumulator.fold.shapes import JSONObject
from accumulator.reading.reader import Reader
from accumulator.wire import SSEDecoder, to_sse

# A stream without one of these is not one that Anthropic would send.
_ESSENTIAL = {
    *("type", "id", "role", "model", "content", "stop_reason", "stop_sequence"),
    *("delta", "usage", "input_tokens", "output_tokens"),
}
_OPTIONAL = ("ping", "text_delta", "thinking_delta", "input_json_delta", "citations_delta")
_PIECES = ("text", "thinking", "partial_json")


def events_of(case: Case) -> list[Any]:
    """Raises `InvalidStream` if some event's data is not JSON."""
    decoder = SSEDecoder()
    return [*decoder.feed(case.stream), *decoder.close()]


def minimal(case: Case, still_fails: Callable[[Case], bool]) -> Case:
    """A smaller case that is as legal as this one, and ends in the same way.

    Its expected body comes from our fold, which must therefore agree with the first case.
    """
    if case.needs_http:
        return case
    try:
        events = events_of(case)
        grammar, _ = _reading(case.stream)
        plain = _rewritten(case, events, grammar)
    except (InvalidStream, KeyError, TypeError):
        return case  # What it tests lies in the bytes.
    if not plain or plain.message != case.message or case.also_accept or not still_fails(plain):
        return case
    smallest = plain
    while True:
        for attempt in _smaller(events):
            if (smaller := _rewritten(case, attempt, grammar)) and still_fails(smaller):
                events, smallest = attempt, smaller
                break
        else:
            return smallest


def _reading(stream: bytes) -> tuple[object, JSONObject | None]:
    """All that our fold finds amiss in a stream, and its body."""
    reader, code, body = Reader(), "", None
    try:
        reader.feed(stream)
        body = cast(JSONObject, reader.finish())
    except StreamError as error:
        code = error.code
    deviations = [deviation.code for deviation in reader.deviations]
    kinds = [block.get("type") for block in body["content"]] if body else []
    lacks_call = body and body.get("stop_reason") == "tool_use" and "tool_use" not in kinds
    return (code, deviations, len(reader.accumulator.invalid_inputs), lacks_call), body


def _rewritten(case: Case, events: list[Any], grammar: object) -> Case | None:
    found, body = _reading(stream := to_sse(events))
    return replace(case, sse=stream.decode(), message=body) if found == grammar else None


def _smaller(events: list[Any]) -> Iterator[list[Any]]:
    for index in sorted({event["index"] for event in events if "index" in event}, reverse=True):
        yield [_renumbered(event, index) for event in events if event.get("index") != index]
    for place, event in enumerate(events):
        if event.get("delta", event).get("type") in _OPTIONAL:
            yield events[:place] + events[place + 1 :]
        if place and (joined := _joined(events[place - 1], event)):
            yield [*events[: place - 1], joined, *events[place + 1 :]]
    for key in sorted({key for holder in _envelopes(events) for key in holder} - _ESSENTIAL):
        copy = deepcopy(events)
        for holder in _envelopes(copy):
            holder.pop(key, None)
        yield copy


def _renumbered(event: JSONObject, removed: int) -> JSONObject:
    return event | {"index": event["index"] - 1} if event.get("index", -1) > removed else event


def _joined(first: JSONObject, second: JSONObject) -> JSONObject | None:
    for key in _PIECES:
        pieces = [event.get("delta", {}).get(key) for event in (first, second)]
        if None not in pieces and first.get("index") == second.get("index"):
            return first | {"delta": first["delta"] | {key: "".join(pieces)}}
    return None


def _envelopes(events: list[Any]) -> Iterator[JSONObject]:
    """The objects that describe the message, as opposed to its content."""
    for event in events:
        if event["type"] == "message_start":
            yield from (event["message"], event["message"].get("usage") or {})
        elif event["type"] == "message_delta":
            yield from (event, event.get("delta") or {}, event.get("usage") or {})
