"""A real model calls a real tool, through a server that is neither Anthropic's nor ours."""

import anthropic
import pytest
from anthropic import beta_tool

from accumulator.conversation import ContextOverflow, Conversation
from accumulator.history import History, check_history
from tests.conversation.support import use
from tests.local_server import local_server  # noqa: F401

pytestmark = pytest.mark.slow


@pytest.fixture
def open_chat(local_server):  # noqa: F811
    def open_chat(history, **options):
        headers = {"Connection": "close"}
        client = anthropic.Anthropic(
            base_url=local_server, api_key="unused", default_headers=headers
        )
        request = {"model": "smol", "max_tokens": 48, "temperature": 0}
        return Conversation(client, history, "trip", **request, **options)

    return open_chat


@pytest.mark.parametrize("stream", [True, False])
def test_a_round_trip_is_stopped_and_resumed_from_the_store(open_chat, tmp_path, stream):
    runs = []

    @beta_tool
    def get_weather(city: str) -> str:
        """Weather for a city"""
        runs.append(city)
        return "sunny, 21 C"

    options = {"tools": [get_weather], "stream": stream}
    with History(tmp_path / "chat.db") as history:
        for city in "Rome", "Oslo":  # The small model needs examples to follow.
            answer = {"type": "tool_result", "tool_use_id": city, "content": "rain, 9 C"}
            turns = [
                ("user", f"Weather in {city}?"),
                ("assistant", [use(city, "get_weather", city=city)]),
                ("user", [answer]),
                ("assistant", "There is rain, and it is 9 C."),
            ]
            history.extend("trip", [{"role": role, "content": said} for role, said in turns])
        forced = {"type": "tool", "name": "get_weather"}
        for chunk in open_chat(history, **options).stream("Weather in Paris?", tool_choice=forced):
            if chunk.type == "done":
                break
        assert (chunk.message["stop_reason"], runs) == ("tool_use", [])

    with History(tmp_path / "chat.db") as history:
        body = open_chat(history, **options).resume()
        assert runs == ["Paris"]
        assert "21" in body["content"][0]["text"]
        assert history.turns("trip")[-1].message == body
        assert check_history(history.messages("trip")) == []


def test_its_overflow_is_known(open_chat, tmp_path):
    with History(tmp_path / "chat.db") as history, pytest.raises(ContextOverflow):
        open_chat(history).send("word " * 3000)
