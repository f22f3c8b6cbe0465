"""Checking and repairing a request of many images, beside the SDK's sending of it."""

import os
from base64 import b64encode
from collections.abc import Iterator
from io import BytesIO
from itertools import count
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from PIL import Image

from accumulator.conversation import Conversation
from accumulator.history import History, check_request, repair_request
from accumulator.history.sending import attachments
from bench import workloads
from bench.harness import cpu, race, ratio, sdk_client, table

OPTIONS: dict[str, Any] = {"model": "claude-sonnet-4-6", "max_tokens": 1024}
REPLY = [workloads.short_reply()]


def screenshots(turns: int, images: int, megabytes: int) -> list[Any]:
    """An agent's calls and results. The images, all different, have this size as base64 in all."""
    messages: list[Any] = [{"role": "user", "content": "Watch the pond."}]
    calls = turns // 2
    for n in range(calls):
        content: list[Any] = [{"type": "text", "text": "Saved. " * 40}]
        if images and n % (calls // images) == 0:
            side = int((megabytes * 750_000 / images) ** 0.5)
            Image.frombytes("L", (side, side), os.urandom(side**2)).save(file := BytesIO(), "png")
            data = b64encode(file.getvalue()).decode()
            source = {"type": "base64", "media_type": "image/png", "data": data}
            content.append({"type": "image", "source": source})
        call = {"type": "tool_use", "id": f"toolu_{n}", "name": "screenshot", "input": {"n": n}}
        result = {"type": "tool_result", "tool_use_id": f"toolu_{n}", "content": content}
        messages.append({"role": "assistant", "content": [call]})
        messages.append({"role": "user", "content": [result]})
    return messages


def images_examined(chat: Conversation) -> int:
    with patch.object(attachments, "mended", wraps=attachments.mended) as examine:
        chat.send("Go on.")
    return examine.call_count


def _rows() -> Iterator[list[str]]:
    client, names = sdk_client(lambda: REPLY), map(str, count())

    def row(history: History, turns: int, images: int, megabytes: int) -> list[str]:
        request = OPTIONS | {"messages": screenshots(turns, images, megabytes)}
        assert check_request(request) == []
        history.extend(name := next(names), request["messages"])
        chat = Conversation(client, history, name, **OPTIONS)
        examined = [images_examined(chat) for _ in range(2)]
        send = cpu(lambda: chat.send("Go on."), at_least=0)
        times = race(
            {
                "sdk": cpu(lambda: list(client.messages.create(**request, stream=True))),
                "check": cpu(lambda: check_request(request)),
                "repair": cpu(lambda: repair_request(request)),
                "replay": cpu(lambda: history.request(name, **OPTIONS)),
                "send": lambda: median(send() for _ in range(3)),
            }
        )
        title = f"{turns:,} turns, {images} images of {megabytes} MB in all"
        figures = (f"{times[one] * 1e3:.1f}, {ratio(times, 'sdk', one)}" for one in list(times)[1:])
        return [title, f"{times['sdk'] * 1e3:.1f}", *figures, "{}, then {}".format(*examined)]

    with TemporaryDirectory() as folder, History(f"{folder}/bench.db") as history:
        for sizes in (1000, 20, 20), (1000, 100, 20), (1000, 500, 20), (1000, 0, 0), (10, 1, 1):
            yield row(history, *sizes)


def main() -> None:
    table(
        "Requests: CPU ms, and the SDK's time to send the request to a mock over ours",
        [
            "request",
            "SDK sends",
            "`check_request`",
            "`repair_request`",
            "next `request`",
            "`send`",
            "images that `send` examines",
        ],
        _rows(),
    )
