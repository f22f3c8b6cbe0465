"""The adapter for LiteLLM: it streams a reply, then sends it back as history."""

import json
import sys
from functools import partial

import litellm

litellm.telemetry = False
litellm.suppress_debug_info = True


def echo(base_url):
    complete = partial(
        litellm.completion,
        model="anthropic/claude-sonnet-4-6",
        api_base=base_url,
        api_key="unused",
        num_retries=0,
        max_tokens=64,
        tools=[{"type": "function", "function": {"name": "find", "parameters": {}}}],
    )
    question = {"role": "user", "content": "Hello"}
    chunks = list(complete(messages=[question], stream=True))
    reply = litellm.stream_chunk_builder(chunks).choices[0].message
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": "Done"}
        for call in reply.tool_calls or []
        if not call.id.startswith("srvtoolu_")  # The server answers its own calls.
    ]
    complete(messages=[question, reply, *results, {"role": "user", "content": "Go on"}])


for line in sys.stdin:
    try:
        echo(json.loads(line)["base_url"])
        answer = {"echoed": True}
    except Exception as error:
        answer = {"error": repr(error)}
    print(json.dumps(answer), flush=True)
