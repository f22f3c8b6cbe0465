"""docs/examples/web_chat.py, as two workers on one store."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx2
import pytest

from accumulator.serve import ReplayServer, Reply
from tests.explain.test_page import browser  # noqa: F401
from tests.history.support import wait_for
from tests.support import ROOT, start, text

HALF = Reply([start(), *text(0, "Let me <b>see</b>.")]).stall(events=3)


@contextmanager
def worker(environment):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["--app-dir", ROOT / "docs/examples", "--fd", str(listener.fileno())]
        command = [sys.executable, "-m", "uvicorn", "web_chat:app", "--log-level", "error"]
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        process = subprocess.Popen(command + options, env=environment, pass_fds=[listener.fileno()])
    with process, httpx2.Client(base_url=url, timeout=60, trust_env=False) as client:
        try:
            yield client
        finally:
            process.kill()


@pytest.fixture
def site(location):
    with ReplayServer() as server, ExitStack() as stack:
        settings = {"ANTHROPIC_BASE_URL": server.base_url, "ANTHROPIC_API_KEY": "unused"}
        environment = os.environ | settings | {"CHAT_STORE": location}
        yield server, *(stack.enter_context(worker(environment)) for _ in range(2))


def statuses(worker, chat):
    return [turn["status"] for turn in worker.get(f"/chats/{chat}").json()]


@pytest.mark.slow
def test_reload_stop_regenerate_and_delete(site):
    server, one, two = site
    server.add(HALF, Reply.text("Yes, a warm one."), HALF)
    assert "Regenerate" in two.get("/").text
    assert one.put("/chats/a/send", json={"text": "A coat?"}).json() == {"id": "a"}
    assert two.put("/chats/a/send", json={"text": "A coat?"}).status_code == 409

    with two.stream("GET", "/chats/a/follow") as reloaded:
        lines = reloaded.iter_lines()
        assert json.loads(next(lines))["text"] == "Let me <b>see</b>."
        two.put("/chats/a/stop")
        assert list(lines) == []
    assert statuses(two, "a") == ["complete", "interrupted"]
    assert server.requests[0].abandoned.wait(30)

    again = two.put("/chats/a/regenerate").json()["id"]
    wait_for(lambda: statuses(one, again) == ["complete", "complete"])
    assert server.requests[1].body["messages"] == [{"role": "user", "content": "A coat?"}]
    assert [chat["title"] for chat in one.get("/chats").json()] == ["A coat? (again)", "A coat?"]

    one.put("/chats/a/send", json={"text": "Go on."})
    assert two.put("/chats/a/delete").json() == {"deleted": True}
    assert server.requests[2].abandoned.wait(30)
    assert [chat["id"] for chat in one.get("/chats").json()] == [again]
    assert statuses(one, again) == ["complete", "complete"]
    assert one.put("/chats/b/send", json={"text": ""}).status_code == 400

    for number, action in enumerate(["stop", "stop", "delete"], 3):  # Before the first word.
        server.add(Reply.text("Hm.").stall(events=1))
        with ThreadPoolExecutor() as threads:
            sending = threads.submit(one.put, "/chats/b/send", json={"text": "Boots?"})
            wait_for(lambda number=number: server.requests[number:])
            two.put(f"/chats/b/{action}")
            assert sending.result().status_code == 200
        assert server.requests[number].abandoned.wait(30)


@pytest.mark.slow
@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_its_page(site, browser):  # noqa: F811
    server, one, two = site
    server.add(HALF, Reply.text("Yes, a warm one."))
    page = browser.new_page()
    page.goto(str(one.base_url))
    page.fill("input", "A coat?")
    page.click("text=Send")
    page.wait_for_selector(".running:has-text('Let me <b>see</b>.')")
    page.goto(page.url.replace(str(one.base_url.port), str(two.base_url.port), 1))
    page.wait_for_selector(".running:has-text('Let me <b>see</b>.')")
    page.click("#stop")
    page.wait_for_selector(".interrupted")
    page.click("#regenerate")
    page.wait_for_selector(".complete:has-text('Yes, a warm one.')")
    with page.expect_navigation():
        page.click("#delete")
    page.wait_for_selector("nav a")
    assert page.locator("nav a").all_inner_texts() == ["A coat?"]
