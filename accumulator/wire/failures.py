"""Which exceptions of a source are the stream's failure, and which are the caller's own.

They are known by the package that they come from, so that none of those is imported.
"""

from traceback import walk_tb
from typing import Any

_NETWORK_PACKAGES = frozenset(
    [
        "aiohttp",
        "anthropic",
        "anyio",
        "asyncio",
        "botocore",
        "h11",
        "h2",
        "http",
        "httpcore",
        "httpcore2",
        "httpx",
        "httpx2",
        "requests",
        "socket",
        "ssl",
        "urllib3",
    ]
)


def is_stream_failure(error: Exception) -> bool:
    return is_dropped_connection(error) or is_raised_in_sdk(error)


def is_dropped_connection(error: Exception) -> bool:
    # Those packages raise a RuntimeError for misuse, such as reading a response twice.
    if isinstance(error, RuntimeError):
        return False
    if isinstance(error, UnicodeDecodeError):  # A text file that is cut inside a character.
        return error.reason == "unexpected end of data"
    # Other kinds of OSError, such as a missing file or a damaged archive, are local trouble.
    if isinstance(error, (ConnectionError, TimeoutError, EOFError)) or type(error) is OSError:
        return True
    packages = {kind.__module__.partition(".")[0] for kind in type(error).__mro__}
    return not packages.isdisjoint(_NETWORK_PACKAGES)


def is_raised_in_sdk(error: Exception) -> bool:
    """Whether the SDK gave up on the stream, as `messages.stream()` does on malformed JSON."""
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    modules = (frame.f_globals.get("__name__", "") for frame in frames)
    return any(
        name.startswith(("anthropic._streaming", "anthropic.lib.streaming")) for name in modules
    )


def error_event(error: Exception) -> dict[str, Any] | None:
    """The `error` event that the SDK turned into this exception, if it did."""
    if not (hasattr(error, "status_code") and hasattr(error, "body")):
        return None
    body = error.body
    return {"type": "error", "error": body.get("error", body) if isinstance(body, dict) else body}
