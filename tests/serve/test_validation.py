import json

import anthropic
import pytest

from accumulator.history import repair_request
from accumulator.history.sending import rules
from accumulator.serve import ReplayServer, Reply
from tests.history.support import assistant, result, use, user
from tests.serve.test_command import ASK, serving
from tests.support import SHARED, invoke, needs_shared


@pytest.fixture
def client():
    with (
        ReplayServer(Reply.text("Yes."), validate=True) as server,
        anthropic.Anthropic(base_url=server.base_url, api_key="unused") as client,
    ):
        client.server = server
        yield client


def test_a_refused_request_is_told_its_place_and_uses_up_no_reply(client):
    client.server.add(Reply.text("First."))
    unanswered = [user("Hi"), assistant(use()), user("Well?")]
    with pytest.raises(anthropic.BadRequestError, match=r"messages\.1\.content\.0: the call"):
        client.messages.create(**ASK | {"messages": unanswered})
    assert client.messages.create(**ASK).content[0].text == "First."


def test_a_problem_that_is_not_certain_passes(client):
    twice = [user("Hi"), *[assistant(use()), user(result())] * 2]
    assert client.messages.create(**ASK | {"messages": twice}).stop_reason == "end_turn"


def test_a_request_that_is_too_large_gets_413(client, monkeypatch):
    monkeypatch.setattr(rules, "SAFE_REQUEST_BYTES", 200_000)
    monkeypatch.setattr(rules, "MAX_REQUEST_BYTES", 200_000)
    with pytest.raises(anthropic.APIStatusError) as caught:
        client.messages.create(**ASK | {"messages": [user("a" * 200_000)]})
    assert (caught.value.status_code, caught.value.type) == (413, "request_too_large")


def test_count_tokens_takes_less(client):
    ask = {"model": "m", "messages": ASK["messages"]}
    assert client.messages.count_tokens(**ask, tools=[{"name": "a", "input_schema": {}}])
    with pytest.raises(anthropic.BadRequestError, match="no server tool"):
        client.messages.count_tokens(**ask, tools=[{"type": "web_search_20250305", "name": "a"}])


@needs_shared
def test_each_reported_request_is_taken_once_it_is_repaired(client):
    for path in sorted((SHARED / "reported/requests").glob("*.json")):
        case = json.loads(path.read_bytes())
        if case["error"] and case["sure"] == "high" and not case.get("only_turns_show_it"):
            with pytest.raises(anthropic.BadRequestError):
                client.messages.create(**ASK, extra_body=case["request"])
        assert client.messages.create(**ASK, extra_body=repair_request(case["request"]).request)


def test_the_command():
    with serving("--validate") as (client, output):
        with pytest.raises(anthropic.BadRequestError):
            client.messages.create(**ASK | {"messages": []})
        assert output.readline().endswith("-> 400\n")
    assert invoke("serve", "--validate", "--upstream", "http://127.0.0.1:1").exit_code == 2
