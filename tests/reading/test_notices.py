"""Streams that fold, even strictly, but that would crash or mislead the SDKs."""

from typing import get_args

import pytest

from accumulator import accumulate, check
from accumulator.fold.grammar import STOP_REASONS
from tests.support import (
    RECORDINGS,
    block,
    call,
    end,
    needs_shared,
    recording_rows,
    start,
    stop,
    text,
)

HI, (REASON, STOP) = text(0, "Hi"), end()
FALLBACK = [block(1, "fallback", to={"model": "model-b"}), stop(1)]


def with_usage(**usage):
    return REASON | {"usage": {"output_tokens": 7} | usage}


@pytest.mark.parametrize(
    ("code", "number", "events"),
    [
        ("missing_usage", 2, [start(), {"type": "message_delta", "delta": REASON["delta"]}, STOP]),
        ("missing_usage", 2, [start(), with_usage(output_tokens=None), STOP]),
        ("missing_usage", 1, [start(usage={"output_tokens": 1}), *end()]),
        ("wrong_value", 2, [start(), *end("tool_calls")]),
        ("wrong_value", 2, [start(), *end("stop")]),
        ("wrong_value", 2, [start(), with_usage(output_tokens="7"), STOP]),
        ("wrong_value", 2, [start(), with_usage(input_tokens=7.5), STOP]),
        ("wrong_value", 2, [start(), with_usage(cache_read_input_tokens=True), STOP]),
        (
            "wrong_value",
            2,
            [start(), with_usage(server_tool_use={"web_search_requests": "1"}), STOP],
        ),
        ("wrong_value", 2, [start(), {"type": "message_delta", "usage": REASON["usage"]}, *end()]),
        ("wrong_value", 1, [start(role="user"), *end()]),
        ("wrong_value", 1, [start(type="chat.completion"), *end()]),
        ("wrong_value", 1, [start(stop_sequence=5), *end()]),
        ("wrong_value", 2, [start(), block(0, "text", text="", citations={}), stop(0), *end()]),
        ("wrong_stop_reason", 5, [start(), *call(0, "{}"), *end("end_turn")]),
        ("wrong_stop_reason", 5, [start(), *HI, *end("tool_use")]),
        ("wrong_stop_reason", 4, [start(), call(0)[0], stop(0, incomplete=True), *end("tool_use")]),
        ("wrong_stop_reason", 4, [start(), *call(0, kind="server_tool_use"), *end("tool_use")]),
        ("unusable_call", 2, [start(), *call(0, id=""), *end("tool_use")]),
        ("unusable_call", 2, [start(), *call(0, name=""), *end("tool_use")]),
        ("unusable_call", 4, [start(), *call(0), *call(1), *end("tool_use")]),
        ("invalid_input", 4, [start(), *call(0, "{"), *end("tool_use")]),
        ("invalid_input", 4, [start(), *call(0, "{"), *text(1), *end("max_tokens")]),
    ],
)
def test_each_is_named_at_its_event(code, number, events):
    assert [(found.code, found.event_number, found.is_fault) for found in check(events)] == [
        (code, number, False)
    ]
    assert accumulate(events, strict=True)["id"] == "msg_1"
    in_log = check([start(), *end(), *events], log=True)
    assert [(found.code, found.event_number) for found in in_log] == [(code, number + 3)]


@pytest.mark.parametrize(
    "events",
    [
        [*call(0, "{}"), *FALLBACK, *end("end_turn")],
        [*call(0, "{}"), *end("refusal")],
        [*call(0, "{}"), *end("max_tokens")],
        [call(0)[0], stop(0, incomplete=True), *call(0), *end("tool_use")],
        [with_usage(cache_read_input_tokens=None, cost=0.5), STOP],
    ],
)
def test_what_the_api_sends_gets_none(events):
    assert check([start(), *events]) == []


def test_the_stop_reasons_are_those_of_the_sdk():
    from anthropic.types.beta import BetaStopReason

    assert set(get_args(BetaStopReason)) <= set(STOP_REASONS)


@needs_shared
def test_real_recordings_get_none_about_their_values():
    rows = [row for row in recording_rows("manifest") if row["kind"] == "stream"]
    codes = {"missing_usage", "wrong_value", "wrong_stop_reason", "unusable_call"}
    real = [RECORDINGS / row["file"] for row in rows if not row["looks_edited"]]
    assert len(real) > 500
    found = {path.name: one for path in real for one in check(path, log=True) if one.code in codes}
    assert found == {}
