"""Runs in the peers' environment: stores messages in each, and times how long they take to load.

It answers each JSON line with one JSON line.
"""

import asyncio
import json
import sys
import time
import warnings

warnings.simplefilter("ignore")

from agents import SQLiteSession  # noqa: E402
from langchain_community.chat_message_histories import SQLChatMessageHistory  # noqa: E402
from langchain_core.messages import AIMessage, HumanMessage  # noqa: E402

folder = sys.argv[1]
run = asyncio.new_event_loop().run_until_complete
loaders = {}


def store(name, messages):
    session = SQLiteSession(name, f"{folder}/agents {name}.db")
    run(session.add_items(messages))
    chat = SQLChatMessageHistory(name, connection=f"sqlite:///{folder}/langchain {name}.db")
    kinds = {"user": HumanMessage, "assistant": AIMessage}
    chat.add_messages([kinds[message["role"]](message["content"]) for message in messages])
    loaders[name] = {
        "openai-agents": lambda: run(session.get_items()),
        "LangChain": chat.get_messages,
    }
    assert all(len(load()) == len(messages) for load in loaders[name].values())


def seconds(load):
    start, runs = time.process_time(), 0
    while time.process_time() - start < 0.05:
        load()
        runs += 1
    return (time.process_time() - start) / runs


for question in map(json.loads, sys.stdin):
    if "store" in question:
        answer = store(question["store"], question["messages"])
    else:
        answer = seconds(loaders[question["load"]][question["peer"]])
    print(json.dumps(answer), flush=True)
