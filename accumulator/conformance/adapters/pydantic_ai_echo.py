"""The adapter for Pydantic AI: it streams a reply, then sends it back as history."""

import asyncio
import json
import sys
from functools import cache

from anthropic import AsyncAnthropic
from pydantic_ai import ModelRequest, ToolReturnPart, UserPromptPart, direct, native_tools
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

# The blocks of a server tool are kept only if the request declares that tool.
TOOLS = [
    native_tools.WebSearchTool(),
    native_tools.WebFetchTool(),
    native_tools.CodeExecutionTool(),
    native_tools.AdvisorTool(model="claude-opus-4-8"),
    native_tools.MCPServerTool(id="docs", url="https://mcp.invalid"),
]
OPTIONS = {"model_request_parameters": ModelRequestParameters(native_tools=TOOLS)}


@cache
def model_at(base_url):
    client = AsyncAnthropic(base_url=base_url, api_key="unused", max_retries=0)
    return AnthropicModel("claude-sonnet-4-6", provider=AnthropicProvider(anthropic_client=client))


async def echo(case):
    if '"tool_search_tool_result"' in case["sse"] or '"toolset_name"' in case["sse"]:
        return {"skip": "this adapter declares no tool search and no toolset"}
    model = model_at(case["base_url"])
    question = ModelRequest([UserPromptPart("Hello")])
    async with direct.model_request_stream(model, [question], **OPTIONS) as stream:
        async for _ in stream:
            pass
    reply = stream.get()
    if reply.state in ("incomplete", "interrupted"):
        return {"error": f"the response's state is {reply.state}"}
    results = [ToolReturnPart(c.tool_name, "Done", c.tool_call_id) for c in reply.tool_calls]
    history = [question, reply, ModelRequest([*results, UserPromptPart("Go on")])]
    await direct.model_request(model, history, **OPTIONS)
    return {"echoed": True}


async def main():
    for line in sys.stdin:
        try:
            answer = await echo(json.loads(line))
        except Exception as error:
            answer = {"error": repr(error)}
        print(json.dumps(answer), flush=True)


asyncio.run(main())
