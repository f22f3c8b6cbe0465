"""A reply that is recorded from the SDK answers the request that its response carries."""

from functools import partial

import pytest

from accumulator.history import fingerprint
from accumulator.serve import ReplayServer, Reply
from tests.conversation.support import REQUEST, sdk_client
from tests.history.support import record_cut, reply, sql, words
from tests.history.test_recording import ASK, BEGINNING
from tests.support import WEATHER


@pytest.fixture
def ask():
    """Sends these keywords through the SDK, in one of its ways, to a server that thinks."""
    with (
        ReplayServer(lambda _: Reply(WEATHER.read_bytes())) as server,
        sdk_client(server.base_url) as client,
    ):
        ways = {
            "create": partial(client.messages.create, stream=True),
            "stream": client.messages.stream,
            "raw": partial(client.messages.with_streaming_response.create, stream=True),
        }
        yield lambda way, **request: ways[way](**REQUEST, **request)


@pytest.mark.parametrize("way", ["create", "stream", "raw"])
@pytest.mark.parametrize("read", [{}, {"system": "Give it a title."}])
def test_a_response_answers_the_request_that_it_carries(history, ask, way, read):
    history.append("trip", ASK)
    source = ask(way, messages=history.messages("trip"), system="A")
    history.messages("trip", **read)
    history.record("trip", source)
    assert history.turns("trip")[1].prefix == fingerprint([ASK], system="A", tools=[])
    for system, first in ("A", "thinking"), ("Give it a title.", "text"):
        assert history.messages("trip", system=system)[1]["content"][0]["type"] == first


@pytest.mark.parametrize("is_quoted", [False, True])
def test_a_quote_stays_only_if_it_was_really_sent(history, ask, is_quoted):
    history.append("trip", ASK)
    record_cut(history, "trip", BEGINNING)
    quoting = history.messages("trip")
    sent = quoting if is_quoted else [ASK]
    history.record("trip", ask("create", messages=sent))
    assert history.messages("trip")[:-1] == sent


@pytest.mark.parametrize("change", ["none", "a cache mark", "a reminder"])
def test_thinking_is_bound_to_the_messages_that_were_really_sent(history, location, ask, change):
    history.extend("trip", [ASK, reply(words("Which?")), ASK])
    sent = history.messages("trip")
    if change == "a cache mark":
        sent[-1]["content"] = [words(ASK["content"], cache_control={"type": "ephemeral"})]
    elif change == "a reminder":
        sent[-1]["content"] += " It is Monday."
    history.record("trip", ask("create", messages=sent))
    assert history.turns("trip")[-1].prefix == fingerprint(sent, system="", tools=[])
    is_stale = change == "a reminder"
    assert ("signature" not in str(history.messages("trip"))) == is_stale
    [(notes,)] = sql(location, "SELECT notes FROM accumulator_turns WHERE number = 4")
    assert (b"messages" in notes) == is_stale  # A digest that is stored slows each first load.
