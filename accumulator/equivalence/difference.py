"""Where two JSON values differ. Types count: 1 is not 1.0 or true, and null is not absent."""

import json
from enum import Enum
from itertools import takewhile
from operator import eq
from typing import Any, Literal, NamedTuple
from unicodedata import category, normalize

from accumulator.wire.display import to_pointer

Path = tuple[str | int, ...]

_canonical = json.JSONEncoder(sort_keys=True).encode

_SHOWN, _CONTEXT = 80, 30  # Characters of a value, and of them before the first that differs.


class Absent(Enum):
    ABSENT = "absent"


ABSENT = Absent.ABSENT


class Difference(NamedTuple):
    """One place with both of its values. `ABSENT` stands for a missing key or item."""

    path: Path
    expected: Any
    actual: Any

    @property
    def pointer(self) -> str:
        return to_pointer(self.path)

    @property
    def kind(self) -> Literal["missing", "added", "type", "value"]:
        if self.actual is ABSENT:
            return "missing"
        if self.expected is ABSENT:
            return "added"
        return "value" if type(self.expected) is type(self.actual) else "type"

    def shown(self) -> tuple[str, str]:
        """Both values as short JSON. Long ones are cut to the part where they begin to differ."""
        expected, actual = _spelled(self.expected), _spelled(self.actual)
        if _as_seen(expected) == _as_seen(actual):  # Such as a no-break space, or a split accent.
            expected, actual = json.dumps(self.expected), json.dumps(self.actual)
        start = 0
        if max(len(expected), len(actual)) > _SHOWN:
            shared = sum(takewhile(bool, map(eq, expected, actual)))
            start = max(0, shared - _CONTEXT)
        return _excerpt(expected, start), _excerpt(actual, start)

    def to_json(self, expected: str = "expected", actual: str = "actual") -> dict[str, Any]:
        """For a report, with the two sides under these names. An absent side has no key."""
        sides = {expected: self.expected, actual: self.actual}
        present = {name: value for name, value in sides.items() if value is not ABSENT}
        return {"pointer": self.pointer, "kind": self.kind} | present

    def __str__(self) -> str:
        expected, actual = self.shown()
        return f"{self.pointer or '(root)'}: expected {expected}, got {actual}"


def differences(expected: Any, actual: Any) -> list[Difference]:
    """Every place where two JSON values differ, sorted by place. Key order does not count."""
    if _is_same(expected, actual):
        return []  # The usual case, and far quicker than loading deepdiff.
    from deepdiff import DeepDiff
    from deepdiff.helper import notpresent

    shortcuts = _Shortcuts()
    tree = DeepDiff(
        expected,
        actual,
        view="tree",
        zip_ordered_iterables=True,
        threshold_to_diff_deeper=0,
        ignore_private_variables=False,  # Or it would skip keys such as "__typename".
        custom_operators=[shortcuts],
    )
    found = [
        Difference(
            tuple(level.path(output_format="list")),
            ABSENT if level.t1 is notpresent else level.t1,
            ABSENT if level.t2 is notpresent else level.t2,
        )
        for levels in tree.values()
        for level in levels
    ]
    return sorted(found + shortcuts.changed, key=lambda difference: difference.path)


class _Shortcuts:
    """Spares deepdiff a walk through equal parts, and a quadratic line diff of two texts."""

    def __init__(self) -> None:
        # Kept here, since deepdiff's own record of each would hold a copy of all its ancestors.
        self.changed: list[Difference] = []

    def match(self, level: Any) -> bool:
        return True

    def give_up_diffing(self, level: Any, diff_instance: Any) -> bool:
        if _is_same(level.t1, level.t2):
            return True
        if isinstance(level.t1, (dict, list)):
            return False
        self.changed.append(Difference(tuple(level.path(output_format="list")), level.t1, level.t2))
        return True


def _is_same(one: Any, other: Any) -> bool:
    # Python takes 1 for 1.0 and for True, but JSON spells them differently.
    return one == other and _canonical(one) == _canonical(other)


def _spelled(value: Any) -> str:
    return "(absent)" if value is ABSENT else json.dumps(value, ensure_ascii=False)


def _as_seen(text: str) -> str:
    invisible = {ord(character): None for character in set(text) if category(character) == "Cf"}
    return normalize("NFKC", text.translate(invisible))


def _excerpt(text: str, start: int) -> str:
    end = start + _SHOWN
    return "…" * (start > 0) + text[start:end] + "…" * (end < len(text))
