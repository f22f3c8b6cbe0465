"""Why a conversation may stop by itself. The SDK, the fold and the store keep their own errors."""

from accumulator.fold.shapes import Message


class ConversationError(Exception):
    """The turn did not reach its end. `body` is the reply at which it stopped, if there is one."""

    def __init__(self, reason: str, body: Message | None = None) -> None:
        super().__init__(reason)
        self.body = body


class ContextOverflow(ConversationError):
    """The conversation is too long for the model, for one request, or for `token_budget`."""


class TooManyRounds(ConversationError):
    """The model was still at work after `max_rounds` replies. `resume` lets it go on."""


class ConversationBusy(ConversationError):
    """Another call or process is at work on this conversation."""
