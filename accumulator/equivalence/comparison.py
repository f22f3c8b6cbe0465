"""The verdict on one stream and its body."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from accumulator.equivalence.difference import Difference
from accumulator.equivalence.gaps import cache_counts, known_gaps
from accumulator.equivalence.masks import unmasked_differences
from accumulator.equivalence.shape import settled_differences
from accumulator.fold.errors import StreamError
from accumulator.reading.reader import Reader
from accumulator.sources import Source


@dataclass
class Comparison:
    """In each difference, `expected` is the body's value and `actual` the stream's."""

    differences: list[Difference] = field(default_factory=list)
    fault: StreamError | None = None  # Why the stream gave no body to compare.
    unstable: list[Difference] = field(default_factory=list)  # Between two unstreamed bodies.
    masked: list[str] = field(default_factory=list)  # Pointers.
    notes: list[str] = field(default_factory=list)
    at_temperature_zero: bool | None = None  # None where the request is not known.

    @property
    def verdict(self) -> Literal["equal", "differs", "inconclusive"]:
        if self.differences or self.fault:
            return "differs"
        return "inconclusive" if self.unstable else "equal"

    def to_json(self) -> dict[str, Any]:
        fault = self.fault and {
            "code": self.fault.code,
            "detail": self.fault.detail,
            "event_number": self.fault.event_number,
            "line": self.fault.line,
        }
        return {
            "verdict": self.verdict,
            "at_temperature_zero": self.at_temperature_zero,
            "differences": [found.to_json("body", "stream") for found in self.differences],
            "fault": fault,
            "unstable": [found.to_json("first", "second") for found in self.unstable],
            "masked": self.masked,
            "notes": self.notes,
        }


def compare(
    stream: Source, body: Mapping[str, Any], *, earlier: Mapping[str, Any] | None = None
) -> Comparison:
    """Fold `stream`, which is any source of `accumulate`, and hold it against `body`.

    `earlier` is another unstreamed answer to the same request, from before `body`. Where
    the two disagree, the stream is held only to what they have in common.
    """
    for given in body, {} if earlier is None else earlier:
        if not isinstance(given, Mapping):
            raise TypeError(f"a body must be a dict of its JSON, not {type(given).__name__}")
    unstable = [] if earlier is None else unmasked_differences(earlier, body)[0]
    reader = Reader()
    try:
        folded = reader.read(stream)
    except StreamError as fault:
        return Comparison(fault=fault, unstable=unstable)
    found, masked = unmasked_differences(body, folded)
    notes = [*known_gaps(found, folded), *_reservations(reader)]
    if unstable and not found and len(cache_counts(unstable)) == len(unstable):
        notes.append("The first call warmed a prompt cache; the stream equals the second body.")
        unstable = []
    elif unstable and earlier is not None:
        found = settled_differences(earlier, body, folded, unstable)
    return Comparison(found, unstable=unstable, masked=masked, notes=notes)


def _reservations(reader: Reader) -> Iterator[str]:
    """What the fold forgave, so that "equal" is not taken for "any client can read it"."""
    if reader.decoder.format and reader.clues.is_unstreamed:
        yield "The stream is an unstreamed body, so this shows nothing about streaming."
    elif codes := dict.fromkeys(deviation.code for deviation in reader.deviations):
        yield (
            f"The stream breaks the grammar, which a client may not forgive: {', '.join(codes)}."
            " `accumulator check` says where."
        )


def checked_body(value: Any) -> dict[str, Any]:
    """`value`, if it could be an unstreamed body. Otherwise raises a ValueError."""
    if not isinstance(value, dict) or not (value.get("type") == "message" or "content" in value):
        raise ValueError('the input is not a message: it has no "type": "message" or "content"')
    return value
