"""Why a conversation may stop by itself. The SDK, the fold and the store keep their own errors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from anthropic import APIStatusError

from accumulator.fold.errors import FailedStream
from accumulator.fold.shapes import Message

# No error code says so. These are the words of the API, of Bedrock and of llama.cpp.
_TOO_LONG = re.compile(
    r"(prompt|input) is too long|exceed context limit|exceeds the available context", re.IGNORECASE
)


class ConversationError(Exception):
    """The turn did not reach its end. `body` is the reply at which it stopped, if there is one."""

    def __init__(self, reason: str, body: Message | None = None) -> None:
        super().__init__(reason)
        self.body = body


class ContextOverflow(ConversationError):
    """The conversation is too long for the model's context window, or for `token_budget`."""


class TooManyRounds(ConversationError):
    """The model was still at work after `max_rounds` replies. `resume` lets it go on."""


class ConversationBusy(ConversationError):
    """Another call or process is at work on this conversation."""


@contextmanager
def naming_overflow() -> Iterator[None]:
    try:
        yield
    except (APIStatusError, FailedStream) as error:
        if _TOO_LONG.search(str(error)):
            raise ContextOverflow(f"the request is too long: {error}") from error
        raise
