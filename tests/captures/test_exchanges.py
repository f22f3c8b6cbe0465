"""Cassettes and HAR files, as their recorders write them."""

import asyncio
import gzip
import json
import zlib

import pytest
import yaml

from accumulator import (
    FailedStream,
    IncompleteStream,
    InvalidStream,
    StreamError,
    accumulate,
    accumulate_async,
    check,
    text_stream,
)
from tests.captures.support import (
    ASK,
    URL,
    b64,
    bodies,
    body,
    cassette,
    entry,
    har,
    interaction,
    stream,
)
from tests.support import bedrock, end, error, fold_bytes, sse, start, text

STREAM = stream()
PACKED = gzip.compress(STREAM.encode())
REQUEST = {"method": "post", "uri": URL}
UNICODE = STREAM.replace("\\u00f8", "ø")


def ruby(saved_body):
    response = {"status": {"code": 200}, "body": saved_body}
    return {"http_interactions": [{"request": REQUEST, "response": response}]}


def vcrpy(response):
    return {"interactions": [{"request": REQUEST, "response": response}]}


def as_yaml(value):
    return yaml.dump(value, explicit_start=True).encode()


def polly(encode, **marks):
    return har(entry({"text": json.dumps([encode(PACKED[:10]), encode(PACKED[10:])])} | marks))


LAYOUTS = {
    "vcrpy": cassette(interaction(STREAM)),
    "vcrpy_unstreamed": cassette(interaction(body(), ASK)),
    "vcrpy_json": json.dumps({"version": 1, "interactions": [interaction(STREAM)]}).encode(),
    "vcrpy_gzip_unsaid": cassette(interaction(PACKED)),
    "vcrpy_gzip_undone": cassette(interaction(STREAM, content_encoding="gzip")),
    "vcrpy_br_undone": cassette(interaction(STREAM, content_encoding="br")),
    "vcrpy_deflate": cassette(interaction(zlib.compress(STREAM.encode()))),
    "vcrpy_raw_deflate": cassette(
        interaction(zlib.compress(STREAM.encode())[2:-4], content_encoding="deflate")
    ),
    "vcrpy_old_httpx": as_yaml(vcrpy({"content": STREAM, "status_code": 200})),
    "vcrpy_parsed": as_yaml(vcrpy({"parsed_body": body(), "status": {"code": 200}})),
    "vcrpy_hidden_url": cassette(interaction(STREAM, url="**REDACTED**")),
    "vcrpy_bedrock": cassette(
        interaction(bedrock([start(), *text(0, "It's Tromsø"), *end()]), url="https://a/invoke")
    ),
    "langchain": gzip.compress(
        as_yaml({f"{key}s": [half] for key, half in interaction(STREAM.encode()).items()})
    ),
    "ruby": as_yaml(ruby({"encoding": "UTF-8", "string": STREAM})),
    "ruby_binary": as_yaml(ruby({"string": PACKED})).replace(b"!!binary", b"!binary"),
    "ruby_compressed": zlib.compress(as_yaml(ruby({"string": STREAM}))),
    "ruby_base64": as_yaml(ruby({"base64_string": b64(STREAM)})),
    "ruby_json": json.dumps(ruby({"string": "", "base64_string": b64(PACKED)})).encode(),
    "go": b"# Recorded.\nversion: 2\n"
    + yaml.dump(vcrpy({"body": STREAM, "status": "200 OK", "code": 200})).encode(),
    "har": har(entry({"text": UNICODE, "mimeType": "text/event-stream"})),
    "har_base64": har(entry({"text": b64(STREAM), "encoding": "base64"})),
    "har_as_latin": har(
        entry({"text": UNICODE.encode().decode("latin-1"), "mimeType": "text/event-stream"})
    ),
    "polly": polly(b64, encoding="base64"),
    "polly_5": polly(bytes.hex, _isBinary=True),
    "chrome": har(
        entry(
            {},
            _eventSourceMessages=[
                {"eventName": event["type"], "data": json.dumps(event)}
                for event in [start(), *text(0, "It's Tromsø"), *end()]
            ],
        )
    ),
}
SAVINGS = {
    "bom": lambda data: data.decode().encode("utf-8-sig"),
    "powershell": lambda data: data.decode().replace("\n", "\r\n").encode("utf-16"),
    "blank_lines": lambda data: b"\n\n" + data + b"\n\n",
    "trimmed": bytes.rstrip,
    "gzip": gzip.compress,
    "gzip_in_two": lambda data: gzip.compress(data[:99]) + gzip.compress(data[99:]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_body(layout):
    assert fold_bytes(LAYOUTS[layout]) == body()
    assert bodies(LAYOUTS[layout]) == [body()]
    assert check(LAYOUTS[layout]) == []


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("layout", ["vcrpy", "vcrpy_json", "ruby", "go", "har"])
def test_how_it_was_saved_changes_nothing(layout, saving):
    assert fold_bytes(SAVINGS[saving](LAYOUTS[layout])) == body()


def test_whatever_takes_a_source_takes_a_capture():
    assert asyncio.run(accumulate_async(LAYOUTS["har"])) == body()
    assert "".join(text_stream(LAYOUTS["vcrpy"].decode())) == "It's Tromsø"


@pytest.mark.parametrize("layout", ["vcrpy", "vcrpy_parsed", "ruby_binary", "go", "langchain"])
def test_a_file_cut_at_any_byte_never_gives_a_wrong_body(layout):
    data, endings = LAYOUTS[layout], set()
    for length in range(0, len(data), 3):
        try:
            assert accumulate(data[:length]) == body()
        except StreamError as failure:
            endings.add(failure.code)
    assert "incomplete" in endings


def test_a_parsed_body_keeps_its_types():
    odd = {"date": "2027-01-02", "no": "no", "octal": "010", "1": [1, 1.0, 1e-7, None, True, ""]}
    saved = as_yaml(vcrpy({"parsed_body": body(odd=odd), "status": {"code": 200}}))
    for data in saved, saved.replace(b"'2027-01-02'", b"2027-01-02"):
        assert repr(accumulate(data)["odd"]) == repr(dict(sorted(odd.items())))


def test_only_the_responses_of_the_messages_api_count():
    refused = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}
    data = har(
        entry({"text": stream("page")}, method="GET"),
        entry({"text": json.dumps(refused)}, status=529),
        entry({}, status=0),
        entry({}, status=-1),
        entry({"text": stream("one")}),
        entry({"text": '{"input_tokens": 3}'}, url=f"{URL}/count_tokens"),
        entry({"text": '{"choices": []}'}, url="https://a/v1/chat/completions"),
        entry({"text": "Accepted"}, {"jsonrpc": "2.0"}, url="https://a/messages?sessionId=1"),
        entry({"text": json.dumps(body("two"))}, url="https://gateway/ask"),
    )
    assert bodies(data) == [body("one"), body("two")]
    with pytest.raises(InvalidStream, match=r"holds 2 messages.*--all") as caught:
        accumulate(data)
    assert caught.value.code == "second_message"


def test_a_file_of_refused_requests_holds_no_message():
    data = cassette(interaction(error("invalid_request_error"), status=400))
    assert bodies(data) == []
    with pytest.raises(FailedStream, match=r"invalid_request_error.*interactions\[0\]"):
        accumulate(data)


@pytest.mark.parametrize(
    ("content", "code", "words"),
    [
        ({}, "incomplete", "no body"),
        ({"text": STREAM[:400]}, "incomplete", "before a stop reason"),
        ({"text": sse([start(), error()]).decode()}, "failed", "Busy"),
        ({"text": "<html>Sign in</html>"}, "not_a_stream", "HTML"),
        ({"text": b64(PACKED[:-8] + bytes(8)), "encoding": "base64"}, "not_a_stream", "damaged"),
        ({"text": "no hex", "_isBinary": True}, "not_a_stream", "encoding"),
    ],
)
def test_a_bad_response_is_named_by_its_entry(content, code, words):
    data = har(entry({}, method="GET"), entry({"text": STREAM}), entry(content))
    with pytest.raises(StreamError, match=rf"{words}.*message 2, log\.entries\[2\]") as caught:
        bodies(data)
    assert caught.value.code == code
    assert [(one.code, one.detail) for one in check(data)] == [(code, caught.value.detail)]


@pytest.mark.parametrize("style", ["|", ">", "'", '"'])
def test_a_fault_has_the_line_of_the_cassette(style):
    broken = STREAM.replace('"index": 0}', '"index": 77}')
    data = cassette(interaction(STREAM), interaction(broken), default_style=style)
    finding = check(data)[0]
    assert (finding.code, finding.event_number) == ("stop_without_start", 5)
    assert finding.detail.endswith("in message 2, interactions[1]")
    line = next(number for number, text in enumerate(data.splitlines(), 1) if b"77}" in text)
    assert 0 <= line - finding.line <= (style == '"')  # There the event begins a line above.


def test_check_blames_a_body_only_if_a_stream_was_asked_for():
    assert [one.code for one in check(cassette(interaction(body())))] == ["not_streamed"]


def test_cassettes_that_were_joined_lose_nothing():
    first, second = (cassette(interaction(stream(said))) for said in ("one", "two"))
    for data in first + second, first + b"---\n" + second:
        assert bodies(data) == [body("one"), body("two")]


def test_a_cut_gzip_file_is_never_a_whole_log():
    with pytest.raises(IncompleteStream):
        bodies(gzip.compress(STREAM.encode())[:-8])


def test_a_compression_that_cannot_be_read_names_its_package():
    try:
        import brotli
    except ImportError:
        with pytest.raises(InvalidStream, match=r"pip install 'httpx2\[brotli\]'"):
            accumulate(cassette(interaction(b"\x1b\xff\xfe", content_encoding="br")))
    else:
        packed = brotli.compress(STREAM.encode())
        assert accumulate(cassette(interaction(packed, content_encoding="br"))) == body()


def test_a_comment_that_speaks_of_data_is_no_event():
    assert bodies(b"# Test data: recorded in May\n" + cassette(interaction(stream()))) == [body()]


def test_r_saves_a_body_compressed_and_in_base64():
    exchange = interaction("")
    exchange["response"]["body"] = {"raw_gzip": b64(zlib.compress(stream().encode()))}
    assert bodies(yaml.dump({"http_interactions": [exchange]}).encode()) == [body()]
