"""Responses that fail before they begin, or break off."""

import anthropic
import httpx2
import pytest

from accumulator import FailedStream, IncompleteStream, InvalidStream
from accumulator.serve import Reply
from tests.conversation.support import FAST, SEARCH, asks, says, sdk_client, use
from tests.sources.test_patience import gateway  # noqa: F401
from tests.support import WEATHER, delta, end, message, sse, start, text

STREAM = WEATHER.read_bytes()
EVENTS = STREAM.count(b"\n\n")
YES = Reply.text("Yes.")
CUT = Reply.text("Perhaps you will").cut(events=-3)
BUSY = Reply.error(529, headers=FAST)
SEARCHES = use("srvtoolu_1", "web_search", "server_tool_use", query="coat")


def test_a_529_is_left_to_the_sdk(world):
    assert [chunk.type for chunk in world.chat(BUSY, YES).stream()] == ["text", "done"]
    with pytest.raises(anthropic.OverloadedError):
        world.chat(BUSY, BUSY, BUSY).send()
    assert len(world.sent) == 5


def test_after_an_api_error_resume_sends_the_prompt_again(world):
    chat = world.chat(Reply.error(401), YES)
    with pytest.raises(anthropic.AuthenticationError):
        chat.send()
    assert chat.resume()["content"] == [says("Yes.")]
    assert world.sent[0] == world.sent[1]


@pytest.mark.parametrize("fault", ["cut", "clean cut", "error event"])
def test_a_fault_at_each_event(world, fault):
    for events in range(EVENTS):
        broken = Reply(STREAM).cut(events=events, cleanly=fault == "clean cut")
        if fault == "error event":
            broken = Reply(STREAM).fail(events=events)
        # Only message_stop is missing, and the stop reason has shown that the reply is whole.
        is_whole = events == EVENTS - 1 and fault != "error event"
        world.runs.clear()
        before, name = len(world.sent), str(events)
        replies = [broken, YES] if is_whole else [broken, STREAM, YES]
        chunks = world.chat(*replies, name=name).stream()
        assert world.runs == ["Tromsø"]
        assert chunks[-1].message["content"] == [says("Yes.")]
        assert [chunk.attempt for chunk in chunks if chunk.type == "discard"] == [1] * (
            not is_whole
        )
        failed = [turn.status for turn in world.turns(name) if turn.discarded]
        assert failed == ["interrupted"] * (events > 0 and not is_whole)
        assert (world.sent[before] == world.sent[before + 1]) == (not is_whole)
        assert len(world.sent[-1]["messages"]) == 3


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("fault", ["cut", "stall"])
def test_a_fault_inside_the_bytes(world, fault, stream):
    broken = getattr(Reply(STREAM), fault)(bytes=500)
    timeout = anthropic.Timeout(60, read=0.2 if fault == "stall" else 60)
    chat = world.chat(broken, stream=stream, max_retries=0)
    with pytest.raises(IncompleteStream):
        chat.send(timeout=timeout)
    # A busy machine may make any reply look stalled, so there are attempts to spare.
    chat = world.chat(broken, *[YES] * 20, stream=stream, max_retries=20, timeout=timeout)
    assert chat.resume()["content"] == [says("Yes.")]
    assert fault == "cut" or world.server.requests[0].abandoned.wait(30)


def test_retries_are_bounded_and_the_last_attempt_is_not_lost(world):
    chat = world.chat(CUT, CUT, CUT, YES)
    with pytest.raises(IncompleteStream) as caught:
        chat.send()
    assert [turn.discarded for turn in world.turns()[1:]] == [True, True, False]
    chat.resume()
    said = caught.value.partial["content"][0]["text"]
    assert said and str(world.sent[-1]["messages"]).count(said) == 1


def test_the_delay_doubles_up_to_eight_seconds(sync_world, monkeypatch):
    slept = []
    monkeypatch.setattr("accumulator.conversation.drivers.time.sleep", slept.append)
    chunks = sync_world.chat(*[CUT] * 4, YES, max_retries=4, retry_delay=2).stream()
    assert [chunk.delay for chunk in chunks if chunk.type == "discard"] == slept
    assert all(0.75 * full <= one <= full for one, full in zip(slept, [2, 4, 8, 8], strict=True))


def test_our_retries_add_to_the_sdks_and_do_not_multiply(world):
    with pytest.raises(anthropic.OverloadedError):
        world.chat(*[BUSY, BUSY, CUT] * 3).send()
    assert len(world.sent) == 4
    assert world.client.max_retries == 2


def test_we_retry_for_a_client_that_does_not(world):
    client = sdk_client(world.server.base_url, world.is_async, max_retries=0)
    assert world.chat(CUT, YES, client=client).send()["content"] == [says("Yes.")]
    world.wait(client.close())


SPEND_CAP = {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (YES.fail("invalid_request_error", events=2), FailedStream),
        (Reply([start(), {"type": "error", "error": SPEND_CAP}]), FailedStream),
        (Reply([start(), delta(0, "text_delta", text="a")]), InvalidStream),
        (Reply(b"<html>Sign in</html>"), InvalidStream),
        (Reply(STREAM, headers={"x-should-retry": "false"}).cut(events=3), IncompleteStream),
    ],
)
def test_what_would_fail_again_is_not_retried(sync_world, reply, error):
    with pytest.raises(error):
        sync_world.chat(reply, YES).send()
    assert len(sync_world.sent) == 1


@pytest.mark.parametrize("kind", ["server_tool_use", "mcp_tool_use"])
def test_no_retry_by_default_once_a_server_call_has_begun(world, kind):
    broken = Reply.message(SEARCHES | {"type": kind}).cut(events=2)
    with pytest.raises(IncompleteStream):
        world.chat(broken, tools=[SEARCH]).send()
    assert len(world.sent) == 1
    assert world.chat(broken, YES, retry_server_calls=True).send()["content"] == [says("Yes.")]


def test_a_server_tool_that_was_only_offered_stops_a_retry_if_nothing_shows_its_use(sync_world):
    assert sync_world.chat(CUT, YES, tools=[SEARCH]).send()["content"] == [says("Yes.")]
    with pytest.raises(IncompleteStream):
        sync_world.chat(YES.cut(bytes=9), YES, tools=[SEARCH], stream=False).send()


def test_no_retry_of_a_request_that_sets_off_a_waiting_server_call(sync_world):
    paused = Reply.message(SEARCHES, stop_reason="pause_turn")
    with pytest.raises(IncompleteStream):
        sync_world.chat(paused, YES.cut(events=1), YES, tools=[SEARCH]).send()


MCP = {"mcp_servers": [{"type": "url", "name": "pond", "url": "http://pond.invalid"}]}


def failing(world, *errors):
    """A client whose first requests fail in these ways, and the list of all its requests."""
    requests, left = [], list(errors)

    def respond(request):
        requests.append(request)
        if not left:
            return httpx2.Response(200, json=message(says("Yes.")))
        if isinstance(error := left.pop(0), int):
            return httpx2.Response(error, headers=FAST)
        raise error("lost")

    transport = httpx2.MockTransport(respond)
    return sdk_client(world.server.base_url, world.is_async, transport=transport), requests


@pytest.mark.parametrize(
    ("failure", "error"),
    [
        (httpx2.RemoteProtocolError, anthropic.APIConnectionError),
        (httpx2.ReadTimeout, anthropic.APITimeoutError),
        (504, anthropic.GatewayTimeoutError),
    ],
)
def test_the_sdk_does_not_repeat_a_request_whose_server_tools_may_have_run(world, failure, error):
    client, requests = failing(world, failure)
    chat = world.chat(client=client, stream=False, **MCP)
    with pytest.raises(error) as caught:
        chat.send()
    assert len(requests) == 1
    assert failure == 504 or isinstance(caught.value.__cause__, failure)
    assert chat.resume()["content"] == [says("Yes.")]


@pytest.mark.parametrize(
    ("failure", "options"),
    [
        (529, MCP),
        (429, MCP),
        (httpx2.ConnectError, MCP),
        (504, MCP | {"retry_server_calls": True}),
        (504, MCP | {"stream": True}),
        (504, {"tools": [{"type": "memory_20250818", "name": "memory"}]}),
    ],
)
def test_the_sdk_repeats_what_is_safe_to_repeat(sync_world, monkeypatch, failure, options):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    client, requests = failing(sync_world, failure)
    assert sync_world.chat(client=client, **{"stream": False} | options).send()["content"]
    assert len(requests) == 2


def test_a_retry_after_a_tool_does_not_run_it_again(world):
    world.chat(asks("Oslo"), CUT, YES).send()
    assert (world.runs, world.sent[1]) == (["Oslo"], world.sent[2])


@pytest.mark.parametrize(("after", "events"), [("silence", None), ("pings", -1)])
def test_a_server_that_keeps_the_stream_open_does_not_hold_up_send(world, gateway, after, events):  # noqa: F811
    gateway.chunks, gateway.after = [sse([start(), *text(0, "Yes."), *end()][:events])], after
    client = sdk_client(gateway.url, world.is_async)
    assert world.chat(client=client).send()["content"] == [says("Yes.")]
    assert gateway.was_left.wait(30)
    world.wait(client.close())
