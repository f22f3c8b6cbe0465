"""Strings and JSON values, weighted toward those that accumulators get wrong."""

from functools import cache
from typing import Any

from hypothesis import strategies as st

from accumulator.fold.shapes import JSONObject

_AWKWARD = [
    *' \t\n\r"\\/{}[],:',
    *"é字😀\u0301\x00\x7f",
    *"\x0b\x1c\x85\u2028\ufeff",  # Line ends to `str.splitlines`, and a BOM.
    "\r\n",
    "\n\ndata: ",
    "\\u00e9",
    "[DONE]",
    "word ",
]
_WORDS = st.text(st.characters(codec="utf-8"), max_size=12)
_PROTOCOL_KEYS = ["type", "id", "index", "text", "input", "content", "partial_json", "error"]
_SAFE_INTEGER = 2**53 - 1

counts = st.integers(0, 200_000)
tokens = st.text("ABCxyz019", min_size=4, max_size=12)
names = st.sampled_from(["find", "get_weather", "edit-file"])
models = st.sampled_from(["claude-sonnet-4-6", "claude-haiku-4-5", "claude-opus-4-6"])


@cache
def texts(anthropic_only: bool) -> st.SearchStrategy[str]:
    # A letter stands between halves of surrogate pairs, which JSON would otherwise join.
    halves = [] if anthropic_only else ["\ud83dx", "x\ude00"]
    awkward = st.lists(st.sampled_from(_AWKWARD + halves), max_size=12).map("".join)
    return _WORDS | awkward


@cache
def json_values(anthropic_only: bool) -> st.SearchStrategy[Any]:
    if anthropic_only:  # Numbers that every language reads and writes back unchanged.
        integers = st.integers(-_SAFE_INTEGER, _SAFE_INTEGER)
        floats = st.integers(-9999, 9999).map(lambda n: n + 0.25)
    else:
        integers = st.integers() | st.sampled_from([2**53 + 1, 2**64, -(10**40)])
        floats = st.floats(allow_nan=False, allow_infinity=False)
    scalars = st.one_of(st.none(), st.booleans(), integers, floats, texts(anthropic_only))
    values = scalars
    for _ in range(2):
        members = st.dictionaries(_keys(anthropic_only), values, max_size=2)
        values = st.one_of(scalars, st.lists(values, max_size=3), members)
    return values


@cache
def json_objects(anthropic_only: bool) -> st.SearchStrategy[JSONObject]:
    return st.dictionaries(_keys(anthropic_only), json_values(anthropic_only), max_size=3)


def _keys(anthropic_only: bool) -> st.SearchStrategy[str]:
    return st.sampled_from(_PROTOCOL_KEYS) | texts(anthropic_only)


def shaped(template: Any) -> st.SearchStrategy[Any]:
    """Values like `template`, with its strategies drawn. A key that ends in `?` may be absent."""
    if isinstance(template, st.SearchStrategy):
        return template
    if isinstance(template, list):
        return st.tuples(*map(shaped, template)).map(list)
    if isinstance(template, dict):
        return st.fixed_dictionaries(
            {key: shaped(value) for key, value in template.items() if not key.endswith("?")},
            optional={key[:-1]: shaped(value) for key, value in template.items() if key[-1] == "?"},
        )
    return st.just(template)


def either(*templates: Any) -> st.SearchStrategy[Any]:
    return st.one_of(*map(shaped, templates))
