"""The differences that a user may choose to overlook."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from accumulator.equivalence.difference import ABSENT, Difference
from accumulator.fold.effects import ValuePath

# In a tool's input or a schema nothing is a matter of form: a null there is an argument.
USERS_DATA = ("input", "input_schema", "schema")

_ZERO_TIME = "0001-01-01T00:00:00Z"  # As Go writes it.


@dataclass(frozen=True)
class Waivers:
    """`nulls` overlooks added nulls, and `defaults` those and added zero values.

    `ignored` holds JSON Pointers, in which `*` stands for any index or key.
    """

    nulls: bool = False
    defaults: bool = False
    ignored: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for pointer in self.ignored:
            if not pointer.startswith("/") or pointer.endswith("/"):
                raise ValueError(f"{pointer!r} is no pointer such as /usage or /content/*/caller")

    def names(self) -> Iterator[str]:
        """Each waiver, as reports name it."""
        if self.nulls or self.defaults:
            yield "added nulls"
        if self.defaults:
            yield "added zero values"
        yield from self.ignored

    def covering(self, difference: Difference) -> str | None:
        """The name of the waiver that overlooks this, if one does."""
        if (self.nulls or self.defaults) and is_added_null(difference):
            return "added nulls"
        if self.defaults and is_added_default(difference):
            return "added zero values"
        return next((one for one in self.ignored if _is_within(difference.pointer, one)), None)


NO_WAIVERS = Waivers()


def is_added_null(difference: Difference) -> bool:
    """Whether this is a null under a key that should be absent, as typed models add them."""
    return difference.actual is None and is_added_default(difference)


def is_added_default(difference: Difference) -> bool:
    """Whether a field that the stream left absent or null has been given a zero value."""
    path, expected, actual = difference
    is_field = bool(path) and isinstance(path[-1], str) and not is_users_data(path)
    return is_field and (expected is ABSENT or expected is None) and _is_zero(actual)


def is_users_data(path: ValuePath) -> bool:
    return any(key in USERS_DATA for key in path[:-1])


def _is_zero(value: Any) -> bool:
    if isinstance(value, dict):  # A struct that was never filled in.
        return all(map(_is_zero, value.values()))
    return not value or value == _ZERO_TIME


def _is_within(pointer: str, pattern: str) -> bool:
    steps, wanted = pointer.split("/"), pattern.split("/")
    return len(steps) >= len(wanted) and all(
        one in ("*", step) for one, step in zip(wanted, steps, strict=False)
    )
