"""Each kind of client, on a transport that never leaves the process, and wrong set-ups."""

import json

import anthropic
import httpx2
import pytest
from anthropic import beta_async_tool

from accumulator import to_events
from accumulator.conversation import AsyncConversation, Conversation
from accumulator.history import AsyncHistory, check_history
from accumulator.serve import Reply
from tests.conversation.support import REQUEST, SEARCH, result, says, sdk_client, use
from tests.support import bedrock, frame, message, sse

BODIES = [message(use("toolu_Oslo", city="Oslo"), stop_reason="tool_use"), message(says("Yes."))]
# With a token given, neither client looks for credentials.
CLOUDS = {
    "AnthropicBedrock": {"api_key": "dummy", "aws_region": "eu-west-1"},
    "AnthropicVertex": {"access_token": "dummy", "region": "europe-west1", "project_id": "p"},
}


def mocked(world, kind, responses, **options):
    requests, left = [], iter(responses)

    def respond(request):
        requests.append(request)
        return httpx2.Response(200, stream=httpx2.ByteStream(next(left)))

    options |= CLOUDS.get(kind, {})
    transport = httpx2.MockTransport(respond)
    return sdk_client("http://mock.invalid", world.is_async, kind, transport, **options), requests


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("beta", [{}, {"betas": ["some-beta"]}])
@pytest.mark.parametrize("kind", CLOUDS)
def test_a_round_trip_through_a_cloud(world, kind, beta, stream):
    encode = bedrock if kind == "AnthropicBedrock" else sse
    data = [encode(to_events(body)) if stream else json.dumps(body).encode() for body in BODIES]
    client, requests = mocked(world, kind, data)
    assert world.chat(client=client, stream=stream, **beta).send() == BODIES[1]
    messages = json.loads(requests[1].content)["messages"]
    assert (messages[-1]["content"], check_history(messages)) == ([result("Oslo")], [])
    assert "model-a" in requests[1].url.path
    assert ("stream" in requests[1].url.path) == stream


@pytest.mark.parametrize("kind", CLOUDS)
def test_a_waiting_server_call_goes_on_through_a_cloud(world, kind):
    encode = bedrock if kind == "AnthropicBedrock" else sse
    paused = message(use("srvtoolu_1", "web_search", "server_tool_use"), stop_reason="pause_turn")
    client, _ = mocked(world, kind, [encode(to_events(body)) for body in (paused, BODIES[1])])
    assert world.chat(client=client.beta, tools=[SEARCH]).send() == BODIES[1]


def test_bedrock_throttling_inside_a_stream_is_retried(world):
    headers = {":message-type": "exception", ":exception-type": "throttlingException"}
    events = list(to_events(BODIES[1]))
    data = [bedrock(events[:2]) + frame(headers, b'{"message":"Slow down"}'), bedrock(events)]
    client, _ = mocked(world, "AnthropicBedrock", data)
    assert world.chat(client=client).send() == BODIES[1]


@pytest.mark.parametrize("part", [lambda client: client, lambda client: client.beta])
def test_beta_features_work_with_the_client_or_its_beta_part(world, part):
    options = {"betas": ["a", "b"], "context_management": {"edits": []}, "token_budget": 999}
    world.chat(Reply.text("Yes."), client=part(world.client), **options).send()
    count, create = world.server.requests
    assert (create.headers["anthropic-beta"], "betas" in create.body) == ("a,b", False)
    assert count.body["context_management"] == create.body["context_management"] == {"edits": []}


@pytest.mark.parametrize("stream", [True, False])
def test_the_sdks_middleware_resumes_a_reply_for_the_beta_part(world, stream):
    offer = {"type": "max_tokens", "resumption": {"type": "available", "token": "tok_1"}}
    cut = Reply.message(says("First,"), stop_reason="max_tokens", stop_details=offer)
    client = world.client.with_middleware(anthropic.BetaAutoResumeMiddleware(max_resumes=1))
    body = world.chat(cut, Reply.text("yes."), client=client.beta, stream=stream).send()
    assert (body["content"], body["stop_reason"]) == ([says("First,"), says("yes.")], "end_turn")
    assert world.sent[1]["resumption"]["token"] == "tok_1"
    assert world.turns()[1].message == body


@pytest.mark.parametrize("stream", [True, False])
def test_the_sdks_middleware_falls_back_for_the_beta_part(world, stream):
    details = {"type": "refusal", "category": "cyber", "fallback_credit_token": "credit"}
    refusal = Reply.message(stop_reason="refusal", stop_details=details)
    middleware = anthropic.BetaRefusalFallbackMiddleware([{"model": "model-b"}])
    client = world.client.with_middleware(middleware)
    with anthropic.BetaFallbackState():
        body = world.chat(refusal, Reply.text("Yes."), client=client.beta, stream=stream).send()
    assert [block["type"] for block in body["content"]] == ["fallback", "text"]
    assert [sent["model"] for sent in world.sent] == ["model-a", "model-b"]


def test_keywords_go_into_the_request(world):
    chat = world.chat(*map(Reply.text, "ab"), tools=[], seed=0, system=anthropic.omit)
    chat.send(max_tokens=5, extra_body={"seed": 1}, extra_headers={"x-trace": "7"})
    chat.send()
    first, second = ({k: v for k, v in body.items() if k != "messages"} for body in world.sent)
    assert second == REQUEST | {"stream": True, "seed": 0}
    assert first == second | {"max_tokens": 5, "seed": 1}
    assert world.server.requests[0].headers["x-trace"] == "7"


@pytest.mark.parametrize(
    ("of_client", "ours", "silence"),
    [({}, {}, 300), ({}, {"stream": False}, 600), ({"timeout": 9}, {}, 9), ({}, {"timeout": 7}, 7)],
)
def test_the_longest_silence(sync_world, of_client, ours, silence):
    client, requests = mocked(sync_world, "Anthropic", [sse(to_events(BODIES[1]))], **of_client)
    sync_world.chat(client=client, **ours).send()
    assert requests[0].extensions["timeout"]["read"] == silence


@pytest.mark.parametrize("content", ["", " \n", None, [], [says("")], [use()], says("a"), 5])
def test_a_prompt_that_the_api_would_refuse_is_not_stored(sync_world, content):
    with pytest.raises(ValueError):
        sync_world.chat().send(content)
    assert (sync_world.turns(), sync_world.sent) == ([], [])


def test_a_wrong_set_up_is_named_at_once(sync_world):
    @beta_async_tool
    async def wait() -> str: ...

    world, url = sync_world, sync_world.server.base_url
    for options, error, cause in [
        ({"tools": [len]}, TypeError, "@beta_tool"),
        ({"tools": [wait]}, TypeError, "async tool needs AsyncConversation"),
        ({"tools": [world.weather] * 2}, ValueError, "two tools have the name 'weather'"),
        ({"client": sdk_client(url, is_async=True)}, TypeError, "needs AsyncConversation"),
        ({"client": "a key"}, TypeError, "needs a client of the SDK, not str$"),
        ({"messages": []}, TypeError, "messages cannot be given"),
        ({"max_rounds": 0}, ValueError, "max_rounds"),
    ]:
        with pytest.raises(error, match=cause):
            world.chat(**options)
    with pytest.raises(TypeError, match="approve cannot be given here"):
        world.chat().send(approve=lambda call: False)
    with pytest.raises(TypeError, match="needs an async client"):
        AsyncConversation(world.client, world.history, "trip", **REQUEST)
    for history in AsyncHistory(world.history), "chat.db":
        with pytest.raises(TypeError, match="History"):
            Conversation(world.client, history, "trip", **REQUEST)
