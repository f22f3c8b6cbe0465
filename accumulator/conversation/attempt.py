"""One try at a request: how its response is read, and whether a failure may be tried again.

The SDK retries until a response begins, and never after that. We retry only after that.
Neither does where a server tool may have run, unless the caller allows it.
"""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from accumulator.fold.errors import FailedStream, IncompleteStream, StreamError
from accumulator.history import Recording
from accumulator.history.sending.schema import SERVER_CALLS, SERVER_RESULTS
from accumulator.live import Chunk, LiveReader
from accumulator.sources import End

_MAX_DELAY = 8.0
_PASSING_ERRORS = (
    "api_error",
    "overloaded_error",
    "rate_limit_error",
    "timeout_error",
    # Bedrock's.
    "internalServerException",
    "modelStreamErrorException",
    "modelTimeoutException",
    "serviceUnavailableException",
    "throttlingException",
)


@dataclass
class Attempt:
    """A driver enters `send()`, calls `begin`, and then `read` for each piece."""

    send: Callable[[], Any]  # Gives the SDK's context manager for the raw response.
    recording: Recording
    is_shown: bool
    may_retry: bool
    may_repeat_server_calls: bool
    will_retry: bool = False
    sdk_retries: int = 0

    def begin(self, response: Any) -> None:
        self._live = LiveReader(self.recording) if self.is_shown else None
        self.sdk_retries = response.retries_taken
        self.may_retry &= response.headers.get("x-should-retry") != "false"

    def read(self, piece: Any) -> Iterator[Chunk]:
        try:
            if self._live is None:
                self.recording.feed(piece)
            elif isinstance(piece, End):  # `done` waits until the reply is stored.
                yield from (chunk for chunk in self._live.step(piece) if chunk.type != "done")
            else:
                yield from self._live.step(piece)
            if isinstance(piece, End):
                self.recording.finish()
        except StreamError as error:
            is_safe = self.may_repeat_server_calls or not self._has_used_a_server_tool()
            self.will_retry = self.may_retry and is_safe and _may_pass(error)
            if self.will_retry:
                self.recording.discard()
            raise

    def _has_used_a_server_tool(self) -> bool:
        partial: Any = self.recording.accumulator.snapshot() or {}
        blocks = [*(partial.get("content") or ()), *(partial.get("incomplete_content") or ())]
        seen = {block["type"].removeprefix("incomplete_") for block in blocks}
        return bool(seen & (SERVER_CALLS | SERVER_RESULTS))


def back_off(first: float, attempt: int) -> float:
    """Seconds to wait after this attempt. The jitter parts clients that were cut off together."""
    return min(first * 2.0 ** min(attempt - 1, 64), _MAX_DELAY) * random.uniform(0.75, 1)


def _may_pass(error: StreamError) -> bool:
    if isinstance(error, FailedStream):
        is_spend_cap = "spend_limit" in str(error.error.get("details"))
        return error.error.get("type") in _PASSING_ERRORS and not is_spend_cap
    return isinstance(error, IncompleteStream)  # A cut or a stall.
