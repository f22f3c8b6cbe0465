"""The adapter for LiteLLM: it streams a reply, then sends it back as history."""

import json
import re
import sys
from functools import partial

import litellm

litellm.telemetry = False
litellm.suppress_debug_info = True


# The blocks of these are sent back only if the request declares them, and the tools they name.
SERVER_TOOLS = [
    {"type": "advisor_20260301", "name": "advisor", "model": "claude-opus-4-8"},
    {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"},
]


def echo(sse, base_url):
    names = {"find", *re.findall(r'"tool_name": ?"([\w-]+)"', sse)}
    tools = [{"type": "function", "function": {"name": name, "parameters": {}}} for name in names]
    complete = partial(
        litellm.completion,
        model="anthropic/claude-sonnet-4-6",
        api_base=base_url,
        api_key="unused",
        num_retries=0,
        max_tokens=64,
        tools=tools + SERVER_TOOLS,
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
    case = json.loads(line)
    try:
        echo(case["sse"], case["base_url"])
        answer = {"echoed": True}
    except Exception as error:
        answer = {"error": repr(error)}
    print(json.dumps(answer), flush=True)
