"""Where two JSON values differ. Types count: 1 is not 1.0 or true, and null is not absent."""

import json
from collections.abc import Iterator
from enum import Enum
from itertools import takewhile, zip_longest
from operator import eq
from typing import Any, Literal, NamedTuple
from unicodedata import category, normalize

from accumulator.fold.effects import ValuePath
from accumulator.fold.values import is_same
from accumulator.wire.display import to_pointer

_canonical = json.JSONEncoder(sort_keys=True).encode

_SHOWN, _CONTEXT = 80, 30  # Characters of a value, and of them before the first that differs.


class Absent(Enum):
    ABSENT = "absent"


ABSENT = Absent.ABSENT


class Difference(NamedTuple):
    """One place with both of its values. `ABSENT` stands for a missing key or item."""

    path: ValuePath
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
    # Python takes 1 for 1.0 and for True, but JSON spells them differently.
    if expected == actual and _canonical(expected) == _canonical(actual):
        return []  # The usual case, which needs no walk.
    return list(_walk((), expected, actual))


def _walk(path: ValuePath, expected: Any, actual: Any) -> Iterator[Difference]:
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key in sorted(expected.keys() | actual.keys()):
            yield from _walk((*path, key), expected.get(key, ABSENT), actual.get(key, ABSENT))
    elif isinstance(expected, list) and isinstance(actual, list):
        for position, pair in enumerate(zip_longest(expected, actual, fillvalue=ABSENT)):
            yield from _walk((*path, position), *pair)
    elif not is_same(expected, actual):
        yield Difference(path, expected, actual)


def _spelled(value: Any) -> str:
    return "(absent)" if value is ABSENT else json.dumps(value, ensure_ascii=False)


def _as_seen(text: str) -> str:
    invisible = {ord(character): None for character in set(text) if category(character) == "Cf"}
    return normalize("NFKC", text.translate(invisible))


def _excerpt(text: str, start: int) -> str:
    end = start + _SHOWN
    return "…" * (start > 0) + text[start:end] + "…" * (end < len(text))
