"""A model's text, made safe to print."""

import re

# What a terminal would obey or could not encode: controls, direction overrides, half pairs.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Text that stays text in a terminal. The escapes are JSON's, so JSON stays valid."""
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
