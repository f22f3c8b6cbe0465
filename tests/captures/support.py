"""Small builders of captures."""

import json
from base64 import b64encode
from itertools import count

import pytest
import yaml

from accumulator import accumulate_all
from tests.support import SHARED, end, message, sse, start, text

CAPTURES = SHARED / "captures"
MANIFEST = CAPTURES / "manifest.jsonl"
ROWS = list(map(json.loads, MANIFEST.read_bytes().splitlines())) if MANIFEST.exists() else []

needs_captures = pytest.mark.skipif(not ROWS, reason="needs other projects' captures, in ../shared")

URL = "https://api.anthropic.com/v1/messages"
KEY, COOKIE = "sk-ant-api03-" + "k3y" * 30, "c00kie-0f-the-session"
ASK = {"model": "model-a", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}


def words(said):
    return {"type": "text", "text": said}


def body(said="It's Tromsø", **fields):
    return message(words(said), **fields)


def stream(said="It's Tromsø", **fields):
    return sse([start(**fields), *text(0, said[:3], said[3:]), *end()]).decode()


def b64(data):
    return b64encode(data.encode() if isinstance(data, str) else data).decode()


def interaction(content, request=ASK | {"stream": True}, url=URL, status=200, **headers):
    """As vcrpy writes one."""
    return {
        "request": {
            "body": json.dumps(request),
            "headers": {"x-api-key": [KEY], "cookie": [f"a=b; session={COOKIE}"]},
            "method": "POST",
            "uri": url,
        },
        "response": {
            "body": {"string": json.dumps(content) if isinstance(content, dict) else content},
            "headers": {name.replace("_", "-"): [value] for name, value in headers.items()},
            "status": {"code": status, "message": "OK"},
        },
    }


def cassette(*interactions, **style):
    return yaml.dump({"interactions": list(interactions), "version": 1}, **style).encode()


def entry(content, request=ASK | {"stream": True}, url=URL, status=200, method="POST", **more):
    return {
        "request": {
            "method": method,
            "url": url,
            "headers": [{"name": "Authorization", "value": f"Bearer {KEY}"}],
            "cookies": [{"name": "session", "value": COOKIE}],
            "postData": {"text": json.dumps(request)},
        },
        "response": {"status": status, "headers": [], "content": content},
    } | more


def har(*entries):
    return json.dumps({"log": {"version": "1.2", "entries": list(entries)}}, indent=1).encode()


def bodies(source, **options):
    return list(accumulate_all(source, **options))


# Claude Code.


def use(call_id):
    return {"type": "tool_use", "id": call_id, "name": "Read", "input": {}}


def result(call_id, **fields):
    return {"type": "tool_result", "tool_use_id": call_id, "content": f"of {call_id}"} | fields


def assistant(reply_id, block, stop_reason=None, tokens=1, model="model-a", **line):
    usage = {"input_tokens": 100, "output_tokens": tokens}
    said = message(block, id=reply_id, stop_reason=stop_reason, usage=usage, model=model)
    return {"type": "assistant", "message": said} | line


def user(content, **line):
    content = [content] if isinstance(content, dict) else content
    return {"type": "user", "message": {"role": "user", "content": content}} | line


def events(stream_events, agent=None):
    return [
        {"type": "stream_event", "event": event, "parent_tool_use_id": agent}
        for event in stream_events
    ]


def json_lines(*lines):
    return b"".join(json.dumps(line).encode() + b"\n" for line in lines)


def transcript(*lines):
    """Each line is the child of the one before, unless it names its parent."""
    linked, parent = [], None
    for number, line in zip(count(), lines):
        linked.append({"parentUuid": parent, "sessionId": "s", "uuid": f"line-{number}"} | line)
        parent = linked[-1]["uuid"]
    return json_lines(*linked)
