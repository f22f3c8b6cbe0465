import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accumulator.equivalence import ABSENT, differences
from tests.support import exact


@pytest.mark.parametrize(
    ("expected", "actual", "pointer", "kind"),
    [
        ({"a": 1}, {"a": 1.0}, "/a", "type"),
        ([[1]], [[True]], "/0/0", "type"),
        ([0], [None], "/0", "type"),
        ({"a": {}}, {"a": []}, "/a", "type"),
        ({"a": None}, {}, "/a", "missing"),
        ([1], [1, None], "/1", "added"),
        ([2**64], [2**64 + 1], "/0", "value"),
        (["a\nb"], ["a\r\nb"], "/0", "value"),
        (["\xe9"], ["e\u0301"], "/0", "value"),
        ({"a/b": {"~": {"": 1}}}, {"a/b": {"~": {"": 2}}}, "/a~1b/~0/", "value"),
        ({"__typename": 1}, {"__typename": 2}, "/__typename", "value"),
        ({"['\"]": 1}, {"['\"]": 2}, "/['\"]", "value"),
        (1, 2, "", "value"),
    ],
)
def test_one_difference(expected, actual, pointer, kind):
    assert [(d.pointer, d.kind) for d in differences(expected, actual)] == [(pointer, kind)]


def test_the_order_of_items_counts_and_that_of_keys_does_not():
    assert differences({"a": 1, "b": 2}, {"b": 2, "a": 1}) == []
    assert differences([1, 2], [2, 1]) == [((0,), 1, 2), ((1,), 2, 1)]


def test_long_values_are_shown_where_they_differ():
    [found] = differences("a" * 500 + " end" + "z" * 500, "a" * 500 + "end" + "z" * 500)
    expected, actual = found.shown()
    assert "aa end" in expected and "aaend" in actual and len(expected) < 100


def test_an_absent_side_is_not_reported_as_null():
    [found] = differences({"a": None}, {})
    assert found.to_json() == {"pointer": "/a", "kind": "missing", "expected": None}
    assert str(found) == "/a: expected null, got (absent)"


values = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 1.0, "", "1"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab0"), inner),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None)
@given(st.lists(values, max_size=3), st.lists(values, max_size=3))
def test_mending_each_difference_gives_the_other_value(expected, actual):
    found = differences(expected, actual)
    removals = [d for d in reversed(found) if d.actual is ABSENT]
    for (*way, last), _, value in [d for d in found if d.actual is not ABSENT] + removals:
        holder = expected
        for step in way:
            holder = holder[step]
        if value is ABSENT:
            del holder[last]
        elif isinstance(holder, list):
            holder[last : last + 1] = [value]
        else:
            holder[last] = value
    assert exact(expected) == exact(actual)


@pytest.mark.parametrize(
    ("expected", "actual", "shown"),
    [
        ("a b", "a\xa0b", ('"a b"', r'"a\u00a0b"')),
        ("\xe9", "e\u0301", (r'"\u00e9"', r'"e\u0301"')),
        ("a", "\ufeffa", ('"a"', r'"\ufeffa"')),
        ("ø", "å", ('"ø"', '"å"')),
    ],
)
def test_values_that_look_alike_are_shown_with_escapes(expected, actual, shown):
    assert differences(expected, actual)[0].shown() == shown
