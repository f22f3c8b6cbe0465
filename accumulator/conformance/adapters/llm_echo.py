"""The adapter for llm-anthropic: it streams a reply, then sends it back as history."""

import json
import sys

import llm


def echo(base_url):
    model = llm.get_model("anthropic/claude-sonnet-4-6")
    model.base_url = base_url
    response = model.prompt("Hello", key="unused")
    if any("_raw" in call.arguments for call in response.tool_calls()):
        raise ValueError("a call is marked as having broken input")
    results = [
        llm.ToolResult(call.name, "Done", tool_call_id=call.tool_call_id)
        for call in response.tool_calls()
    ]
    response.reply("Go on", tool_results=results, key="unused").text()


for line in sys.stdin:
    try:
        echo(json.loads(line)["base_url"])
        answer = {"echoed": True}
    except Exception as error:
        answer = {"error": repr(error)}
    print(json.dumps(answer), flush=True)
