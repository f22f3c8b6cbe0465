"""The tokens of a request that `count_tokens` does not take.

They are those of server tools, of linked attachments, and of the thinking beside either. Only
a reply tells: its `usage` has all of the request. So what the count fell short by is added to
later counts, until something is taken out of the conversation.
"""

from accumulator.history import Turn
from accumulator.history.cache import Entry
from accumulator.history.sending.replayer import NextRequest
from accumulator.history.sending.schema import SERVER_CALLS, SERVER_RESULTS

_INPUT = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_TAKING_OUT = ("compacted", "omitted", "over_limit", "stale_thinking", "summarized")


class PartialCount:
    """Of a request that could not be counted whole."""

    def __init__(self, counted: int, made: NextRequest, branch: int, entry: Entry) -> None:
        taken_out = [change for change in made.replay.changes if change.code in _TAKING_OUT]
        self._counted, self._entry = counted, entry
        self._basis = branch, made.prefix.tools, taken_out

    @property
    def estimate(self) -> int:
        basis, uncounted = self._entry.uncounted
        return self._counted + (uncounted if basis == self._basis else 0)

    def learn_from(self, reply: Turn) -> None:
        """A reply that used a server tool has read the request several times, so it cannot tell."""
        if not {block["type"] for block in reply.blocks} & (SERVER_CALLS | SERVER_RESULTS):
            usage = reply.message.get("usage") or {}
            read = sum(tokens for key in _INPUT if isinstance(tokens := usage.get(key), int))
            self._entry.uncounted = self._basis, max(read - self._counted, 0)
