"""The examples on the teaching pages are true excerpts, and the state diagram is the fold's."""

import json
import re

import pytest

from accumulator import MessageAccumulator, StreamError
from accumulator.conformance.cases import load_case, load_cases
from tests.conformance.planted import events_of
from tests.support import block, delta, end, error, exact, start, stop
from tests.teaching.pages import MISTAKES, SPECIFICATION, TUTORIAL, fenced

EXAMPLES = fenced(SPECIFICATION + TUTORIAL + MISTAKES, "stream")
HEADINGS = re.findall(r"(?m)^### (.*)", SPECIFICATION)


def abridges(shown, whole, key=None):
    """Whether `shown` is `whole` with some keys left out. A tool's input is never abridged."""
    if isinstance(shown, dict) and isinstance(whole, dict) and key != "input":
        return all(key in whole and abridges(shown[key], whole[key], key) for key in shown)
    if isinstance(shown, list) and isinstance(whole, list):
        return len(shown) == len(whole) and all(map(abridges, shown, whole))
    return exact(shown) == exact(whole)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.split()[1])
def test_an_example_is_an_excerpt_of_its_case(example):
    title, *lines, result = example.splitlines()
    case = load_case(title.split()[1])
    assert title == f"# {case.name} ({case.level})"
    remaining = iter(events_of(case.sse))
    for line in lines:
        kind, fields = line.split(" ", 1)
        assert any(abridges(json.loads(fields) | {"type": kind}, e) for e in remaining), line
    if case.ending == "complete":
        assert abridges(json.loads(result.removeprefix("=> ")), case.message)
    else:
        assert result == f"=> {case.ending}"


def test_the_headings_are_the_rules_that_the_cases_name():
    assert set(HEADINGS) == {case.rule for case in load_cases()}


def test_links_to_a_rule_find_its_heading():
    anchors = {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in HEADINGS}
    linked = set(re.findall(r"specification\.md#([^)]+)", TUTORIAL + MISTAKES))
    assert linked and linked <= anchors


def test_only_what_is_anthropics_is_required():
    _, *parts = re.split(r"(?m)^\*\*(Anthropic|SDK|Ours)\.\*\*", SPECIFICATION)
    pairs = {
        (mark, example.split()[2])
        for mark, text in zip(parts[::2], parts[1::2], strict=True)
        for example in fenced(text, "stream")
    }
    assert pairs == {("Anthropic", "(required)"), ("SDK", "(advisory)"), ("Ours", "(advisory)")}


[DIAGRAM] = fenced(SPECIFICATION, "mermaid")
EDGES = [
    (source, label, target)
    for source, target, labels in re.findall(r"(\w+) --> (\w+): (.*)", DIAGRAM)
    for label in re.split(", | or ", labels)
]
STOP_REASON, MESSAGE_STOP = end()
WAYS_IN = {
    "Waiting": [],
    "Filling": [start(), block(0, "text", text="")],
    "Stopped": [start(), block(0, "text", text=""), stop(0), STOP_REASON],
}
EVENTS = {
    "message_start": [start()],
    "another message": [start(id="msg_2")],
    "block start": [block(1, "text", text="")],
    "delta": [delta(0, "text_delta", text="Hi.")],
    "stop": [stop(0)],
    "stop reason": [STOP_REASON],
    "message_stop": [MESSAGE_STOP],
    "error": [error()],
    "bad data": ["no object"],
    "end of input": [],
}


def state_after(events, is_the_end):
    accumulator = MessageAccumulator()
    try:
        accumulator.feed_all(events)
        if is_the_end or accumulator.stage == "ended":
            accumulator.finish()
            return "complete"
    except StreamError as failure:
        return type(failure).__name__.removesuffix("Stream").lower()
    body = accumulator.snapshot()
    return "Waiting" if body is None else "Stopped" if body["stop_reason"] else "Filling"


@pytest.mark.parametrize(("source", "label", "target"), EDGES)
def test_the_fold_follows_each_arrow(source, label, target):
    assert state_after(WAYS_IN[source], False) == source
    assert state_after(WAYS_IN[source] + EVENTS[label], label == "end of input") == target


def test_the_diagram_has_every_state_and_event():
    assert {source for source, _, _ in EDGES} == set(WAYS_IN)
    assert {label for _, label, _ in EDGES} == set(EVENTS)
