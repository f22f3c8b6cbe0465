"""A growing JSON value, kept so that every earlier state of it can still be built.

Nothing here is ever overwritten, only appended to. So a state is no more than a few lengths,
and costs nothing until it is read.
"""

from io import StringIO
from typing import Any

import msgspec

from accumulator.fold.effects import ValuePath
from accumulator.fold.shapes import JSONObject


class Container:
    """An object or array that is being read."""

    __slots__ = ("is_object", "keys", "parent", "path", "position", "values")

    def __init__(self, parent: "Container | None", is_object: bool) -> None:
        self.parent = parent
        self.is_object = is_object
        self.path: ValuePath = parent.next_path() if parent else ()
        self.position: int = len(parent.values) if parent else 0
        self.keys: list[str] = []
        self.values: list[Any] = []  # Only those that are whole.

    def next_path(self) -> ValuePath:
        return (*self.path, self.keys[-1] if self.is_object else len(self.values))

    def holding(self, values: list[Any]) -> Any:
        return dict(zip(self.keys, values, strict=False)) if self.is_object else values


class Growth(msgspec.Struct, frozen=True):
    """`piece` is appended to the string at `path`, or else is the new value there."""

    path: ValuePath
    piece: Any
    appends: bool
    # How far the value had come: the innermost open container, and the open string if any.
    container: Container
    member_count: int
    string: StringIO | None = None
    string_length: int = 0

    def preview(self) -> JSONObject:
        """The whole value just after this growth, as a new copy."""
        unfinished = [self.string.getvalue()[: self.string_length]] if self.string else []
        container: Container | None = self.container
        count = self.member_count
        while container:
            unfinished = [container.holding(container.values[:count] + unfinished)]
            count, container = container.position, container.parent
        copy: JSONObject = msgspec.to_builtins(unfinished[0])
        return copy
