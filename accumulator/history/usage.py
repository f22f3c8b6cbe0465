"""The tokens that a conversation has used."""

from collections.abc import Iterable

from accumulator.fold.shapes import JSONObject
from accumulator.history.turn import Turn


def total_usage(turns: Iterable[Turn]) -> JSONObject:
    """Each counter of `usage`, summed over all responses, those that were never sent too."""
    total: JSONObject = {"input_tokens": 0, "output_tokens": 0}
    for turn in turns:
        if isinstance(usage := turn.message.get("usage"), dict):
            # The top level leaves out compaction, advisors and declined models; these do not.
            by_iteration: JSONObject = {}
            if isinstance(iterations := usage.get("iterations"), list):
                for iteration in iterations:
                    _add(by_iteration, iteration if isinstance(iteration, dict) else {})
            _add(total, usage | by_iteration)
    return total


def _add(total: JSONObject, counters: JSONObject) -> None:
    for key, value in counters.items():
        if type(value) is int and type(total.setdefault(key, 0)) is int:
            total[key] += value
        elif isinstance(value, dict) and isinstance(total.setdefault(key, {}), dict):
            _add(total[key], value)
