"""Text, values and places as reports show them. What a model wrote stays text."""

import json
import re
from collections.abc import Iterable

import msgspec

from accumulator.fold.effects import ValuePath

_LONGEST_KEY_SHOWN = 100
# What a terminal would obey or could not encode: controls, direction overrides, half pairs.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Text that stays text in a terminal. The escapes are JSON's, so JSON stays valid."""
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def one_line(text: str) -> str:
    """Like `printable`, for text that must not begin a line or a column of its own."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def json_text(value: object, *, in_one_line: bool = False) -> str:
    """A value as the commands print it."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    if not in_one_line:  # The `indent` of `json` is several times as slow.
        laid_out = msgspec.json.format(text.encode(errors="surrogatepass"), indent=2)
        text = laid_out.decode(errors="surrogatepass")
    return printable(text)


def to_pointer(path: Iterable[object]) -> str:
    """The JSON Pointer (RFC 6901) of a path."""
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def path_text(path: ValuePath) -> str:
    """A path as people write it: `rows[0].city`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{_shortened(step)}" for step in path)
    return "".join(steps).removeprefix(".")


def _shortened(key: str) -> str:
    """A key is written again for every value below it."""
    return key if len(key) <= _LONGEST_KEY_SHOWN else key[:_LONGEST_KEY_SHOWN] + "…"
