"""Run as `victim.py BASE_URL FOLDER PLACE`, it says "here" at that place and waits to be killed."""

import sys
import time
from pathlib import Path

from anthropic import Anthropic, beta_tool

from accumulator.conversation import Conversation
from accumulator.history import History

base_url, folder, last_place = sys.argv[1:]


def reach(place):
    if place == last_place:
        print("here", flush=True)
        time.sleep(600)


@beta_tool
def weather(city: str) -> str:
    with Path(folder, "runs").open("a") as runs:
        print(city, file=runs)
    reach(f"during {city}")
    return f"Snow in {city}"


def approve(call):
    reach(f"before {call['input']['city']}")
    return True


with History(Path(folder, "chat.db")) as history:
    client = Anthropic(base_url=base_url, api_key="unused")
    options = {"tools": [weather], "approve": approve, "model": "model-a", "max_tokens": 100}
    chat = Conversation(client, history, "trip", **options)
    for chunk in chat.stream("Do I need a coat?"):
        if chunk.type == "tool-result":
            reach(f"after {chunk.id.removeprefix('toolu_')}")
        elif chunk.type == "tool-call-preview" and last_place == "streaming":
            while not history.running("trip"):
                time.sleep(0.02)
            reach("streaming")
