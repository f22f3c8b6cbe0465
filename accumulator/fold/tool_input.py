"""From the text of a tool's input to its value (rules 3 and 4)."""

import re
from contextlib import suppress

from accumulator.fold.shapes import JSONObject
from accumulator.fold.values import checked_copy, parse_json, standard_decoder

_SPACE = r"[ \t\n\r]*"
_OPENING = re.compile(_SPACE + r"\{" + _SPACE + '(?=")')
_COLON = re.compile(_SPACE + ":" + _SPACE)
_COMMA = re.compile(_SPACE + "," + _SPACE + '(?=")')
_END_OF_NUMBER = re.compile(r"[ \t\n\r,}]")


def parse_input(raw: str, max_depth: int) -> JSONObject | None:
    """The object that `raw` spells, or None. Nothing is ever repaired."""
    try:
        value = checked_copy(parse_json(raw), max_depth)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def whole_members(raw: str, max_depth: int) -> JSONObject:
    """The top-level members of a cut-off object that had wholly arrived."""
    members = {}
    separator = _OPENING.match(raw)
    with suppress(ValueError):  # The first key or value that does not parse is the cut one.
        while separator:
            key, end = standard_decoder.raw_decode(raw, separator.end())
            if not (colon := _COLON.match(raw, end)):
                break
            value, end = standard_decoder.raw_decode(raw, colon.end())
            if raw[end - 1].isdigit() and not _END_OF_NUMBER.match(raw, end):
                break  # 64 may be the beginning of 644.
            members[key] = value
            separator = _COMMA.match(raw, end)
    checked: JSONObject = checked_copy(members, max_depth)
    return checked


def invalid_input(call: JSONObject) -> str | None:
    """The raw text, if the fold found this call's input unfinished or no JSON object."""
    value = call.get("input")
    raw = value.get("INVALID_JSON") if isinstance(value, dict) and len(value) == 1 else None
    return raw if isinstance(raw, str) else None
