"""A web chat with stop, reload, regenerate and delete. Any worker can serve any request.

    pip install starlette uvicorn
    uvicorn web_chat:app --app-dir docs/examples --workers 2

It has one user and no login. Put yours in `name_of` and `list_chats`.
"""

import asyncio
import os
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from uuid import uuid4

from anthropic import AsyncAnthropic
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from accumulator import IncompleteStream
from accumulator.conversation import AsyncConversation, ConversationBusy
from accumulator.history import AsyncHistory, ConversationDeleted

USER = "ann/"
client, history = AsyncAnthropic(), AsyncHistory(os.environ.get("CHAT_STORE", "chat.db"))
replies = set()  # The tasks of this worker.


def name_of(request):
    return USER + request.path_params["id"]


async def summary_of(name):
    found = await history.conversations(prefix=name, limit=1)
    return found[0] if found and found[0].name == name else None


async def start_reply(name, prompt):
    """The reply belongs to the worker, not to this request, so it outlives a reload."""
    chat = AsyncConversation(client, history, name, model="claude-sonnet-4-6", max_tokens=1024)
    begun, stops = asyncio.Event(), await stops_of(name)

    async def read():
        with suppress(ConversationDeleted):
            async for _ in chat.stream(prompt):
                begun.set()

    reading = asyncio.create_task(read())
    reading.add_done_callback(lambda _: begun.set())
    replies.add(task := asyncio.create_task(cancel_on_stop(reading, name, stops)))
    task.add_done_callback(replies.discard)
    await begun.wait()
    if reading.done() and not reading.cancelled():
        reading.result()  # Raises if it could not begin.
    return JSONResponse({"id": name.removeprefix(USER)})


async def stops_of(name):
    return chat.metadata.get("stops", 0) if (chat := await summary_of(name)) else None


async def cancel_on_stop(reading, name, stops):
    while not reading.done():
        await asyncio.wait([reading], timeout=0.2)
        before, stops = stops, await stops_of(name)
        if stops != before and (before, stops) != (None, 0):  # Stopped or deleted, not just new.
            reading.cancel()  # What has arrived is stored as an interrupted turn.


async def list_chats(request):
    chats = await history.conversations(prefix=USER, newest_first=True, limit=20)
    return JSONResponse([{"id": one.name.removeprefix(USER)} | one.metadata for one in chats])


async def show(request):
    turns = await history.turns(name_of(request))
    lines = (turn.to_json() for turn in turns if not turn.discarded)
    return Response(f"[{','.join(lines)}]", media_type="application/json")


async def send(request):
    name, prompt = name_of(request), (await request.json())["text"]
    response = await start_reply(name, prompt)
    if (chat := await summary_of(name)) and "title" not in chat.metadata:
        await history.set_metadata(name, chat.metadata | {"title": prompt[:40]})
    return response


async def follow(request):
    async def lines():
        with suppress(IncompleteStream, ConversationDeleted):  # The page then loads the turns.
            async for chunk in history.follow(name_of(request)):
                yield chunk.to_json() + "\n"

    return StreamingResponse(lines(), media_type="application/x-ndjson")


async def stop(request):
    """Through the store, since another worker may have the reply."""
    if chat := await summary_of(name_of(request)):
        stops = chat.metadata.get("stops", 0) + 1
        await history.set_metadata(chat.name, chat.metadata | {"stops": stops})
    return JSONResponse({})


async def regenerate(request):
    """Answer the last prompt again, in a fork."""
    if not (chat := await summary_of(name_of(request))):
        raise HTTPException(404)
    prompts = [turn.number for turn in await history.turns(chat.name) if turn.role == "user"]
    await history.fork(chat.name, fork := USER + uuid4().hex, at=prompts[-1])
    await history.set_metadata(fork, {"title": f"{chat.metadata.get('title')} (again)"})
    return await start_reply(fork, None)


async def delete(request):
    return JSONResponse({"deleted": await history.delete(name_of(request))})


@asynccontextmanager
async def lifespan(app):
    async with client, history:
        yield
        await asyncio.gather(*replies)  # A restart lets them finish.


app = Starlette(
    lifespan=lifespan,
    exception_handlers={
        ConversationBusy: lambda *_: Response("A reply is still running.", 409),
        ValueError: lambda _, error: Response(str(error), 400, media_type="text/plain"),
    },
    routes=[
        Route("/", lambda _: FileResponse(Path(__file__).with_suffix(".html"))),
        Route("/chats", list_chats),
        Route("/chats/{id}", show),
        Route("/chats/{id}/follow", follow),
        *(
            Route(f"/chats/{{id}}/{action.__name__}", action, methods=["PUT"])
            for action in (send, stop, regenerate, delete)
        ),
    ],
)
