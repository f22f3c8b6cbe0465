"""Bedrock's binary frames."""

import pytest

from accumulator import FailedStream, IncompleteStream, InvalidStream, accumulate
from tests.support import bedrock, end, fold_bytes, frame, message, start, text

EVENTS = [start(), *text(0, "é"), *end()]


def test_frames_fold_and_the_metrics_are_dropped():
    last = EVENTS[-1] | {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 3}}
    assert fold_bytes(bedrock([*EVENTS[:-1], last])) == message({"type": "text", "text": "é"})


def test_an_exception_is_a_failed_stream():
    headers = {":message-type": "exception", ":exception-type": "throttlingException"}
    with pytest.raises(FailedStream) as caught:
        fold_bytes(bedrock(EVENTS[:3]) + frame(headers, b'{"message":"Slow down"}'))
    assert caught.value.error == {"type": "throttlingException", "message": "Slow down"}
    assert caught.value.partial["content"][0]["text"] == "é"


def test_any_changed_byte_fails_a_crc():
    data = bedrock(EVENTS)
    for at in range(len(bedrock(EVENTS[:2])), len(bedrock(EVENTS[:3]))):
        with pytest.raises(InvalidStream, match="frame 3 is damaged"):
            accumulate(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])


def test_a_cut_frame_is_the_end_of_the_input():
    data = bedrock(EVENTS[:-1])
    for length in range(len(data)):
        with pytest.raises(IncompleteStream):
            accumulate(data[:length])


def test_a_frame_past_the_limit_is_refused_by_its_stated_length():
    with pytest.raises(InvalidStream, match="limit of 100 bytes"):
        accumulate(bedrock(EVENTS)[:20], max_event_bytes=100)
