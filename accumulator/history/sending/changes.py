"""What replay gives: the messages, and each way in which they differ from the turns."""

from typing import Any, NamedTuple


class Change(NamedTuple):
    """One way in which the messages differ from the turns."""

    turn: int  # The turn that made it necessary, counted from 1.
    code: str
    detail: str


class Replay(NamedTuple):
    """All that the next request needs from a conversation."""

    messages: list[Any]  # `Any`, so that it passes for the SDK's stable and beta parameter types.
    changes: list[Change]
    container: str | None  # For the request's `container`.
    length: int  # The number of turns, for a writer's `expect`.


class ChangeLog:
    """Apart from the replayer, so that its helpers can report without a reference cycle."""

    def __init__(self, made: list[Change], turn: int) -> None:
        self.made, self.turn = made, turn

    def report(self, code: str, detail: str, turn: int = 0) -> None:
        self.made.append(Change(turn or self.turn, code, detail))
