"""The loop of requests, replies and tools, over the SDK's client and a history."""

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
