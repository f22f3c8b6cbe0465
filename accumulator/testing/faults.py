"""Streams with exactly one thing wrong, named by the code that the fold reports for it.

Each function here damages a plain, legal list of events, and returns the position of the
first event at which the damage can be known.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

from hypothesis import strategies as st

from accumulator.fold.values import MAX_DEPTH
from accumulator.testing.framing import Stream, framings
from accumulator.testing.legal import legal_events
from accumulator.testing.messages import bodies

Damage = Callable[[st.DrawFn, list[Any]], int]

_START, _DELTA, _STOP = "content_block_start", "content_block_delta", "content_block_stop"
_BODIES = bodies(block_types=["text", "thinking", "tool_use"], min_blocks=1, anthropic_only=True)


def faulty_streams(*faults: str) -> st.SearchStrategy[Stream]:
    """Streams that must not give a body, each with one of these `FAULTS`, or with any."""
    return st.sampled_from(_known(faults, FAULTS)).flatmap(_damaged)


def deviant_streams(*deviations: str) -> st.SearchStrategy[Stream]:
    """Streams whose body is clear in spite of one of these `DEVIATIONS`, or of any."""
    return st.sampled_from(_known(deviations, DEVIATIONS)).flatmap(_damaged)


def _known(codes: tuple[str, ...], all_codes: tuple[str, ...]) -> tuple[str, ...]:
    if unknown := [code for code in codes if code not in all_codes]:
        raise ValueError(f"{unknown[0]!r} is not one of {', '.join(all_codes)}")
    return codes or all_codes


@st.composite
def _damaged(draw: st.DrawFn, code: str) -> Stream:
    body = draw(_BODIES)
    events = draw(legal_events(body, True))
    number = (_FAULTS | _DEVIATIONS)[code](draw, events) + 1
    chunks = draw(framings(events, True))
    if code in _FAULTS:
        return Stream(events, fault=code, event_number=number, chunks=chunks)
    return Stream(events, body, deviation=code, event_number=number, chunks=chunks)


def _places(events: list[Any], *kinds: str) -> list[int]:
    return [place for place, event in enumerate(events) if event["type"] in kinds]


def _pick(draw: st.DrawFn, events: list[Any], *kinds: str) -> int:
    return draw(st.sampled_from(_places(events, *kinds)))


def _insert(events: list[Any], place: int, event: Any) -> int:
    events.insert(place, deepcopy(event))
    return place


def _anywhere(*choices: Any) -> Damage:
    """Put one of these between `message_start` and `message_stop`."""
    return lambda draw, events: _insert(
        events, draw(st.integers(1, len(events) - 1)), draw(st.sampled_from(choices))
    )


def _twice(kind: str) -> Damage:
    def repeat(draw: st.DrawFn, events: list[Any]) -> int:
        place = _pick(draw, events, kind)
        return _insert(events, place + 1, events[place])

    return repeat


def _delta(index: int, kind: str, **fields: Any) -> Any:
    return {"type": _DELTA, "index": index, "delta": {"type": kind} | fields}


def _incomplete(draw: st.DrawFn, events: list[Any]) -> int:
    del events[draw(st.integers(1, _places(events, "message_delta")[0])) :]
    return len(events) - 1


def _failed(draw: st.DrawFn, events: list[Any]) -> int:
    del events[draw(st.integers(0, len(events) - 1)) :]
    error = {"type": draw(st.sampled_from(["overloaded_error", "api_error"])), "message": "Busy"}
    return _insert(events, len(events), {"type": "error", "error": error})


def _no_message_start(draw: st.DrawFn, events: list[Any]) -> int:
    del events[0]
    return _places(events, _START)[0]


def _second_message(draw: st.DrawFn, events: list[Any]) -> int:
    """A retry, spliced onto what the first attempt had sent."""
    retry = deepcopy(events)
    retry[0]["message"]["id"] += "2"
    place = draw(st.integers(1, len(events)))
    events[place:] = retry
    return place


def _content_after_stop(draw: st.DrawFn, events: list[Any]) -> int:
    return _insert(events, len(events), events[_pick(draw, events, _START, _DELTA)])


def _block_not_open(draw: st.DrawFn, events: list[Any]) -> int:
    place = _pick(draw, events, _STOP)
    index = events[place]["index"] + draw(st.sampled_from([0, 1, 99]))
    return _insert(events, place + 1, _delta(index, "text_delta", text="lost"))


def _wrong_delta(draw: st.DrawFn, events: list[Any]) -> int:
    place = _pick(draw, events, _START)
    field = "thinking" if events[place]["content_block"]["type"] == "text" else "text"
    stray = _delta(events[place]["index"], f"{field}_delta", **{field: "stray"})
    return _insert(events, place + 1, stray)


def _wrong_type(draw: st.DrawFn, events: list[Any]) -> int:
    place = _pick(draw, events, "message_start", _START, _DELTA, _STOP)
    key = draw(st.sampled_from([key for key in events[place] if key != "type"]))
    nulls = [] if key == "index" else [None]  # A missing index may be forgiven.
    events[place][key] = deepcopy(draw(st.sampled_from([*nulls, "0", 0.0, False, []])))
    return place


def _too_deep(draw: st.DrawFn, events: list[Any]) -> int:
    place = _pick(draw, events, _START)
    nest: list[Any] = []
    for _ in range(MAX_DEPTH):
        nest = [nest]
    events[place]["content_block"]["nest"] = nest
    return place


def _index_gap(draw: st.DrawFn, events: list[Any]) -> int:
    place, step = _pick(draw, events, _START), draw(st.integers(1, 9))
    for event in events[place:]:
        if "index" in event:
            event["index"] += step
    return place


def _missing_block_stop(draw: st.DrawFn, events: list[Any]) -> int:
    del events[_pick(draw, events, _STOP)]
    return len(events) - 1


def _missing_message_stop(draw: st.DrawFn, events: list[Any]) -> int:
    events.pop()
    return len(events) - 1


def _done_marker(draw: st.DrawFn, events: list[Any]) -> int:
    return _insert(events, len(events), "[DONE]")


_FAULTS: dict[str, Damage] = {
    "incomplete": _incomplete,
    "failed": _failed,
    "no_message_start": _no_message_start,
    "second_message": _second_message,
    "content_after_stop": _content_after_stop,
    "block_not_open": _block_not_open,
    "wrong_delta": _wrong_delta,
    "wrong_type": _wrong_type,
    "not_json": _anywhere('{"type":"ping"', "{'type':'ping'}", '{"type":"ping","n":NaN}', "Oops"),
    "too_deep": _too_deep,
}
_DEVIATIONS: dict[str, Damage] = {
    "index_gap": _index_gap,
    "repeated_message_start": _twice("message_start"),
    "repeated_block_start": _twice(_START),
    "repeated_stop": _twice(_STOP),
    "stop_without_start": _anywhere({"type": _STOP, "index": 99}),
    "missing_block_stop": _missing_block_stop,
    "missing_message_stop": _missing_message_stop,
    "missing_type": _anywhere({}, {"index": 0}),
    "done_marker": _done_marker,
}
FAULTS, DEVIATIONS = tuple(_FAULTS), tuple(_DEVIATIONS)
