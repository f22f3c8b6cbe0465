"""When the installed SDK learns a new name, these tests fail until a case uses it."""

from typing import Annotated, get_args, get_origin

import pytest
from anthropic import types
from anthropic.types import beta

from accumulator.conformance.cases import load_cases
from tests.conformance.planted import events_of

REQUIRED = [case for case in load_cases() if case.level == "required" and case.message]
EVENTS = [event for case in REQUIRED for event in events_of(case.sse)]
DELTAS = [event["delta"] for event in EVENTS if event["type"] == "content_block_delta"]
BLOCKS = [block for case in REQUIRED for block in case.message["content"]]


def test_a_case_names_a_beta_if_only_the_beta_types_have_its_blocks_or_its_stop_reason():
    only_beta = set().union(
        *(
            names_in(getattr(beta, f"Beta{alias}")) - names_in(getattr(types, alias))
            for alias in ("ContentBlock", "StopReason")
        )
    )
    for case in load_cases():
        body = case.message or {"content": []}
        used = {body.get("stop_reason"), *(block["type"] for block in body["content"])}
        assert case.beta or not used & only_beta, case.name


def names_in(annotation):
    """The values of a `Literal`, or the `type` of each model in a union."""
    if isinstance(annotation, str):
        return {annotation}
    if get_origin(annotation) is Annotated:
        return names_in(get_args(annotation)[0])
    if members := get_args(annotation):
        return set().union(*map(names_in, members))
    return names_in(annotation.model_fields["type"].annotation)


@pytest.mark.parametrize(
    ("alias", "example", "covered"),
    [
        ("ContentBlock", "text", {block["type"] for block in BLOCKS}),
        ("RawContentBlockDelta", "text_delta", {delta["type"] for delta in DELTAS}),
        ("StopReason", "end_turn", {case.message["stop_reason"] for case in REQUIRED}),
        ("RawMessageStreamEvent", "message_start", {event["type"] for event in EVENTS}),
        (
            "TextCitation",
            "char_location",
            {d["citation"]["type"] for d in DELTAS if "citation" in d},
        ),
    ],
    ids=["blocks", "deltas", "stop-reasons", "events", "citations"],
)
def test_a_required_case_uses_every_name_that_the_sdk_knows(alias, example, covered):
    known = names_in(getattr(types, alias)) | names_in(getattr(beta, f"Beta{alias}"))
    assert example in known
    assert known - covered == set(), f"Add a case to fixtures/ for each new kind of {alias}."
