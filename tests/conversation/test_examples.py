"""The two programs in docs/examples."""

import asyncio
import json
import runpy
from io import StringIO

import httpx2
import pytest

from accumulator.serve import Reply
from tests.conversation.support import asks, says, sdk_client
from tests.support import ROOT, sse

EXAMPLES = ROOT / "docs/examples"


def test_the_chat_remembers_across_restarts(sync_world, tmp_path, monkeypatch, capsys):
    def run(typed):
        monkeypatch.setattr("sys.stdin", StringIO(typed))
        runpy.run_path(str(EXAMPLES / "chat.py"), run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", sync_world.server.base_url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
    sync_world.server.add(
        asks("Oslo"), Reply.error(401), Reply.text("Yes.\x1b[2J"), Reply.text("No.")
    )
    first = run("Coat?\n")
    assert "[weather: Oslo: -4 °C and snow for 24 hours]" in first
    assert "[stopped: AuthenticationError" in first
    assert run("\nHat?\n") == "Yes.\\u001b[2J\n> > No.\n> \n"
    assert [message["role"][0] for message in sync_world.sent[-1]["messages"]] == list("uauau")


class Session:
    """Makes three calls, and ends once the two that are the client's have their results."""

    CALLS = (
        {"type": "agent.mcp_tool_use", "id": "e1", "name": "weather", "mcp_server_name": "met"}
        | {"input": {"city": "Rome"}},
        {"type": "agent.tool_use", "id": "e2", "name": "read", "input": {"file_path": "plan.txt"}},
        {"type": "agent.custom_tool_use", "id": "e3", "name": "weather", "input": {"city": "Oslo"}},
    )

    def __init__(self):
        self.posted, self.is_answered = [], asyncio.Event()

    def respond(self, request):
        match request.method, request.url.path.removeprefix("/v1/sessions/sesn_1"):
            case "GET", "":
                return httpx2.Response(200, json={"id": "sesn_1", "status": "running"})
            case "GET", "/events":
                return httpx2.Response(200, json={"data": [], "next_page": None})
            case "GET", "/events/stream":
                return httpx2.Response(200, content=self.stream())
            case "POST", "/events":
                self.posted += json.loads(request.content)["events"]
                if len(self.posted) == 3:
                    self.is_answered.set()
                return httpx2.Response(200, json={"data": []})
        pytest.fail(f"unexpected request: {request}")

    async def stream(self):
        waiting = {"type": "requires_action", "event_ids": ["e1", "e2", "e3"]}
        yield sse(
            [*self.CALLS, {"type": "session.status_idle", "id": "e4", "stop_reason": waiting}]
        )
        await self.is_answered.wait()
        yield sse([{"type": "session.status_terminated", "id": "e5"}])


def test_the_managed_agent_answers_its_calls_and_leaves_mcp_alone(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plan.txt").write_text("Walk to the harbour.")
    session, serve = Session(), runpy.run_path(str(EXAMPLES / "managed_agent.py"))["serve"]
    client = sdk_client(
        "http://mock.invalid", True, transport=httpx2.MockTransport(session.respond)
    )
    asyncio.run(asyncio.wait_for(serve(client, "sesn_1", "Coat?"), 120))

    question, read, forecast = session.posted
    assert question == {"type": "user.message", "content": [says("Coat?")]}
    assert (read["type"], read["tool_use_id"], read["is_error"]) == (
        "user.tool_result",
        "e2",
        False,
    )
    assert "Walk to the harbour." in read["content"][0]["text"]
    assert forecast == {
        "type": "user.custom_tool_result",
        "custom_tool_use_id": "e3",
        "content": [says("Oslo: -4 °C and snow for 24 hours")],
        "is_error": False,
    }
    assert capsys.readouterr().out == "'read': done\n'weather': done\n"
