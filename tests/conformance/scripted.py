"""An adapter for the runner's tests. It knows no fold: it answers from the bundled cases.

Its argument is a Python statement, run for each case, that may change `answer` or misbehave.
"""

import json
import os
import sys
import time
import urllib.request
from pathlib import Path

FIXTURES = Path(__file__).parents[2] / "fixtures"


def post(body):
    request = urllib.request.Request(f"{case['base_url']}/v1/messages", json.dumps(body).encode())
    with urllib.request.urlopen(request) as response:
        return response.read().decode()


def reads_of_post():
    with urllib.request.urlopen(f"{case['base_url']}/v1/messages", b"{}") as response:
        return list(iter(response.read1, b""))


def echo(content):
    post({"stream": True})
    post(
        {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": content}]}
    )
    return {"echoed": True}


for line in sys.stdin:
    case = json.loads(line)
    name = case["case"]
    path = FIXTURES / f"{'text/hello' if name in ('smoke-test', 'fuzz') else name}.json"
    body = json.loads(path.read_bytes()).get("message")
    answer = {"message": body} if body else {"error": "no message"}
    exec(sys.argv[1], globals() | {"os": os, "time": time}, globals())
    print(json.dumps(answer), flush=True)
