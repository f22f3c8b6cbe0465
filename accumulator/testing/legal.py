"""The many streams that fold into one body.

Each begins as `to_events(body)`, with every string in one piece, and is then varied in ways
that the protocol says make no difference.
"""

import json
import sys
from array import array
from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import accumulate, cycle
from typing import Any, cast

from hypothesis import strategies as st

from accumulator.fold.grammar import CALL_TYPES, CUTTING_STOP_REASONS, PIECE_FIELDS
from accumulator.fold.shapes import JSONObject, Message
from accumulator.fold.tool_input import parse_input
from accumulator.fold.values import MAX_DEPTH
from accumulator.testing.framing import Stream, cuts, framings
from accumulator.testing.messages import bodies
from accumulator.testing.values import counts
from accumulator.wire.to_events import to_events

EventList = list[JSONObject]

_RARELY = st.sampled_from([False, False, False, True])
_CUT_MEMBERS = ["", '"cut', '"cut"', '"cut": ', '"cut": 64', '"cut": "Os', '"cut": [1, {"a": 2}']


@st.composite
def legal_streams(
    draw: st.DrawFn,
    body: Message | st.SearchStrategy[Message] | None = None,
    *,
    anthropic_only: bool = False,
) -> Stream:
    """Streams that fold into `body` with no deviation. By default the body is drawn too.

    With `anthropic_only` they keep to what Anthropic is known to send, so any client must
    read them. Without it they use all the freedom of the protocol and of server-sent events.
    """
    if body is None:
        body = bodies(anthropic_only=anthropic_only)
    if isinstance(body, st.SearchStrategy):
        body = draw(body)
    events = draw(legal_events(body, anthropic_only))
    return Stream(events, body, chunks=draw(framings(events, anthropic_only)))


@st.composite
def legal_events(draw: st.DrawFn, body: Message, anthropic_only: bool) -> EventList:
    whole = cast(EventList, to_events(body, fragment_size=sys.maxsize))
    start, *middle, ending, stop = (event for event in whole if event["type"] != "ping")
    _vary_start(draw, start["message"], middle, ending)
    if anthropic_only:
        events = [start, *_refragmented(draw, middle, True), ending, stop]
        return _sprinkled(draw, events, [{"type": "ping"}])

    _respell_inputs(draw, middle)
    if ending["delta"]["stop_reason"] in CUTTING_STOP_REASONS:
        _cut_last_call(draw, middle, body)
    if start["message"].get("incomplete_content") == [] and body["content"]:
        _add_false_start(draw, start["message"], middle)
    middle = draw(overlappings(_refragmented(draw, middle, False)))
    events = [start, *middle, *_split_ending(draw, ending), stop]
    return _sprinkled(draw, events, [{"type": "ping"}, {"type": "future_event", "index": 0}])


@st.composite
def overlappings(draw: st.DrawFn, events: EventList) -> EventList:
    """The events of some blocks, interleaved. Blocks still start in order."""
    choices = cycle(draw(st.lists(st.integers(0, 3), max_size=5)) or [0])
    starts = deque(event for event in events if event["type"] == "content_block_start")
    lanes: dict[int, deque[JSONObject]] = defaultdict(deque)
    for event in events:
        lanes[event["index"]].append(event)
    result = []
    for _ in events:
        free = [
            lane
            for lane in lanes.values()
            if lane and (lane[0]["type"] != "content_block_start" or lane[0] is starts[0])
        ]
        result.append(free[next(choices) % len(free)].popleft())
        if result[-1]["type"] == "content_block_start":
            starts.popleft()
    return result


def _vary_start(
    draw: st.DrawFn, message: JSONObject, middle: EventList, ending: JSONObject
) -> None:
    """What the start says may be overtaken: server tools add input, a fallback is another model."""
    if ending.get("usage", {}).get("input_tokens") is not None and draw(_RARELY):
        message["usage"]["input_tokens"] = draw(counts)
    for event in middle:
        match event.get("content_block"):
            case {"type": "fallback", "from": {"model": str(first)}, "to": {"model": str(last)}}:
                if last:
                    message["model"] = first
                    return


def _respell_inputs(draw: st.DrawFn, events: EventList) -> None:
    """Write each tool input with other spaces and escapes."""
    for delta, value in _inputs(events):
        indent = draw(st.sampled_from([None, 0, "\t"]))
        delta["partial_json"] = json.dumps(value, ensure_ascii=draw(st.booleans()), indent=indent)


def _cut_last_call(draw: st.DrawFn, events: EventList, body: Message) -> None:
    """Let the token limit fall inside the last call, after all the members that the body has."""
    if body.get("incomplete_content") or not body["content"]:
        return
    if body["content"][-1]["type"] not in CALL_TYPES or draw(_RARELY):
        return
    for delta, _ in _inputs(events[-2:]):
        member = draw(st.sampled_from(_CUT_MEMBERS))
        delta["partial_json"] = f"{delta['partial_json'][:-1]}, {member}"
    if not draw(_RARELY):
        events.pop()  # The API sends no stop for such a block.


def _inputs(events: EventList) -> list[tuple[JSONObject, Any]]:
    """Each delta that holds a whole, non-empty input, with that input."""
    found = []
    withdrawn = {event["index"] for event in events if event.get("incomplete")}
    for event in events:
        value = parse_input(event.get("delta", {}).get("partial_json", ""), MAX_DEPTH)
        if value and event["index"] not in withdrawn:
            found.append((event["delta"], value))
    return found


def _add_false_start(draw: st.DrawFn, message: JSONObject, events: EventList) -> None:
    """Begin a block and withdraw it. The next start leaves `incomplete_content` empty."""
    del message["incomplete_content"]
    place = draw(st.sampled_from([at for at, one in enumerate(events) if "content_block" in one]))
    at = {"index": events[place]["index"]}
    events[place:place] = [
        {"type": "content_block_start", **at, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", **at, "delta": {"type": "text_delta", "text": "Oh, no"}},
        {"type": "content_block_stop", **at, "incomplete": True},
    ]


def _refragmented(draw: st.DrawFn, events: EventList, anthropic_only: bool) -> EventList:
    result = []
    for event in events:
        delta = event.get("delta", {})
        field = PIECE_FIELDS.get(delta.get("type"))
        if not field or not delta[field] or (anthropic_only and field == "signature"):
            result.append(event)
            continue
        pieces = draw(cuts(delta[field])) if anthropic_only else _any_pieces(draw, delta[field])
        opened = result[-1].get("content_block", {})
        if field == "signature":  # A piece that repeats all before it would replace them.
            so_far = accumulate(pieces)
            if any(
                text and piece.startswith(text)
                for text, piece in zip(so_far, pieces[1:], strict=False)
            ):
                pieces = [delta[field]]
        elif not anthropic_only and opened.get(field) == "" and draw(_RARELY):
            opened[field] = pieces.pop(0)  # A start need not be empty.
        result += [event | {"delta": delta | {field: piece}} for piece in pieces]
    return result


def _any_pieces(draw: st.DrawFn, text: str) -> list[str]:
    """Cut as a JavaScript server might, even between the halves of a surrogate pair."""
    units = array("H", text.encode("utf-16-le", "surrogatepass"))
    pieces = draw(cuts(units, shortest=0))
    return [piece.tobytes().decode("utf-16-le", "surrogatepass") for piece in pieces]


def _split_ending(draw: st.DrawFn, ending: JSONObject) -> EventList:
    """There may be several `message_delta`s. Counts are totals, and a null erases nothing."""
    if ending.get("usage", {}).get("output_tokens") is None or not draw(_RARELY):
        return [ending]
    usage = {"output_tokens": draw(counts)}
    early = {"type": "message_delta", "delta": {"stop_reason": None}, "usage": usage}
    late = {"type": "message_delta", "delta": {"stop_reason": None}}
    return [early, ending, late]


def _sprinkled(draw: st.DrawFn, events: EventList, idle: Sequence[JSONObject]) -> EventList:
    for place in draw(st.lists(st.integers(1, len(events) - 1), max_size=3)):
        events.insert(place, dict(draw(st.sampled_from(idle))))
    return events
