"""The laws prove little unless the strategies reach what they claim to."""

import re
import subprocess
import sys

import pytest
from anthropic.types.beta import BetaMessage
from hypothesis import Phase, find, given, settings

from accumulator.fold.grammar import BLOCK_FIELDS
from accumulator.testing import (
    BETA_BLOCK_TYPES,
    STABLE_BLOCK_TYPES,
    bodies,
    faulty_streams,
    legal_streams,
)
from tests.laws.settings import examples
from tests.support import message


def indices(stream):
    return [event["index"] for event in stream.events if event["type"].startswith("content")]


def count(stream, kind):
    return sum(event["type"] == kind for event in stream.events)


# What the protocol allows, and Anthropic does not do.
FREEDOMS = {
    "overlap": lambda stream: indices(stream) != sorted(indices(stream)),
    "CR": lambda stream: b"\r" in stream.sse,
    "BOM": lambda stream: stream.sse.startswith(b"\xef\xbb\xbf"),
    "comment": lambda stream: b"\n: keep-alive" in stream.sse,
    "data on several lines": lambda stream: re.search(rb"\ndata:.*\ndata:", stream.sse),
    "half a pair": lambda stream: any(
        "\ud800" <= event.get("delta", {}).get("text", "")[-1:] <= "\udbff"
        for event in stream.events
    ),
    "unknown event": lambda stream: count(stream, "future_event"),
    "several message_deltas": lambda stream: count(stream, "message_delta") > 1,
    "withdrawn block": lambda stream: any(event.get("incomplete") for event in stream.events),
    "cut call with no stop": lambda stream: (
        count(stream, "content_block_start") > count(stream, "content_block_stop")
    ),
}


@pytest.mark.filterwarnings("ignore:Generating overly large repr")
@pytest.mark.parametrize("freedom", FREEDOMS)
def test_legal_streams_use_each_freedom(freedom):
    search = settings(examples(2000), phases=[Phase.generate])
    streams = legal_streams(bodies(block_types=["text", "tool_use"], min_blocks=1))
    assert FREEDOMS[freedom](find(streams, FREEDOMS[freedom], settings=search))


@examples(50)
@given(legal_streams(anthropic_only=True))
def test_anthropic_only_uses_none_of_them(stream):
    assert [name for name, is_used in FREEDOMS.items() if is_used(stream)] == []


def test_every_type_of_block_that_the_fold_knows_is_drawn():
    assert sorted(STABLE_BLOCK_TYPES + BETA_BLOCK_TYPES) == sorted(BLOCK_FIELDS)


@pytest.mark.parametrize("kind", BLOCK_FIELDS)
def test_anthropic_only_bodies_are_valid_by_the_types_of_the_sdk(kind):
    @settings(examples(5), max_examples=5)  # In a long run too.
    @given(bodies(block_types=[kind], min_blocks=2, anthropic_only=True))
    def check(body):
        assert {block.type for block in BetaMessage.model_validate(body).content} == {kind}

    check()


@examples(5)
@given(legal_streams(message({"type": "text", "text": "Hello"})))
def test_a_given_body_is_streamed_and_left_as_it_was(stream):
    assert stream.body == message({"type": "text", "text": "Hello"})


def test_an_unknown_fault_is_answered_with_the_known_ones():
    with pytest.raises(ValueError, match="'cut' is not one of incomplete, failed"):
        faulty_streams("cut")


def test_without_hypothesis_the_import_names_the_extra():
    script = "import sys; sys.modules['hypothesis'] = None; import accumulator.testing"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install '.[testing]'" in result.stderr
