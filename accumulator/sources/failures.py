"""Which exceptions of a source are the stream's failure, and which are the caller's own.

They are known by their names and packages, so that none of those is imported.
"""

import errno
from traceback import walk_tb
from typing import Any

_HTTPX = "NetworkError", "RemoteProtocolError", "TimeoutException"
_CONNECTION_ERRORS = {
    "aiohttp": ("ClientConnectionError", "ClientPayloadError"),
    "anthropic": ("APIConnectionError",),
    "anyio": ("BrokenResourceError", "EndOfStream", "IncompleteRead"),
    "asyncio": ("IncompleteReadError", "TimeoutError"),
    "botocore": ("ConnectionError", "HTTPClientError", "IncompleteReadError"),
    "builtins": ("ConnectionError", "TimeoutError"),
    "h11": ("RemoteProtocolError",),
    "h2": ("ProtocolError",),
    "http": ("IncompleteRead",),
    "httpcore": _HTTPX,
    "httpcore2": _HTTPX,
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    "requests": ("ChunkedEncodingError", "ConnectionError", "Timeout"),
    "ssl": ("SSLError",),
    "urllib3": ("ProtocolError", "SSLError", "TimeoutError"),
}
_NETWORK_ERRNOS = errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETRESET, errno.ENETUNREACH


def is_stream_failure(error: Exception) -> bool:
    return is_lost_connection(error) or bool(error_event(error)) or _is_refusal_of_sdk(error)


def is_lost_connection(error: Exception) -> bool:
    if isinstance(error, BrokenPipeError):  # Only a write gets this, so the caller was writing.
        return False
    if isinstance(error, OSError) and error.errno in _NETWORK_ERRNOS:
        return True
    return any(
        kind.__name__ in _CONNECTION_ERRORS.get(kind.__module__.partition(".")[0], ())
        for kind in type(error).__mro__
    )


def error_event(error: Any) -> dict[str, Any] | None:
    """The `error` event that a client turned into this exception, if it did."""
    if type(error).__name__ == "EventStreamError":  # boto3's.
        said = error.response.get("Error", {})
        body = {"type": said.get("Code"), "message": said.get("Message")}
    elif getattr(error, "status_code", None) == 200 and hasattr(error, "body"):
        body = error.body  # With any other status, the request was refused before any stream.
    else:
        return None
    return {"type": "error", "error": body.get("error", body) if isinstance(body, dict) else body}


def _is_refusal_of_sdk(error: Exception) -> bool:
    """Whether the SDK gave up on an event, as `messages.stream()` does on malformed JSON."""
    if isinstance(error, OSError) or hasattr(error, "status_code"):
        return False
    return any(
        frame.f_code.co_name == "__stream__"
        and frame.f_globals.get("__name__", "").startswith("anthropic.")
        for frame, _ in walk_tb(error.__traceback__)
    )
