"""Hostile input is refused, and ordinary input is folded, in bounded memory."""

import json
import tracemalloc
from itertools import chain, count, repeat

import pytest

from accumulator import InvalidStream, accumulate, accumulate_all
from tests.support import bedrock, block, call, delta, end, run_command, sse, start, text

DEEP = b"[" * 100_000 + b"]" * 100_000
EVENTS = [start(), {"type": "ping"}, *text(0, "a", "b"), *end()]


def with_one_gigabyte():
    import resource

    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))


@pytest.mark.parametrize("at", range(len(EVENTS)))
def test_deep_nesting_is_refused_in_any_event(at):
    events = [*EVENTS[:at], EVENTS[at] | {"x": "deep"}, *EVENTS[at + 1 :]]
    for layout in sse(events), json.dumps(events).encode():
        with pytest.raises(InvalidStream) as caught:
            accumulate(layout.replace(b'"deep"', DEEP))
        assert (caught.value.code, caught.value.event_number) == ("too_deep", at + 1)


@pytest.mark.parametrize("reason", ["tool_use", "max_tokens"])
def test_deep_nesting_is_refused_in_tool_input(reason):
    with pytest.raises(InvalidStream, match="nested"):
        accumulate([start(), *call(0, '{"a":' + DEEP.decode()), *end(reason)])


@pytest.mark.parametrize("opening", [b"", b"data: ", b'{"a":"', b'[{"a":"'])
def test_a_line_without_an_end_is_refused_under_a_memory_cap(opening):
    pytest.importorskip("resource")
    result = run_command("fold", stdin=opening + b"x" * 80_000_000, preexec_fn=with_one_gigabyte)
    assert (result.returncode, b"too_large" in result.stderr) == (5, True)


@pytest.mark.parametrize("encode", [sse, bedrock, json.dumps])
def test_the_size_of_an_event_can_be_limited(encode):
    data = encode([start(), *text(0, "a" * 1000), *end()])
    assert accumulate(data, max_event_bytes=2000)["content"][0]["text"] == "a" * 1000
    with pytest.raises(InvalidStream) as caught:
        accumulate(data, max_event_bytes=1000)
    assert (caught.value.code, caught.value.event_number) == ("too_large", 3)


def test_many_data_lines_count_toward_the_limit():
    with pytest.raises(InvalidStream, match="larger than"):
        accumulate(chain([b"data: [\n"], repeat(b"data: 1,\n")), max_event_bytes=1000)


def test_memory_follows_the_message_not_the_number_of_deltas():
    opening, piece, closing = text(0, "é")
    chunks = [sse([start(), opening]), *[sse([piece] * 100)] * 2000, sse([closing, *end()])]
    tracemalloc.start()
    size = len(accumulate(chunks)["content"][0]["text"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size == 200_000
    assert peak < 5 * size + 10_000_000


ENDLESS = {
    "text": lambda n: delta(0, "text_delta", text="a"),
    "empty text": lambda n: delta(0, "text_delta", text=""),
    "citations": lambda n: delta(0, "citations_delta", citation={"n": n}),
    "blocks": lambda n: block(n + 1, "text", text=""),
    "keys": lambda n: {"type": "message_delta", "delta": {f"key_{n}": n}},
    "deviations": lambda n: {"type": "content_block_stop", "index": 9},
}


@pytest.mark.parametrize("name", ENDLESS)
@pytest.mark.parametrize("encode", [lambda event: event, lambda event: sse([event] * 10)])
def test_a_stream_without_an_end_is_refused(name, encode):
    opening = [start(), block(0, "text", text="")]
    source = chain(opening, (encode(ENDLESS[name](n)) for n in count()))
    with pytest.raises(InvalidStream, match="max_message_bytes") as caught:
        accumulate(source, max_message_bytes=100_000)
    assert (caught.value.code, caught.value.partial["id"]) == ("too_large", "msg_1")


def test_the_limit_is_for_each_message_of_a_log():
    log = sse([start(), *text(0, "a" * 5000), *end()]) * 10
    assert len(list(accumulate_all(log, max_message_bytes=10_000))) == 10


@pytest.mark.slow
def test_the_default_limit_holds_under_a_memory_cap():
    pytest.importorskip("resource")
    opening, piece, _ = text(0, "é" + "a" * 100_000)
    data = sse([start(), opening]) + sse([piece]) * 1400
    result = run_command("fold", stdin=data, preexec_fn=with_one_gigabyte)
    assert (result.returncode, b"max_message_bytes" in result.stderr) == (5, True)


def test_the_limit_counts_bytes_and_not_characters():
    with pytest.raises(InvalidStream, match="max_message_bytes"):
        accumulate([start(), *text(0, *["😀" * 1000] * 9), *end()], max_message_bytes=20_000)
