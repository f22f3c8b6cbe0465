"""The adapter for LangChain: it streams a reply, then sends it back as history."""

import json
import operator
import sys
from functools import cache, reduce

from langchain_anthropic import ChatAnthropic
from langchain_core.messages import HumanMessage, ToolMessage


@cache
def model_at(base_url):
    # Without a tool LangChain joins all text into one string; without betas it skips their blocks.
    return ChatAnthropic(
        model="claude-sonnet-4-6",
        base_url=base_url,
        api_key="unused",
        max_retries=0,
        max_tokens=64,
        betas=["mcp-client-2025-11-20", "compact-2026-01-12"],
    ).bind_tools([{"name": "find", "description": "Find", "input_schema": {"type": "object"}}])


def echo(model):
    question = HumanMessage("Hello")
    reply = reduce(operator.add, model.stream([question]))
    calls = reply.tool_calls + reply.invalid_tool_calls
    results = [ToolMessage("Done", tool_call_id=call["id"]) for call in calls]
    model.invoke([question, reply, *results, HumanMessage("Go on")])


for line in sys.stdin:
    try:
        echo(model_at(json.loads(line)["base_url"]))
        answer = {"echoed": True}
    except Exception as error:
        answer = {"error": repr(error)}
    print(json.dumps(answer), flush=True)
