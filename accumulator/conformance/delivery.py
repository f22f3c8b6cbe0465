"""How a case reaches a client over HTTP: in which reads, and what the connection then does."""

from collections.abc import Iterator

from accumulator.conformance.cases import Case
from accumulator.conformance.judge import Verdict
from accumulator.serve import Reply
from accumulator.serve.reply import ReplyAction

HELD_SECONDS = 2.0
_PAUSE = 0.01  # Long enough for a client to read what came before it.


class AlwaysStreamed(Reply):
    """A client that forgets to ask for a stream must not be handed the right body."""

    def actions(self, is_streamed: bool) -> Iterator[ReplyAction]:
        return super().actions(is_streamed=True)


def reply_to(case: Case, kind: type[Reply] = AlwaysStreamed) -> Reply:
    reply, length = kind(case.stream), len(case.stream)
    for offset in case.splits:
        reply = reply.stall(_PAUSE, bytes=offset)
    if case.connection == "drops":
        return reply.stall(_PAUSE, bytes=length).cut(bytes=length)
    return reply.stall(HELD_SECONDS, bytes=length) if case.connection == "stays-open" else reply


def unless_late(case: Case, verdict: Verdict, seconds: float) -> Verdict:
    """`seconds` is the time from the request to the answer."""
    if verdict.status == "pass" and case.connection == "stays-open" and seconds >= HELD_SECONDS:
        reason = f"answered only when the server closed, {HELD_SECONDS:g} s after the last event"
        return Verdict("wrong", reason, cause="Waits for the server to close")
    return verdict
