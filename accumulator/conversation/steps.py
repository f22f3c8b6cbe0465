"""What the logic asks of a driver. It yields a step, and is sent the result or thrown the error."""

from collections.abc import Callable, Generator
from functools import partial
from inspect import iscoroutinefunction
from typing import Any, NamedTuple, TypeVar

from accumulator.conversation.attempt import Attempt
from accumulator.live import Chunk

T = TypeVar("T")


class Raised(NamedTuple):
    """The outcome of a step that failed."""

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


class Sleep(NamedTuple):
    seconds: float


class Show(NamedTuple):
    chunk: Chunk


Step = Call | Sleep | Show | Attempt  # An attempt is to be sent, and its response read.
Steps = Generator[Step, Any, T]


def advance(steps: Steps[None], outcome: Any) -> Step | None:
    """Hand the logic the outcome of its last step. Returns its next, or None at its end."""
    try:
        return steps.throw(outcome.error) if isinstance(outcome, Raised) else steps.send(outcome)
    except StopIteration:
        return None
