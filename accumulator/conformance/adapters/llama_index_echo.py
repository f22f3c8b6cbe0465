"""The adapter for LlamaIndex: it streams a reply, then sends it back as history."""

import json
import sys
from functools import cache

from llama_index.core.llms import ChatMessage
from llama_index.llms.anthropic import Anthropic


@cache
def model_at(base_url):
    return Anthropic("claude-sonnet-4-6", base_url=base_url, api_key="unused", max_retries=0)


def echo(base_url):
    model, question = model_at(base_url), ChatMessage("Hello")
    *_, reply = model.stream_chat([question])  # Each holds all that has come so far.
    calls = model.get_tool_calls_from_response(reply, error_on_no_tool_call=False)
    results = [
        ChatMessage("Done", role="tool", additional_kwargs={"tool_call_id": call.tool_id})
        for call in calls
    ]
    model.chat([question, reply.message, *results, ChatMessage("Go on")])


for line in sys.stdin:
    try:
        echo(json.loads(line)["base_url"])
        answer = {"echoed": True}
    except Exception as error:
        answer = {"error": repr(error)}
    print(json.dumps(answer), flush=True)
