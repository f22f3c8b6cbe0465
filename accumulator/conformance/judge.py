"""Grade an adapter's answer to one case. Nothing here folds a stream or does I/O."""

from dataclasses import dataclass
from typing import Literal

from accumulator.conformance.cases import Accepted, Case
from accumulator.equivalence.difference import Difference, differences
from accumulator.fold.shapes import JSONObject

Status = Literal["pass", "wrong", "crash", "skip"]

_KEYS = ("message", "error", "skip")
_WHY_NO_BODY = {
    "incomplete": "was cut off",
    "failed": "reports an error",
    "invalid": "is invalid",
}


@dataclass(frozen=True)
class Verdict:
    """How an answer fared."""

    status: Status
    reason: str = ""  # One line. It may quote the adapter, so it is not safe to print raw.
    nearest: Accepted | None = None  # The accepted answer that was given, or came closest.
    differences: tuple[Difference, ...] = ()  # From `nearest`, where both are bodies.

    @property
    def only_added_nulls(self) -> bool:
        """Whether the answer is wrong, but would pass without some keys whose value is null."""
        return bool(self.differences) and all(map(is_added_null, self.differences))


def judge(case: Case, answer: object) -> Verdict:
    """Grade `{"message": body}`, `{"error": text}` or `{"skip": reason}`; all else is a crash."""
    # Typed languages tend to write every key of their answer, the unused ones as null.
    keys = [key for key in _KEYS if isinstance(answer, dict) and answer.get(key) is not None]
    if not isinstance(answer, dict) or len(keys) != 1:
        return Verdict("crash", 'an answer must hold exactly one of "message", "error" and "skip"')
    if keys == ["skip"]:
        return Verdict("skip", str(answer["skip"]))
    if keys == ["error"]:
        return _judge_error(case, answer["error"])
    if not isinstance(answer["message"], dict):
        return Verdict("crash", 'the answer\'s "message" must be a JSON object')
    return _judge_body(case, answer["message"])


def is_added_null(difference: Difference) -> bool:
    """Whether this is a null under a key that should be absent, as typed models add them."""
    path = difference.path
    # A null among a tool's arguments is no matter of form: the tool would be run with it.
    is_argument = path[:1] == ("content",) and path[2:3] == ("input",) and len(path) > 3
    is_null = difference.kind == "added" and difference.actual is None
    return is_null and isinstance(path[-1], str) and not is_argument


def _judge_error(case: Case, error: object) -> Verdict:
    for accepted in case.accepted:
        if accepted.message is None:
            return Verdict("pass", nearest=accepted)
    return Verdict("wrong", f"refused a whole message: {error}", case.accepted[0])


def _judge_body(case: Case, body: JSONObject) -> Verdict:
    misses = []
    for accepted in case.accepted:
        if accepted.message is not None:
            found = tuple(differences(accepted.message, body))
            if not found:
                return Verdict("pass", nearest=accepted)
            misses.append(Verdict("wrong", _summary(found), accepted, found))
    nearest = min(misses, key=_distance, default=None)
    if nearest and (case.ending == "complete" or nearest.only_added_nulls):
        return nearest
    reason = f"gave a message for a stream that {_WHY_NO_BODY[case.ending]}"
    return Verdict("wrong", reason, case.accepted[0])


def _distance(miss: Verdict) -> tuple[int, int]:
    """Lost or wrong data counts first, and added nulls only break a tie."""
    return sum(not is_added_null(found) for found in miss.differences), len(miss.differences)


def _summary(found: tuple[Difference, ...]) -> str:
    worst = min(found, key=is_added_null)
    return f"{worst} (and {len(found) - 1} more)" if found[1:] else str(worst)
