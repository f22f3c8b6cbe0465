"""An agent whose tool returns 300 screenshots, some broken and some huge, runs to its end."""

import json
import os
from threading import Thread

import pytest
from anthropic import beta_tool

from accumulator.conversation import Conversation
from accumulator.history import History
from tests.conversation.support import says, use
from tests.history.test_attachments import image, picture
from tests.serve.test_command import serving
from tests.support import message

COUNT = 300
USUAL_BYTES = int(os.environ.get("SCREENSHOT_BYTES", 2_000))


def screenshot(number):
    if number == 150:
        return image(padding=8_000_000)  # More than an image may have.
    if number >= COUNT - 6:
        return image(padding=5_000_000)  # Together, more than a request may have.
    match number % 30:
        case 3:
            return image(data="")
        case 7:
            return image(data=b"<html>Sign in</html>")
        case 11:
            return image(picture(size=(64, 64), noise=True)[:900])
        case 13:
            return image(picture("jpeg"))
        case 17:
            return image(size=(1, 9000))
        case 19 if number < 100:
            return image(size=(2560, 1))
    return image(padding=USUAL_BYTES + number)


@pytest.mark.slow
def test_300_screenshots_against_a_server_that_validates(tmp_path):
    taken = []

    @beta_tool
    def look() -> list:
        taken.append(screenshot(len(taken)))
        return taken[-1:]

    bodies = [message(use(f"toolu_{n}", "look"), stop_reason="tool_use") for n in range(COUNT)]
    files = [tmp_path / f"{number}.json" for number in range(COUNT + 1)]
    for file, body in zip(files, [*bodies, message(says("Done."))], strict=True):
        file.write_text(json.dumps(body))
    with serving(*files, "--validate") as (client, log), History(tmp_path / "chat.db") as history:
        lines = []
        reader = Thread(target=lambda: lines.extend(log.readline() for _ in files), daemon=True)
        reader.start()
        options = {"model": "claude-haiku-4-5", "max_tokens": 99, "tools": [look]}
        chat = Conversation(client, history, "watch", max_rounds=COUNT + 1, **options)
        assert chat.send("Watch the pond.")["content"] == [says("Done.")]
        reader.join()
        assert [line.split()[-1] for line in lines] == [file.stem for file in files]
        results = [turn.blocks[0]["content"] for turn in history.turns("watch")[2::2]]
        assert (len(results), results) == (COUNT, [[one] for one in taken])
        request = history.request("watch", **options)
    assert {change.code for change in request.changes} == {
        "bad_attachment",
        "over_limit",
        "relabelled",
    }
    assert request["messages"][-2]["content"][0]["content"] == taken[-1:]
