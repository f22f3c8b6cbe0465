"""The loop of requests, replies and tools, over the SDK's client and a history."""

from accumulator.extras import needs_recent_sdk

with needs_recent_sdk("accumulator.conversation"):
    from accumulator.conversation.drivers import AsyncConversation, Conversation
    from accumulator.conversation.errors import (
        ContextOverflow,
        ConversationBusy,
        ConversationError,
        TooManyRounds,
    )

__all__ = [
    "AsyncConversation",
    "ContextOverflow",
    "Conversation",
    "ConversationBusy",
    "ConversationError",
    "TooManyRounds",
]
