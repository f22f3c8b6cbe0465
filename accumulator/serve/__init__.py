"""A Messages API on loopback that replays what it is given, with stalls, cuts and errors.

    replies = [Reply.error(529), Reply(stream).cut(events=3), Reply.text("Hello")]
    with ReplayServer(replies) as server:
        client = anthropic.Anthropic(base_url=server.base_url, api_key="unused")
        ...
    assert server.requests[-1].body["messages"] == ...

A `Reply` says what to answer, and does no I/O. `ReplayServer` picks the reply for each
`Request`, and a `Connection` carries it out. A `Relay` asks another server instead.
"""

from accumulator.serve.reply import Reply
from accumulator.serve.request import Request
from accumulator.serve.server import ReplayServer

__all__ = ["ReplayServer", "Reply", "Request"]
