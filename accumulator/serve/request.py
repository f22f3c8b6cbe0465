"""A request, as the replay server got it."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from threading import Event
from typing import Any
from urllib.parse import unquote

from accumulator.wire.document import parse_document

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

    @cached_property
    def body(self) -> dict[str, Any]:
        """The JSON object that was sent. Raises a ValueError if it was something else."""
        if not isinstance(body := parse_document(self.raw), dict):
            raise ValueError("the input is not a JSON object")
        return body

    @property
    def prefix(self) -> str | None:
        """What the client added to the base URL: "a/b" for /a/b/v1/messages, and often "".

        None if the path is no endpoint of the Messages API.
        """
        found = _ENDPOINT.fullmatch(self.path)
        return unquote(found["prefix"]).strip("/") if found else None

    @property
    def is_streamed(self) -> bool:
        return self.body.get("stream") is True or self.path.endswith("-stream")

    @property
    def counts_tokens(self) -> bool:
        return self.path.endswith(("/count_tokens", "/count-tokens", "/count-tokens:rawPredict"))
