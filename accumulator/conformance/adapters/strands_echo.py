"""The adapter for Strands Agents: it streams a reply, then sends it back as history."""

import asyncio
import json
import sys
from contextlib import suppress

from strands import Agent
from strands.models.anthropic import AnthropicModel
from strands.types.exceptions import MaxTokensReachedException


async def echo(base_url):
    client = {"base_url": base_url, "api_key": "unused", "max_retries": 0}
    model = AnthropicModel(client_args=client, model_id="claude-sonnet-4-6", max_tokens=64)
    agent = Agent(model, callback_handler=None, retry_strategy=None)
    with suppress(MaxTokensReachedException):  # This reports a stop reason; the turn is kept.
        await agent.invoke_async("Hello")  # It answers calls, and resumes a paused turn.
    await agent.invoke_async("Go on")


for line in sys.stdin:
    try:
        asyncio.run(echo(json.loads(line)["base_url"]))
        answer = {"echoed": True}
    except Exception as error:
        answer = {"error": repr(error)}
    print(json.dumps(answer), flush=True)
