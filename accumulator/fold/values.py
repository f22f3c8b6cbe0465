"""JSON values: parsed exactly, copied within a depth limit, and checked for their type."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from accumulator.fold.errors import InvalidStream

T = TypeVar("T")

MAX_DEPTH = 200
MAX_MESSAGE_BYTES = 128 * 1024 * 1024

SURROGATE = re.compile("[\ud800-\udfff]")

_SCALARS = frozenset({str, int, bool, type(None)})
_TYPE_NAMES = {dict: "an object", list: "an array", str: "a string", int: "an integer"}


def _finite(number: str | float) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(f"{number} is not a number that JSON can hold")
    return value


# Quick, but it refuses half a surrogate pair, which JSON allows. `parse_json` takes that too.
parse_plain_json = msgspec.json.Decoder().decode
standard_decoder = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def parse_json(data: bytes | bytearray | str) -> Any:
    """Parse strictly. Raises ValueError if `data` is not JSON."""
    try:
        try:
            return parse_plain_json(data)
        except ValueError:
            text = data if isinstance(data, str) else data.decode("utf-8", "surrogatepass")
            return standard_decoder.decode(text)
    except RecursionError:
        raise too_deep() from None


def encode_json(value: object) -> bytes:
    """Compact JSON that `parse_json` reads back as it was."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # Half of a surrogate pair can only be written as an escape.
        return json.dumps(value, separators=(",", ":")).encode()


def measured_copy(value: Any, levels: int) -> tuple[Any, int]:
    """`checked_copy`, and the size of the value's JSON."""
    try:
        data = msgspec.json.encode(value)
        # What is too short to be deep, and comes back from JSON as it was, has passed the checks.
        is_shallow = len(data) <= 2 * levels or data.count(b"{") + data.count(b"[") <= levels
        if is_shallow and (copy := parse_plain_json(data)) == value:
            return copy, len(data)
    except (TypeError, ValueError, RecursionError):
        pass
    copy = checked_copy(value, levels)
    return copy, len(encode_json(copy))


def checked_copy(value: Any, levels: int) -> Any:
    """A deep copy of a value from outside, which must be JSON of at most `levels` levels."""
    if type(value) is float and math.isfinite(value):
        return value
    if not isinstance(value, (dict, list, tuple, Mapping)):
        return _checked_scalar(value)
    if levels < 1:
        raise too_deep()
    if isinstance(value, (list, tuple)):
        return [one if type(one) in _SCALARS else checked_copy(one, levels - 1) for one in value]
    copy = dict(value)
    for key, member in copy.items():
        if not isinstance(key, str):
            raise InvalidStream("not_json", f"the key {key!r:.60} is not a string")
        if type(member) not in _SCALARS:
            copy[key] = checked_copy(member, levels - 1)
    return copy


def _checked_scalar(value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False))  # A subclass becomes its base.
    except (TypeError, ValueError):
        raise InvalidStream("not_json", f"{value!r:.60} is not a JSON value") from None


def is_same(one: Any, other: Any) -> bool:
    """Python takes 1, 1.0 and true for equal; JSON does not."""
    return bool(one == other) and repr(one) == repr(other)


def too_deep() -> InvalidStream:
    return InvalidStream("too_deep", "the JSON is nested more deeply than the limit, max_depth")


def required(holder: Mapping[str, Any], key: str, kind: type[T]) -> T:
    """The value at `key`, which must be of this kind."""
    value = holder.get(key)
    if isinstance(value, kind) and type(value) is not bool:
        return value
    found = f"{json.dumps(value):.60}" if key in holder else "missing"
    raise InvalidStream("wrong_type", f"{key!r} must be {_TYPE_NAMES[kind]}, but is {found}")


def optional(holder: Mapping[str, Any], key: str, kind: type[T]) -> T | None:
    """The value at `key`, which must be of this kind, null or absent."""
    value = holder.get(key)
    return value if value is None or type(value) is kind else required(holder, key, kind)


# A JavaScript server may cut a string between the two UTF-16 halves of a character. All care for
# such halves is here: `parse_json` and `encode_json` carry them, and these two join them.


def whole_characters(text: str) -> tuple[str, str]:
    """A growing text with its pairs joined, and apart from it a last half that awaits its other."""
    if text.isascii():
        return text, ""
    try:
        text.encode()
    except UnicodeEncodeError:
        text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")
    return (text[:-1], text[-1]) if "\ud800" <= text[-1] <= "\udbff" else (text, "")


def continuation(before: str, piece: str) -> str:
    """The whole characters that a text gains when `piece` follows `before`."""
    if (before.isascii() or before[-1] < "\ud800") and (piece.isascii() or piece.isprintable()):
        return piece  # Those are the quickest tests for there being no half.
    return whole_characters(whole_characters(before[-1:])[1] + piece)[0]
