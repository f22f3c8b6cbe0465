"""The tokens that a conversation has used."""

from collections.abc import Iterable
from typing import Any

from accumulator.fold.shapes import JSONObject
from accumulator.history.turn import Turn, as_turns

UsageByModel = dict[str, JSONObject]

_NO_MODEL = "unknown"


def total_usage(turns: Iterable[Any]) -> JSONObject:
    """Each counter of `usage`, summed over `Turn`s or bodies, those that were never sent too."""
    return over_all_models(add_usage({}, as_turns(turns, copy=False)))


def over_all_models(by_model: UsageByModel) -> JSONObject:
    total = _nothing()
    for usage in by_model.values():
        add_counters(total, usage)
    return total


def add_usage(total: UsageByModel, turns: Iterable[Turn]) -> UsageByModel:
    for turn in turns:
        if not isinstance(usage := turn.message.get("usage"), dict):
            continue
        model = _model(turn.message, _NO_MODEL)
        # The top level leaves out compaction, advisors and declined models; iterations do not.
        if isinstance(iterations := usage.get("iterations"), list):
            counted: JSONObject = {}
            for iteration in filter(lambda one: isinstance(one, dict), iterations):
                add_counters(total.setdefault(_model(iteration, model), _nothing()), iteration)
                add_counters(counted, iteration)
            usage = {key: value for key, value in usage.items() if key not in counted}
        add_counters(total.setdefault(model, _nothing()), usage)
    return total


def add_counters(total: JSONObject, counters: JSONObject) -> None:
    for key, value in counters.items():
        if type(value) is int and type(total.setdefault(key, 0)) is int:
            total[key] += value
        elif isinstance(value, dict) and isinstance(total.setdefault(key, {}), dict):
            add_counters(total[key], value)


def _model(holder: JSONObject, default: str) -> str:
    return model if isinstance(model := holder.get("model"), str) and model else default


def _nothing() -> JSONObject:
    return {"input_tokens": 0, "output_tokens": 0}
