"""The adapter for chatlas: it streams a reply, then sends it back as history."""

import json
import sys

from chatlas import ChatAnthropic


def echo(base_url):
    client = {"base_url": base_url, "max_retries": 0}
    chat = ChatAnthropic(model="claude-sonnet-4-6", api_key="unused", kwargs=client)
    chat.chat("Hello", echo="none")  # It answers a call by itself, as one to an unknown tool.
    chat.chat("Go on", echo="none")


for line in sys.stdin:
    try:
        echo(json.loads(line)["base_url"])
        answer = {"echoed": True}
    except Exception as error:
        answer = {"error": repr(error)}
    print(json.dumps(answer), flush=True)
