"""One way to drive both kinds of conversation, with the real SDK against the replay server."""

import asyncio
from contextlib import aclosing

import anthropic
import httpx2
from anthropic import beta_async_tool, beta_tool

from accumulator.conversation import AsyncConversation, Conversation
from accumulator.serve import Reply

REQUEST = {"model": "model-a", "max_tokens": 100}
FAST = {"retry-after-ms": "1"}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}


def sdk_client(base_url, is_async=False, kind="Anthropic", transport=None, **options):
    http = (httpx2.AsyncClient if is_async else httpx2.Client)(
        limits=anthropic.DEFAULT_CONNECTION_LIMITS,
        verify=False,  # Loading certificates is slow.
        trust_env=False,
        transport=transport,
    )
    options = options if "access_token" in options else {"api_key": "unused"} | options
    client = getattr(anthropic, "Async" + kind if is_async else kind)
    return client(base_url=base_url, http_client=http, **options)


def says(text):
    return {"type": "text", "text": text}


def use(id="toolu_1", name="weather", kind="tool_use", **input):
    return {"type": kind, "id": id, "name": name, "input": input}


def asks(*cities, **fields):
    return Reply.message(*(use(f"toolu_{city}", city=city) for city in cities), **fields)


def result(city):
    return {"type": "tool_result", "tool_use_id": f"toolu_{city}", "content": f"Snow in {city}"}


class World:
    """A server, a store, a client and a tool. `runs` lists the cities that the tool was run for."""

    def __init__(self, server, history, is_async):
        self.server, self.history, self.is_async = server, history, is_async
        self.loop = asyncio.new_event_loop()
        self.client = sdk_client(server.base_url, is_async)
        self.runs = []

        def weather(city: str, hours: int = 24) -> str:
            """Get the forecast."""
            self.runs.append(city)
            return f"Snow in {city}"

        async def async_weather(city: str, hours: int = 24) -> str:
            """Get the forecast."""
            return weather(city, hours)

        self.weather = (
            beta_async_tool(async_weather, name="weather") if is_async else beta_tool(weather)
        )

    def chat(self, *replies, name="trip", client=None, **options):
        self.server.add(*replies)
        options = REQUEST | {"tools": [self.weather], "retry_delay": 0} | options
        kind = AsyncConversation if self.is_async else Conversation
        return Chat(self, kind(client or self.client, self.history, name, **options))

    def wait(self, value):
        return self.loop.run_until_complete(value) if self.is_async else value

    def close(self):
        self.wait(self.client.close())
        self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        self.loop.close()

    def turns(self, name="trip"):
        return self.history.turns(name)

    @property
    def sent(self):
        return [request.body for request in self.server.requests if not request.counts_tokens]

    @property
    def last_results(self):
        return [b for b in self.sent[-1]["messages"][-1]["content"] if b["type"] == "tool_result"]


class Chat:
    def __init__(self, world, conversation):
        self.world, self.conversation = world, conversation

    def send(self, content="Do I need a coat?", **request):
        return self.world.wait(self.conversation.send(content, **request))

    def resume(self, **request):
        return self.world.wait(self.conversation.resume(**request))

    def stream(self, content="Do I need a coat?", until=None):
        """The chunks, leaving at the first whose type is `until`."""
        stream, chunks = self.conversation.stream(content), []

        async def read():
            async with aclosing(stream):
                async for chunk in stream:
                    chunks.append(chunk)
                    if chunk.type == until:
                        break

        if self.world.is_async:
            self.world.wait(read())
        else:
            for chunk in stream:
                chunks.append(chunk)
                if chunk.type == until:
                    stream.close()
        return chunks
