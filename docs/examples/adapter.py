"""An adapter around an accumulator with a fault: it trims the text of each block."""

import json
import sys

from accumulator import accumulate


def fold(sse):
    message = accumulate(sse)
    for block in message["content"]:
        if block["type"] == "text":
            block["text"] = block["text"].strip()
    return message


for line in sys.stdin:
    try:
        answer = {"message": fold(json.loads(line)["sse"])}
    except Exception as error:
        answer = {"error": str(error)}
    print(json.dumps(answer), flush=True)
