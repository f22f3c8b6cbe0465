"""Ask a server the same thing unstreamed and streamed, at temperature 0."""

import os
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from accumulator.equivalence.client import KEY_VARIABLES, origin
from accumulator.equivalence.comparison import Comparison, checked_body
from accumulator.equivalence.pair import Pair
from accumulator.fold.errors import FailedStream, IncompleteStream, StreamError
from accumulator.fold.values import encode_json
from accumulator.reading import accumulate
from accumulator.reading.redaction import Redactor
from accumulator.serve.errors import error_body, error_type_of
from accumulator.sources import pieces
from accumulator.wire.document import parse_document

if TYPE_CHECKING:
    from anthropic import Anthropic

CALLS_PER_REQUEST = 3

_HEADERS = {
    "anthropic-version": "2023-06-01",  # Later versions refuse any temperature.
    "connection": "close",  # llama.cpp may drop a connection that is reused after a stream.
}
_BAD_REQUEST = (400, 422)
_BUSY_STATUSES, _BUSY_ERRORS = (
    (408, 429, 502, 503, 504, 529),
    ("overloaded_error", "rate_limit_error"),
)


class ServerError(Exception):
    """The server gave nothing to compare. `status` is None if it did not answer at all."""

    verdict = "error"

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    def to_json(self) -> dict[str, Any]:
        return {"verdict": self.verdict, "error": str(self), "status": self.status}


def check_equivalence(
    client: "Anthropic", request: Mapping[str, Any], *, record: str | Path | None = None
) -> Comparison:
    """Send `request` twice unstreamed and once streamed, and compare the answers.

    Every key of the request is sent as it is, but for `stream` and `temperature`. If the
    server refuses temperature 0, all three go without. `record` is a new folder for the
    request and its answers. Raises `ServerError` if there is nothing to compare.
    """
    if record is not None and Path(record).exists():
        raise FileExistsError(f"{record} exists, and a recording is never overwritten")
    caller, notes = _Caller(client, request), []
    if request.get("temperature", 0) != 0:
        notes.append("The request's own temperature was not sent.")
    request = {key: value for key, value in request.items() if key != "stream"}
    request["temperature"] = 0
    try:
        earlier = caller.body(request)
    except ServerError as refusal:
        if refusal.status not in _BAD_REQUEST:
            raise
        del request["temperature"]  # Refusals are worded in many ways, so try it and see.
        earlier = caller.body(request)
        notes.append(f"Temperature 0 was refused: {refusal}")

    pair = Pair(
        caller.redactor.request(request), earlier, caller.body(request), caller.stream(request)
    )
    result = pair.compare()
    if isinstance(result.fault, FailedStream) and result.fault.error.get("type") in _BUSY_ERRORS:
        raise ServerError(f"in mid-stream, {result.fault.detail}", 200)
    result.notes[:0] = notes
    if record is not None:
        pair.save(Path(record))
    return result


class _Caller:
    """Makes the calls of one request. All that it returns or raises is free of keys."""

    def __init__(self, client: "Anthropic", request: Mapping[str, Any]) -> None:
        self._client = client
        self._server = origin(str(client.base_url))
        known = [os.environ.get(name, "").strip() for name in KEY_VARIABLES]
        self.redactor = Redactor(request, client.default_headers, known, url=str(client.base_url))

    def body(self, request: Mapping[str, Any]) -> dict[str, Any]:
        status, data = self._post(request)
        if status != 200:
            raise self._refusal(status, data)
        try:
            return checked_body(self.redactor.value(parse_document(data)))
        except ValueError as error:
            found = f"{error}; it begins {self._excerpt(data)!r}"
            raise ServerError(f"{self._server} sent no message: {found}", status) from None

    def stream(self, request: Mapping[str, Any]) -> bytes:
        """The stream's bytes. To refuse only the streamed call is a fault of the stream."""
        status, data = self._post({**request, "stream": True})
        if status in _BUSY_STATUSES:
            raise self._refusal(status, data)
        if status != 200:
            error = {"type": error_type_of(status), "message": str(self._refusal(status, data))}
            return encode_json(error_body(error))
        return self.redactor.stream(data)

    def _post(self, request: Mapping[str, Any]) -> tuple[int, bytes]:
        import anthropic
        import httpx2

        try:
            # `post` takes keys that `messages.create` does not know, and keeps the raw bytes.
            response = self._client.post(
                "/v1/messages",
                cast_to=httpx2.Response,
                content=encode_json(request),
                options={"headers": _HEADERS, "follow_redirects": False},  # A key would follow.
                stream="stream" in request,
            )
        except anthropic.APIStatusError as error:
            return error.status_code, error.response.content
        except anthropic.APITimeoutError:
            raise ServerError(f"{self._server} did not answer in time") from None
        except anthropic.APIConnectionError as error:
            cause = self.redactor.message(str(error.__cause__ or error))
            is_down = isinstance(error.__cause__, httpx2.ConnectError)
            trouble = "cannot reach" if is_down else "got no whole answer from"
            raise ServerError(f"{trouble} {self._server}: {cause}") from None
        with closing(response):  # A connection that drops leaves what came, for the fold to judge.
            *chunks, end = pieces(response.iter_bytes())
        data = b"".join(chunks)
        timeouts = anthropic.APITimeoutError, httpx2.TimeoutException
        if isinstance(end.cause, timeouts) and _is_incomplete(data):
            # It was we who hung up, so the cut is no fault of the stream.
            raise ServerError(f"{self._server} fell silent in mid-stream, past the timeout", 200)
        return 200, data

    def _refusal(self, status: int, data: bytes) -> ServerError:
        with suppress(ValueError, LookupError, TypeError):
            data = str(parse_document(data)["error"]["message"]).encode(errors="replace")
        said = "a redirect, which is not followed" if status < 400 else self._excerpt(data)
        return ServerError(f"{self._server} answered {status}: {said}", status)

    def _excerpt(self, data: bytes) -> str:
        return " ".join(self.redactor.message(data.decode(errors="replace")).split())[:300]


def _is_incomplete(stream: bytes) -> bool:
    try:
        accumulate(stream)
    except StreamError as error:
        return isinstance(error, IncompleteStream)
    return False
