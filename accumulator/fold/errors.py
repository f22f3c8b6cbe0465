"""The three ways in which a stream can end badly, and the milder deviation."""

from typing import Any, NamedTuple

from accumulator.fold.shapes import Message


class Deviation(NamedTuple):
    """A break of the grammar that left the meaning clear, so the fold went on."""

    code: str
    event_number: int
    detail: str
    line: int | None = None


class StreamError(Exception):
    """The stream gave no whole message. `partial` holds what had arrived."""

    code: str
    partial: Message | None = None
    event_number: int = 0  # Counted from 1, so 0 means that no event had come.
    line: int | None = None  # Known when the events were read from text.

    @property
    def detail(self) -> str:
        """What went wrong, without the place."""
        return str(self.args[-1])

    def add_detail(self, more: str) -> None:
        self.args = (*self.args[:-1], f"{self.args[-1]}; {more}")

    def __str__(self) -> str:
        places = {"event": self.event_number, "line": self.line}
        place = ", ".join(f"{unit} {number}" for unit, number in places.items() if number)
        return f"{self.detail} ({place})" if place else self.detail


class IncompleteStream(StreamError):
    """The input ended before the message did."""

    code = "incomplete"


class FailedStream(StreamError):
    """The server reported an error. `error` is its error object, as sent."""

    code = "failed"

    def __init__(self, error: dict[str, Any]) -> None:
        super().__init__(error)
        self.error = error

    @property
    def detail(self) -> str:
        kind, message = self.error.get("type", "error"), self.error.get("message", self.error)
        return f"the server reported {kind!r}: {message!r:.1000}"


class InvalidStream(StreamError):
    """The stream broke the protocol so that no body can be trusted. `code` says how."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code = code
