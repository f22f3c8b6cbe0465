"""What the logic asks of a driver. It yields an action, and is given its result or error."""

from collections.abc import Callable, Generator
from functools import partial
from inspect import iscoroutinefunction
from typing import Any, NamedTuple, TypeVar

from accumulator.conversation.attempt import Attempt
from accumulator.history import Turn
from accumulator.live import Chunk

T = TypeVar("T")


class Raised(NamedTuple):
    """The outcome of an action that failed."""

    error: Exception


class Call:
    """Call a function that may block, or may have to be awaited."""

    def __init__(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> None:
        self.is_async = iscoroutinefunction(function)
        self._function = partial(function, *arguments, **keywords)

    def outcome(self) -> Any:
        try:
            return self._function()
        except Exception as error:  # As a value: asyncio would hang on a thread's StopIteration.
            return Raised(error)


class Read(Call):
    """A call that reads the store. With asyncio, the store's own threads make it."""


class Write(Call):
    """A call that writes to the store, and is made even if its task is cancelled."""


class ToolRun(Call):
    """A call of a tool. If its task is cancelled and it runs on, its result is still stored."""

    as_turn: Callable[[Any], Turn]  # From its outcome.


class Sleep(NamedTuple):
    seconds: float


class Show(NamedTuple):
    chunk: Chunk


Action = Call | Sleep | Show | Attempt  # An attempt is to be sent, and its reply read.
Actions = Generator[Action, Any, T]


def advance(actions: Actions[None], outcome: Any) -> Action | None:
    """Hand the logic the outcome of its last action. Returns its next, or None at its end."""
    try:
        return (
            actions.throw(outcome.error) if isinstance(outcome, Raised) else actions.send(outcome)
        )
    except StopIteration:
        return None
