"""A client that sends a key only to the server that it is for."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from accumulator.extras import needs_recent_sdk

if TYPE_CHECKING:
    from anthropic import Anthropic

ANTHROPIC_URL = "https://api.anthropic.com"
TIMEOUT = 300.0
KEY_VARIABLES = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")

_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_NO_KEY = "unused"  # Without any, the SDK would look for the user's own.


def environment_url() -> str:
    """The server that the environment's key is for."""
    return os.environ.get("ANTHROPIC_BASE_URL") or ANTHROPIC_URL


def environment_key() -> str | None:
    return next(filter(None, map(os.environ.get, KEY_VARIABLES)), None)


def connect(
    base_url: str | None = None,
    *,
    api_key: str | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float = TIMEOUT,
) -> "Anthropic":
    """An SDK client for `base_url`; by default ANTHROPIC_BASE_URL, or else Anthropic.

    Unlike `Anthropic(base_url=...)`, it gives the environment's key and headers to that
    default server alone. Another gets `api_key`, or none. Raises a ValueError for a URL,
    a key or a header that cannot be sent.
    """
    with needs_recent_sdk("the equivalence harness"):
        import anthropic
        import httpx2

    base_url = base_url or environment_url()
    sent: dict[str, Any] = {}
    if origin(base_url) == origin(environment_url()):
        api_key = api_key or environment_key()
    else:
        lines = os.environ.get("ANTHROPIC_CUSTOM_HEADERS", "").split("\n")
        sent = {line.partition(":")[0].strip(): anthropic.omit for line in lines if ":" in line}
    api_key = (api_key or _NO_KEY).strip()
    if origin(base_url) != ANTHROPIC_URL:  # Some servers read one header, and some the other.
        sent |= {"Authorization": f"Bearer {api_key}", "X-Api-Key": api_key}
    for name, value in {"the key": api_key, **(headers or {})}.items():
        if not all(text.isascii() and text.isprintable() for text in (name, value)):
            raise ValueError(f"{name} holds a character that a header cannot carry")
    is_local = urlsplit(base_url).hostname in _LOOPBACK and base_url.startswith("http:")
    return anthropic.Anthropic(
        # The SDK adds the endpoint, which users often paste along.
        base_url=base_url.rstrip("/").removesuffix("/v1/messages").removesuffix("/v1"),
        api_key=api_key,
        default_headers=sent | dict(headers or {}),
        timeout=timeout,
        http_client=httpx2.Client(trust_env=False) if is_local else None,  # Past any proxy.
    )


def origin(url: str) -> str:
    """The scheme, host and port of a URL. Reports show no more, as the rest may hold a key."""
    try:
        parts = urlsplit(url)
        usual_port = {"http": 80, "https": 443}[parts.scheme]
        if not parts.hostname or not url.isprintable():
            raise ValueError
        host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
        port = "" if parts.port in (None, usual_port) else f":{parts.port}"
    except (KeyError, ValueError):
        raise ValueError("a base URL must look like http://HOST:PORT or https://HOST") from None
    return f"{parts.scheme}://{host}{port}"
