"""What can still be held against a stream when the server gave two different bodies.

A difference counts only if the stream has it with both bodies, and if another sample of
the model could not explain it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from accumulator.equivalence.difference import ABSENT, Difference, differences
from accumulator.equivalence.masks import blocks, unmasked_differences

Body = Mapping[str, Any]

_PEERS = 8  # So many blocks of a type stand for all, which keeps the time linear.


def settled_differences(
    first: Body, second: Body, folded: Body, unstable: Sequence[Difference]
) -> list[Difference]:
    """The differences from `second` that `unstable`, between the bodies, leaves standing."""
    was_resampled = any(difference.path[0] == "content" for difference in unstable)
    varying = {difference.path for difference in unstable}

    def against(body: Body) -> Iterator[Difference]:
        kinds, folded_kinds = _kinds(body), _kinds(folded)
        has_other_stop = body.get("stop_reason") != folded.get("stop_reason")
        for difference in unmasked_differences(body, folded)[0]:
            may_vary = (difference.kind == "value" and difference.path in varying) or (
                was_resampled
                and _follows_the_sample(difference, kinds, folded_kinds, has_other_stop)
            )
            # No sample is written in no tokens; gateways often lose this count.
            is_uncounted = difference.path == ("usage", "output_tokens") and difference.actual == 0
            if not may_vary or (is_uncounted and folded_kinds):
                yield difference

    found = _common([list(against(second)), list(against(first))])
    if was_resampled:
        found += _block_shapes([*blocks(second), *blocks(first)], folded)
    return sorted(found, key=lambda difference: difference.path)


def _kinds(body: Body) -> set[str]:
    return {str(block.get("type")) for block in blocks(body)}


def _follows_the_sample(
    difference: Difference, kinds: set[str], folded_kinds: set[str], has_other_stop: bool
) -> bool:
    """Whether a difference may come of the model's having written something else."""
    match difference.path:
        case ("content", _, *_) | ("incomplete_content" | "stop_details", _, *_):
            return True
        case ("stop_reason" | "stop_sequence" | "stop_details",) if difference.kind == "type":
            return has_other_stop
        case ("usage", _) if isinstance(difference.expected, str):  # Such as the service tier.
            return False
        case ("usage", "input_tokens") if difference.kind == "value":
            return any(kind.endswith("_tool_result") for kind in kinds | folded_kinds)
        case ("stop_reason" | "stop_sequence",) | ("usage" | "container", *_) if (
            difference.kind == "value"
        ):
            return True
        case ("usage", "iterations", _, *_) | ("context_management", _, *_):
            return True
        case ("container",) | ("usage", "server_tool_use" | "iterations"):
            return ("server_tool_use" in kinds) != ("server_tool_use" in folded_kinds)
    return False


def _block_shapes(known: list[dict[str, Any]], folded: Body) -> Iterator[Difference]:
    """Blocks may have moved, so each is held against the bodies' blocks of its own type."""
    peers = defaultdict(list)
    for block in known:
        peers[str(block.get("type"))].append(block)
    for index, block in enumerate(blocks(folded)):
        found = [
            list(filter(_is_of_shape, differences(peer, block)))
            for peer in peers[str(block.get("type"))][:_PEERS]
        ]
        for difference in _common(found):
            yield difference._replace(path=("content", index, *difference.path))


def _is_of_shape(difference: Difference) -> bool:
    path, expected, actual = difference
    match path:
        case ("citations",):  # The model chooses whether to cite, but not how "none" is spelled.
            return all(side in (None, [], ABSENT) for side in (expected, actual))
        case ("signature",) if difference.kind == "value":
            return not (expected and actual)
        case (_,):
            return difference.kind != "value"
    return difference.kind == "type" and expected == actual  # Such as 1 against 1.0.


def _common(findings: Sequence[list[Difference]]) -> list[Difference]:
    """Those of the first list whose place is in every list."""
    places = [{difference.path for difference in found} for found in findings]
    return [d for found in findings[:1] for d in found if all(d.path in p for p in places)]
