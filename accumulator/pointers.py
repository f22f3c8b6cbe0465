"""Places in a JSON value, as reports name them."""

from collections.abc import Iterable


def to_pointer(path: Iterable[object]) -> str:
    """The JSON Pointer (RFC 6901) of a path."""
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)
