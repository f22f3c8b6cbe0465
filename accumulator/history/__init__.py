"""Conversation history that loses nothing and can always be sent again."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from accumulator.history.errors import (
    ConversationDeleted,
    ConversationMoved,
    DamagedStore,
    HistoryError,
    NewerFormat,
    NotAStore,
)
from accumulator.history.recording import Recording
from accumulator.history.sending.findings import Change, Problem
from accumulator.history.sending.prefix import fingerprint
from accumulator.history.sending.replay import client_calls, replay, to_messages
from accumulator.history.sending.replayer import MendedRequest, Replay
from accumulator.history.sending.request import Repair, check_history, check_request, repair_request
from accumulator.history.sending.wording import missing_result
from accumulator.history.transfer import export_lines, import_lines
from accumulator.history.turn import Fingerprint, Turn
from accumulator.history.usage import total_usage

if TYPE_CHECKING:
    from accumulator.history.async_history import AsyncHistory
    from accumulator.history.history import History
    from accumulator.history.store.listing import Summary

__all__ = [
    "AsyncHistory",
    "Change",
    "ConversationDeleted",
    "ConversationMoved",
    "DamagedStore",
    "Fingerprint",
    "History",
    "HistoryError",
    "MendedRequest",
    "NewerFormat",
    "NotAStore",
    "Problem",
    "Recording",
    "Repair",
    "Replay",
    "Summary",
    "Turn",
    "check_history",
    "check_request",
    "client_calls",
    "export_lines",
    "fingerprint",
    "import_lines",
    "missing_result",
    "repair_request",
    "replay",
    "to_messages",
    "total_usage",
]

# Only a store needs SQLAlchemy, which is slow to load.
_STORE_NAMES = {"History": "history", "AsyncHistory": "async_history", "Summary": "store.listing"}


def __getattr__(name: str) -> Any:
    if name not in _STORE_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_STORE_NAMES[name]}"), name)
