"""Step 3: merge message_delta."""

import json
import re
import sys


def events(sse):
    for line in re.split(r"[\r\n]", sse):
        if line.startswith("data:"):
            yield json.loads(line.removeprefix("data:"))


def add_delta(block, delta):
    match delta["type"]:
        case "text_delta" | "thinking_delta" | "signature_delta":
            field = delta["type"].removesuffix("_delta")
            block[field] = block.get(field, "") + delta[field]


def merge(known, news):
    for key, value in news.items():
        if value is not None or key not in known:
            known[key] = value


def accumulate(sse):
    message = {}
    for event in events(sse):
        match event["type"]:
            case "message_start":
                message = event["message"]
            case "content_block_start":
                message["content"].append(event["content_block"])
            case "content_block_delta":
                add_delta(message["content"][event["index"]], event["delta"])
            case "message_delta":
                merge(message["usage"], event.pop("usage"))
                merge(message, event.pop("delta"))
                merge(message, {key: event[key] for key in event if key != "type"})
    return message


if __name__ == "__main__":
    print(json.dumps(accumulate(sys.stdin.buffer.read().decode()), indent=2))
