"""Comparisons in words, and their sum."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from accumulator.equivalence.comparison import Comparison
from accumulator.equivalence.difference import Difference
from accumulator.equivalence.harness import ServerError
from accumulator.wire.display import one_line

Results = Mapping[str, Comparison | ServerError]

_EXIT_CODES = {"differs": 1, "error": 2, "inconclusive": 6, "equal": 0}  # The worst first.
_COUNTED = {
    "equal": "equal",
    "differs": "different",
    "inconclusive": "inconclusive",
    "error": "not compared",
}
_MOST_SHOWN = 10


def exit_code(results: Results) -> int:
    return _EXIT_CODES[_worst(results)]


def summary(results: Results) -> str:
    counts = _counts(results)
    return ", ".join(f"{counts[name]} {word}" for name, word in _COUNTED.items() if counts[name])


def to_json(results: Results) -> dict[str, Any]:
    counts = _counts(results)
    return {
        "verdict": _worst(results),
        "counts": {verdict: counts[verdict] for verdict in _COUNTED},
        "results": [{"name": name} | result.to_json() for name, result in results.items()],
    }


def describe(name: str, result: Comparison | ServerError) -> Iterator[str]:
    """The verdict on one line, and below it what led to it."""
    if isinstance(result, ServerError):
        yield f"{name}: error: {result}"
        return
    mark = " (without temperature 0)" if result.at_temperature_zero is False else ""
    yield f"{name}: {result.verdict}{mark}"
    if result.fault:
        yield f"  the stream gives no body: {result.fault.code}: {result.fault}"
    yield from _places(result.differences, "body:  ", "stream:", _MOST_SHOWN)
    if result.unstable:
        yield "  the two unstreamed bodies disagree, so only their shape and common ground count"
        yield from _places(result.unstable, "first: ", "second:", 1)
    if result.masked:
        more = ", …" if len(result.masked) > _MOST_SHOWN else ""
        yield f"  masked: {', '.join(result.masked[:_MOST_SHOWN])}{more}"
    for note in result.notes:
        yield f"  note: {note}"


def _counts(results: Results) -> Counter[str]:
    return Counter(result.verdict for result in results.values())


def _worst(results: Results) -> str:
    return next(filter(_counts(results).get, _EXIT_CODES), "error")


def _places(found: Sequence[Difference], left: str, right: str, most: int) -> Iterator[str]:
    for difference in found[:most]:
        expected, actual = difference.shown()
        yield "  " + one_line(difference.pointer)  # A key must not forge a line.
        yield f"    {left} {expected}"
        yield f"    {right} {actual}"
    if len(found) > most:
        yield f"  and {len(found) - most} more, which --json lists"
