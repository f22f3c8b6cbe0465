"""Known reasons why a stream differs from its body though nothing is broken."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from accumulator.equivalence.difference import Difference
from accumulator.equivalence.masks import blocks
from accumulator.fold.grammar import CUTTING_STOP_REASONS

_CACHE_KEYS = ("cache_creation_input_tokens", "cache_read_input_tokens", "cache_creation")


def cache_counts(found: Sequence[Difference]) -> list[Difference]:
    """The differences that a prompt cache makes: it moves tokens out of `input_tokens`."""
    counts = [d for d in found if d.path[0] == "usage" and d.kind == "value"]
    cached = [d for d in counts if any(key in d.path for key in _CACHE_KEYS)]
    return cached and cached + [d for d in counts if d.path[-1] == "input_tokens"]


def known_gaps(found: Sequence[Difference], folded: Mapping[str, Any]) -> Iterator[str]:
    """A sentence for each known gap that these differences fall into."""
    if cache_counts(found):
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
