"""The adapter for this library. It reads from `base_url`, so that the transport is tested too."""

import json
import sys

import httpx2

from accumulator import StreamError, accumulate

client = httpx2.Client(trust_env=False)

for line in sys.stdin:
    url = f"{json.loads(line)['base_url']}/v1/messages"
    with client.stream("POST", url, json={"stream": True}) as response:
        try:
            answer = {"message": accumulate(response)}
        except StreamError as error:
            answer = {"error": str(error)}
    print(json.dumps(answer), flush=True)
