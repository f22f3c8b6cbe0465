"""The five promises of `accumulator.live.preview`, against the standard library's parser."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accumulator.live.preview import PreviewParser
from tests.live.support import grown
from tests.support import exact

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=120)

strings = st.text('ab "\\/\n\t\x00{}[],:ø東😀\u2028', max_size=6)
scalars = st.none() | st.booleans() | st.integers() | strings
scalars |= st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(strings, inner, max_size=3),
    max_leaves=8,
)
objects = st.builds(
    json.dumps,
    st.dictionaries(strings, values, max_size=4),
    ensure_ascii=st.booleans(),
    indent=st.sampled_from([None, 0, "\t", "\r "]),
    separators=st.sampled_from([(",", ":"), (" , ", " : ")]),
)
TOKENS = [*'{}[],:" \\-.e0\n', '"a"', '"b":', "12", "true", "nul", "NaN", r"\ud83d", r"\ude00"]


@st.composite
def damaged(draw):
    text = draw(objects)
    at = draw(st.integers(0, len(text)))
    junk = "".join(draw(st.lists(st.sampled_from(TOKENS), max_size=3)))
    return text[:at] + junk + text[at + draw(st.integers(0, 2)) :]


@st.composite
def split(draw, texts):
    text = draw(texts)
    cuts = draw(st.lists(st.integers(0, len(text)), max_size=12) | st.just(range(len(text))))
    return [text[a:b] for a, b in pairwise([0, *sorted(cuts), len(text)])]


def growths(fragments, parser=None):
    parser = parser or PreviewParser()
    return (growth for fragment in fragments for growth in parser.feed(fragment))


def last_preview(fragments, **options):
    parser = PreviewParser(**options)
    seen = list(growths(fragments, parser))
    return exact(seen[-1].preview() if seen else None), parser.is_broken


def is_beginning_of(part, whole):
    """Only the last member may be unfinished, and only a string or a container can be."""
    if type(part) is not type(whole):
        return False
    if isinstance(part, str):
        return whole.startswith(part)
    if isinstance(part, dict):
        are_keys_whole = list(part) == list(whole)[: len(part)]
        return are_keys_whole and is_beginning_of([*part.values()], [*whole.values()])
    if isinstance(part, list) and part:
        last = len(part) - 1
        is_settled = last < len(whole) and exact(part[:last]) == exact(whole[:last])
        return is_settled and is_beginning_of(part[last], whole[last])
    return part == [] or part == whole


@seeded
@given(split(objects))
def test_previews_only_grow_show_no_halves_and_end_in_the_strict_parse(fragments):
    whole = json.loads("".join(fragments))
    previews = [growth.preview() for growth in growths(fragments)]
    assert all(is_beginning_of(earlier, later) for earlier, later in pairwise(previews))
    assert exact(previews[-1]) == exact(whole)


@seeded
@given(split(objects | damaged()))
def test_a_preview_is_what_grew_and_is_the_same_whenever_it_is_read(fragments):
    value, kept = None, []
    for growth in growths(fragments):
        value = grown(value, growth)
        kept.append((growth, growth.preview(), exact(value)))
        for member in (spoilt := growth.preview()).values():
            if isinstance(member, (dict, list)):
                member.clear()
        spoilt.clear()
    for growth, read_at_once, expected in kept:
        assert exact(read_at_once) == exact(growth.preview()) == expected


@settings(seeded, max_examples=300)
@given(split(damaged()))
def test_the_split_does_not_matter_and_only_what_is_no_object_breaks(fragments):
    text = "".join(fragments)
    assert last_preview(fragments) == last_preview([text])
    try:
        whole = json.loads(text)
        json.dumps(whole, allow_nan=False)
    except ValueError:
        whole = None
    if isinstance(whole, dict):
        assert last_preview(fragments) == (exact(whole), False)
    else:  # It is broken, or cut short; no JSON text goes on with a control character.
        assert last_preview([*fragments, "\0"])[1]


@pytest.mark.parametrize(
    ("text", "preview"),
    [
        ("", None),
        ('{"ci', {}),
        ('{"city": ', {}),
        ('{"city": "', {"city": ""}),
        ('{"n": 12', {}),
        ('{"n": 12 ', {"n": 12}),
        ('{"n": [1.5e3, -', {"n": [1500.0]}),
        ('{"n": tru', {}),
        ('{"s": "a\\', {"s": "a"}),
        (r'{"s": "a\u00f', {"s": "a"}),
        (r'{"s": "a\\ud83d', {"s": r"a\ud83d"}),
        (r'{"s": "a\ud83d', {"s": "a"}),
        (r'{"s": "a\ud83d\ude0', {"s": "a"}),
        (r'{"s": "a\uD83D\uDE00', {"s": "a😀"}),
        (r'{"s": "\ud83d\ud83d\n', {"s": "\ud83d\ud83d\n"}),
        (r'{"s": "\ud83d"', {"s": "\ud83d"}),
        ('{"a": "old", "b": 1, "a": "n', {"a": "n", "b": 1}),
        ('{"": {"": "x', {"": {"": "x"}}),
        ('{"n": 123456789012345678901234567890}\n', {"n": 123456789012345678901234567890}),
    ],
)
def test_what_shows_of_a_beginning(text, preview):
    assert last_preview([text]) == last_preview(text) == (exact(preview), False)


@pytest.mark.parametrize(
    ("text", "preview"),
    [
        ('["a"]', None),
        ('"a"', None),
        ("]", None),
        ("{'a': 1}", {}),
        ('{"a": 1,}', {"a": 1}),
        ('{"a": [1,]}', {"a": [1]}),
        ('{"a": [1}', {"a": [1]}),
        ('{"a": [,1]}', {"a": []}),
        ('{"a"}', {}),
        ('{"a":}', {}),
        ('{"a": 01}', {}),
        ('{"a": 1_000}', {}),
        ('{"a": NaN}', {}),
        ('{"a": 1e999}', {}),
        ('{"a": "x\ny"}', {"a": "x"}),
        (r'{"a": "x\qy"}', {"a": "x"}),
        ('{"a": 1 "b": 2}', {"a": 1}),
        ('{"a": 1}{"b": 2}', {"a": 1}),
    ],
)
def test_previews_end_at_the_first_fault(text, preview):
    assert last_preview([text]) == last_preview(text) == (exact(preview), True)


def test_previews_end_at_the_depth_limit():
    assert last_preview(['{"a":[[]]}'], max_depth=3) == (exact({"a": [[]]}), False)
    assert last_preview(['{"a":' + "[" * 10**6], max_depth=3) == (exact({"a": [[]]}), True)
