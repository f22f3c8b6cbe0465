"""The verdict on one stream and its body."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from accumulator.equivalence.difference import Difference
from accumulator.equivalence.masks import blocks, unmasked_differences
from accumulator.equivalence.shape import settled_differences
from accumulator.fold.errors import StreamError
from accumulator.fold.grammar import CUTTING_STOP_REASONS
from accumulator.reading.reader import Reader
from accumulator.sources import Source

_CACHE_KEYS = ("cache_creation_input_tokens", "cache_read_input_tokens", "cache_creation")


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
    notes = [*_known_gaps(found, folded), *_reservations(reader)]
    if unstable and not found and len(_cache_counts(unstable)) == len(unstable):
        notes.append("The first call warmed a prompt cache; the stream equals the second body.")
        unstable = []
    elif unstable and earlier is not None:
        found = settled_differences(earlier, body, folded, unstable)
    return Comparison(found, unstable=unstable, masked=masked, notes=notes)


def _cache_counts(found: Sequence[Difference]) -> list[Difference]:
    """The differences that a prompt cache makes: it moves tokens out of `input_tokens`."""
    counts = [d for d in found if d.path[0] == "usage" and d.kind == "value"]
    cached = [d for d in counts if any(key in d.path for key in _CACHE_KEYS)]
    return cached and cached + [d for d in counts if d.path[-1] == "input_tokens"]


def _known_gaps(found: Sequence[Difference], folded: Mapping[str, Any]) -> Iterator[str]:
    """Known reasons why a stream differs from its body though nothing is broken."""
    if _cache_counts(found):
        yield (
            "Cache counts depend on the calls that came before: one writes the prompt cache"
            " and the next reads it."
        )
    kinds = [block.get("type") for block in blocks(folded)]
    in_content = [d.path for d in found if d.path[0] == "content"]
    if in_content and "fallback" in kinds[1:] and kinds[0] != "fallback":
        yield (
            "After a fallback in mid-output, a stream keeps what the first model had written,"
            " and an unstreamed body drops it."
        )
    last_input = ("content", len(kinds) - 1, "input")
    was_cut = folded.get("stop_reason") in CUTTING_STOP_REASONS
    if was_cut and any(path[:3] == last_input for path in in_content):
        yield (
            "A token limit cut this tool call. The fold keeps the members that had wholly"
            " arrived; servers differ in what their bodies keep."
        )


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
