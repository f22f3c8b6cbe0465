"""A request, as a server on loopback got it."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from threading import Event
from typing import Any
from urllib.parse import unquote, urlsplit

from accumulator.captures.compression import Allowance, unpacked
from accumulator.fold.errors import StreamError
from accumulator.wire.document import parse_document

MAX_KEPT_BYTES = 256 * 1024 * 1024

# The Messages endpoints of Anthropic, Vertex and Bedrock. A base URL may add to their front.
_ENDPOINT = re.compile(
    r"(?P<prefix>.*?)(?:"
    r"(?:/v1)?/messages(?:/count_tokens)?"
    r"|(?:/v1)?/projects/.+:(?:rawPredict|streamRawPredict)"
    r"|/model/.+/(?:invoke|invoke-with-response-stream|count-tokens)"
    r")"
)


@dataclass(frozen=True)
class Request:
    """`path` has no query, `headers` has its names in lower case, and `raw` is the body as sent.

    `abandoned` is set if the client closes the connection before its reply has been sent.
    """

    method: str
    path: str
    headers: dict[str, str] = field(repr=False)  # They hold the client's key.
    raw: bytes
    abandoned: Event = field(default_factory=Event, repr=False, compare=False)
    query: str = field(default="", repr=False)  # It may hold a key too.

    @property
    def target(self) -> str:
        return f"{self.path}?{self.query}" if self.query else self.path

    @property
    def content(self) -> bytes:
        return decompressed(self.raw, self.headers.get("content-encoding", ""))

    @cached_property
    def body(self) -> dict[str, Any]:
        """The JSON object that was sent. Raises a ValueError if it was something else."""
        if not isinstance(body := parse_document(self.content), dict):
            raise ValueError("the input is not a JSON object")
        return body

    @cached_property
    def json(self) -> dict[str, Any] | None:
        """`body`, or None if something else was sent."""
        with suppress(ValueError):
            return self.body
        return None

    @property
    def prefix(self) -> str | None:
        """What the client added to the base URL: "a/b" for /a/b/v1/messages, and often "".

        None if the path is no endpoint of the Messages API.
        """
        found = _ENDPOINT.fullmatch(self.path)
        return unquote(found["prefix"]).strip("/") if found else None

    @property
    def is_streamed(self) -> bool:
        return (self.json or {}).get("stream") is True or self.path.endswith("-stream")

    @property
    def counts_tokens(self) -> bool:
        return self.path.endswith(("/count_tokens", "/count-tokens", "/count-tokens:rawPredict"))


def decompressed(body: bytes, encoding: str) -> bytes:
    """One that is damaged, or that would grow too large, stays as it is."""
    with suppress(StreamError):
        return unpacked(body, encoding.lower(), Allowance(MAX_KEPT_BYTES))
    return body


def api_root(url: str) -> str:
    """A server's base URL, without the endpoint that users often paste along.

    Raises a ValueError, which does not repeat the URL, since that may hold a key.
    """
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_sound = False
    if not is_sound or not re.fullmatch("[!-~]+", url):
        raise ValueError("the URL must look like http://HOST:PORT or https://HOST")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("the URL takes no user, password or query; send a key in a header")
    return url.rstrip("/").removesuffix("/v1/messages").removesuffix("/v1")
