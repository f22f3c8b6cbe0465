"""Grade an adapter's answer to one case. Nothing here folds a stream or does I/O."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import msgspec

from accumulator.conformance.cases import Accepted, Case
from accumulator.conformance.waivers import (
    NO_WAIVERS,
    Waivers,
    is_added_default,
    is_added_null,
    is_users_data,
)
from accumulator.equivalence.difference import Difference, differences
from accumulator.fold.shapes import JSONObject

VerdictStatus = Literal["pass", "wrong", "crash", "skip"]

_KEYS = ("message", "error", "skip")
_WHY_NO_BODY = {
    "incomplete": "was cut off",
    "failed": "reports an error",
    "invalid": "is invalid",
}


@dataclass(frozen=True)
class Verdict:
    """How an answer fared."""

    status: VerdictStatus
    reason: str = ""  # It may quote the adapter, so it is not safe to print raw.
    nearest: Accepted | None = None  # The accepted answer that was given, or came closest.
    differences: tuple[Difference, ...] = ()  # From `nearest`, where both are bodies.
    waived: tuple[Difference, ...] = ()  # The further differences that do not count.
    body: JSONObject | None = None  # The one that was given, if it is wrong.
    cause: str = ""  # What went wrong, where the differences cannot tell.

    @property
    def only_added_nulls(self) -> bool:
        """Whether the answer would be exact without some keys whose value is null."""
        found = self.differences or self.waived
        return bool(found) and all(map(is_added_null, found))

    @property
    def only_added_defaults(self) -> bool:
        """Likewise, for nulls and zero values."""
        found = self.differences or self.waived
        return bool(found) and all(map(is_added_default, found))


def judge(case: Case, answer: object, waivers: Waivers = NO_WAIVERS) -> Verdict:
    """Grade `{"message": body}`, `{"error": text}` or `{"skip": reason}`; all else is a crash."""
    fields = answer if isinstance(answer, dict) else {}
    # Typed languages tend to write every key of their answer, the unused ones as null.
    match [key for key in _KEYS if fields.get(key) is not None]:
        case ["skip"]:
            return Verdict("skip", str(fields["skip"]))
        case ["error"]:
            return _judge_error(case, fields["error"])
        case ["message"] if isinstance(fields["message"], dict):
            return _judge_body(case, fields["message"], waivers)
        case ["message"]:
            return Verdict("crash", 'the answer\'s "message" must be a JSON object')
        case [] if "message" in fields:
            reason = "gave null, which is neither a message nor an error"
            return Verdict("wrong", reason, case.accepted[0], cause="Gives null")
    return Verdict("crash", 'an answer must hold exactly one of "message", "error" and "skip"')


def _judge_error(case: Case, error: object) -> Verdict:
    for accepted in case.accepted:
        if accepted.message is None:
            return Verdict("pass", nearest=accepted)
    return Verdict("wrong", f"refused a whole message: {error}", case.accepted[0])


def _judge_body(case: Case, body: JSONObject, waivers: Waivers) -> Verdict:
    misses = []
    for accepted in case.accepted:
        if accepted.message is not None:
            found = [one for one in differences(accepted.message, body) if not _is_same_time(one)]
            counted = tuple(one for one in found if not waivers.covering(one))
            waived = tuple(filter(waivers.covering, found))
            if not counted:
                return Verdict("pass", nearest=accepted, waived=waived)
            misses.append(Verdict("wrong", _summary(counted), accepted, counted, waived, body))
    nearest = min(misses, key=_distance, default=None)
    if nearest and (case.ending == "complete" or nearest.only_added_defaults):
        return nearest
    reason = f"gave a message for a stream that {_WHY_NO_BODY[case.ending]}"
    return Verdict("wrong", reason, case.accepted[0], body=body)


def _is_same_time(difference: Difference) -> bool:
    """A typed model parses the API's timestamps, and writes them again in its own way."""
    path, expected, actual = difference
    if not (path and str(path[-1]).endswith("_at")) or is_users_data(path):
        return False
    try:
        return msgspec.convert(expected, datetime) == msgspec.convert(actual, datetime)
    except msgspec.ValidationError:
        return False


def _distance(miss: Verdict) -> tuple[int, int]:
    """Lost or wrong data counts first, and added nulls and zero values only break a tie."""
    return sum(not is_added_default(found) for found in miss.differences), len(miss.differences)


def _summary(found: tuple[Difference, ...]) -> str:
    worst = min(found, key=is_added_default)
    return f"{worst} (and {len(found) - 1} more)" if found[1:] else str(worst)
