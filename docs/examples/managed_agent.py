"""Serve a Managed Agents session with the tool of chat.py: python managed_agent.py SESSION_ID TEXT

The session keeps its own history, and the SDK's session runner does the rest. The agent must
declare `weather` as a custom tool. `read` is one of the built-in tools, whose calls come here
only from a self-hosted environment; it reads files below the current directory.
"""

import asyncio
import sys

from anthropic import AsyncAnthropic
from anthropic.lib.tools.agent_toolset import AgentToolContext, beta_read_tool
from chat import weather


async def serve(client: AsyncAnthropic, session_id: str, text: str) -> None:
    events = client.beta.sessions.events
    question = {"type": "user.message", "content": [{"type": "text", "text": text}]}
    await events.send(session_id, events=[question])
    async with AgentToolContext() as context:
        tools = [weather, beta_read_tool(context)]
        async for call in events.tool_runner(session_id, tools=tools, max_idle=5):
            outcome = "not run" if call.result is None else "failed" if call.is_error else "done"
            print(f"{call.name!r}: {outcome}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    asyncio.run(serve(AsyncAnthropic(), *sys.argv[1:]))
