"""What we do not read is refused, and so is what would fill the memory or run code."""

import gzip
import json
import textwrap
import tracemalloc

import pytest
import yaml

from accumulator import InvalidStream, accumulate, check
from tests.captures.support import ASK, bodies, body, cassette, interaction, json_lines, stream
from tests.support import end, fold_bytes, frame, sse, start, text

STREAM = stream()
EVENTS = [start(), *text(0, "a"), *end()]
CONVERSE = frame({":event-type": "messageStart"}, b'{"role":"assistant"}')
OPENAI = {"object": "chat.completion", "choices": []}

OTHERS = {
    "converse_frames": (CONVERSE, "Converse"),
    "converse_body": ('{"output": {"message": {}}, "stopReason": "end_turn"}', "Converse"),
    "converse_cassette": (cassette(interaction(CONVERSE, url="**REDACTED**")), "Converse"),
    "openai_cassette": (cassette(interaction(OPENAI, url="https://a/v1/x")), "OpenAI"),
    "other_cassette": (cassette(interaction("ok", url="https://a/b")), "none of them with"),
    "managed_agents": (sse([{"type": "session.status_running"}]), "Managed Agents"),
    "managed_lines": (json_lines({"type": "agent.message", "session_id": "s"}), "Managed Agents"),
    "gemini": ('data: {"candidates": []}\n\n', "Gemini"),
    "completions": (sse([{"type": "completion", "completion": "a"}]), "Text Completions"),
    "unknown_lines": (json_lines(*[{"type": "step"}] * 9), "neither an event"),
    "other_messages": (json_lines({"type": "message", "content": "a"}), "neither an event"),
    "other_agent": (
        json_lines(
            {"type": "system", "session_id": "s"},
            {"type": "assistant", "message": {"role": "model", "parts": [{"text": "a"}]}},
        ),
        "holds no Messages response",
    ),
    "other_chat": (json_lines(*[{"type": "user", "text": "a"}] * 9), "neither an event"),
    "result_alone": (json_lines({"type": "result", "subtype": "success"}), "stream-json"),
    "wrapped_events": (json.dumps({"type": "log", "chunks": EVENTS}), "neither an event"),
    "dict_reprs": ("\n".join(map(repr, EVENTS)), "Python reprs"),
    "bytes_repr": (repr(STREAM.encode()), "Python reprs"),
    "sdk_reprs": ("RawMessageStartEvent(message=Message(id='a', content=[]))\n", "Python reprs"),
    "debug_log": (
        "[2027-01-02 - anthropic._base_client:482 - DEBUG] Request options: {'method': 'post'}\n",
        "debug log",
    ),
    "yaml_quoted": (yaml.dump({"then": {"body": stream("It's")}}), "YAML"),
    "yaml_literal": ("body: |\n" + textwrap.indent(STREAM, "  "), "YAML"),
    "yaml_flat": (yaml.dump({"body": stream("It's")}), "quoted inside"),
    "yaml_damaged": (cassette(interaction(STREAM)).replace(b"  method", b"\tmethod"), "damaged"),
    "csv": ('id,body\n1,"' + STREAM.replace('"', '""') + '"\n', "quoted inside"),
    "python_source": ('STREAM = """\\\n' + STREAM.replace("\\", "\\\\") + '"""', "quoted inside"),
    "html": ("<pre>\n" + stream("a &lt; b") + "</pre>", "HTML"),
    "patch": ("@@ -0,0 +1,18 @@\n" + textwrap.indent(STREAM, "+"), "patch"),
    "httprr": ("httprr trace v1\n3 4\n" + STREAM, "httprr"),
    "mitmproxy": ("2000:9:websocket;0:~7:content;900:" + STREAM, "mitmproxy"),
    "zip": (b"PK\x03\x04\x14\x00" + STREAM.encode(), "compressed"),
    "batch": (json.dumps({"requests": [{"params": ASK}]}), "neither a HAR file"),
}


@pytest.mark.parametrize("name", OTHERS)
def test_another_format_is_refused_by_name(name):
    data, words = OTHERS[name]
    data = data if isinstance(data, bytes) else data.encode()
    for read in fold_bytes, bodies:
        with pytest.raises(InvalidStream, match=words) as caught:
            read(data)
        assert (caught.value.code, caught.value.partial) == ("not_a_stream", None)
    assert check(data)[-1].code == "not_a_stream"


@pytest.mark.parametrize(
    "above", ["```text\n", "Output:\n", "$ curl -d '{}' -H \"a: b\"\n", "# requests: 1\n"]
)
def test_plain_text_above_a_stream_is_still_skipped(above):
    assert fold_bytes((above + STREAM).encode()) == body()


def test_a_body_that_speaks_of_cassettes_is_a_body():
    call = {"type": "tool_use", "id": "a", "name": "b", "input": {"interactions": []}}
    saved = body() | {"content": [call], "a": 'x, "requests": ['}
    assert fold_bytes(json.dumps(saved, sort_keys=True, indent=1).encode()) == saved


def test_a_tag_is_never_run(tmp_path):
    tags = f"""
extra:
  ? !!python/object/new:multidict._multidict.istr [Accept]
  : !!python/object/apply:os.mkdir [{tmp_path}/made]
  name: !!python/name:os.system ''
"""
    assert accumulate(cassette(interaction(STREAM)) + tags.encode()) == body()
    assert list(tmp_path.iterdir()) == []


def laughs(levels):
    lists = (f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, levels))
    return "interactions: []\na0: &a0 [x]\n" + "".join(lists)


BOMB = gzip.compress(b" " * 20_000_000)
HOSTILE = {
    "aliases": (laughs(30), "too_large"),
    "own_alias": ("interactions: &a [*a]\n\nversion: 1", "not_a_stream"),
    "nesting": ("interactions: " + "[" * 100_000, "too_deep"),
    "json_nesting": ('{"log": {"entries": ' + "[" * 100_000, "too_deep"),
    "gzip": (gzip.compress(sse(EVENTS[:2])) + BOMB, "too_large"),
    "gzip_cassette": (gzip.compress(b"interactions:") + BOMB, "too_large"),
    "gzip_body": (cassette(interaction(BOMB)), "too_large"),
    "many_bodies": (cassette(*[interaction(gzip.compress(bytes(900_000)))] * 99), "too_large"),
    "size": ("interactions:" + "\n" * 8_000_001, "too_large"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_what_expands_counts_against_the_limits(name):
    data, code = HOSTILE[name]
    for read in accumulate, bodies:
        tracemalloc.start()
        with pytest.raises(InvalidStream) as caught:
            read(data, max_message_bytes=1_000_000)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (caught.value.code, peak < 12_000_000) == (code, True)


def test_a_compressed_log_may_be_longer_than_one_message():
    assert len(bodies(gzip.compress(STREAM.encode() * 400), max_message_bytes=100_000)) == 400


def test_aliases_within_the_limit_are_followed():
    assert bodies(cassette(*[interaction(STREAM)] * 3)) == [body()] * 3
