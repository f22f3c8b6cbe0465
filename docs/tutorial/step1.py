"""Step 1: join the text."""

import json
import re
import sys


def events(sse):
    for line in re.split(r"[\r\n]", sse):
        if line.startswith("data:"):
            yield json.loads(line.removeprefix("data:"))


def accumulate(sse):
    text = ""
    for event in events(sse):
        match event:
            case {"delta": {"type": "text_delta", "text": piece}}:
                text += piece
    return {"content": [{"type": "text", "text": text}]}


if __name__ == "__main__":
    print(json.dumps(accumulate(sys.stdin.buffer.read().decode()), indent=2))
