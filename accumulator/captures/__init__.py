"""Files in which other programs saved Messages responses: cassettes, HAR files and logs.

A capture is opened once, into the responses that it holds. What follows never knows where they
came from, and never sees a header. Nothing here does I/O, and the other modules are imported
only when a capture is met, so that a plain stream does not wait for them.
"""

import re
from collections.abc import Collection, Sequence
from typing import Any

import msgspec

from accumulator.fold.errors import FailedStream, StreamError
from accumulator.fold.values import encode_json, parse_json

_START_OF_A_SECRET = 12


class SavedResponse(msgspec.Struct):
    """One response of a capture. A list of just this is a source."""

    number: int  # Among those that hold a message, from 1. Otherwise 0.
    place: str  # In the file's own terms, such as `interactions[2]`.
    content: bytes  # A stream or a body, in a format of `wire`.
    lines: Sequence[int] = ()  # The file's line for each of the content's, where that is known.
    fault: StreamError | None = None  # Why the content ends where it does, if the file is to blame.
    status: int | None = None
    request: dict[str, Any] | None = None  # Its body.
    model_in_path: str = ""  # Bedrock and Vertex name it there, and not in the body.
    secrets: tuple[str, ...] = ()  # The keys and cookies that came with the request.
    secrets_of_file: Collection[str] = ()  # Those of every exchange, with any endpoint.

    def __repr__(self) -> str:
        return f"<SavedResponse {self.label}>"

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [f"message {self.number}" * bool(self.number), self.place]))

    def file_line(self, line: int) -> int:
        return self.lines[min(max(line, 1), len(self.lines)) - 1] if self.lines else 0

    def placed(self, error: StreamError) -> StreamError:
        """An error of this response, with its place and without the secrets."""
        if not isinstance(error, FailedStream):
            error.args = (*error.args[:-1], self.reported(error.detail))
            return error
        failure = _PlacedFailure(parse_json(self._screened(encode_json(error.error).decode())))
        vars(failure).update(vars(error), error=failure.error, label=self.label)
        return failure

    def reported(self, detail: str) -> str:
        return f"{self._screened(detail)}; in {self.label}"

    def _screened(self, text: str) -> str:
        """A report may have cut a secret short, so it is known by its start."""
        for secret in self.secrets_of_file:
            if (start := secret[:_START_OF_A_SECRET]) in text:
                text = text.replace(secret, start)
                text = re.sub(rf"{re.escape(start)}[\w.+/=-]*", "[redacted]", text)
        return text


class _PlacedFailure(FailedStream):
    """Its `error` stays the server's own, so the place cannot be added to that."""

    label: str

    @property
    def detail(self) -> str:
        return f"{super().detail}; in {self.label}"
