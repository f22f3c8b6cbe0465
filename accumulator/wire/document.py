"""A file that holds one JSON value, such as a body, a request or a history."""

import json
import re
from typing import Any

from accumulator.fold.errors import InvalidStream
from accumulator.fold.values import MAX_DEPTH, checked_copy, parse_json

_HTTP_HEADERS = r"(?:\s*HTTP/(?:[^\r\n]+(?:\r\n|\r|\n))+)*"  # As `curl -i` saves them.

# In a log these begin the next message, or show that it went wrong. Others trail the last one.
OPENING_EVENTS = "message_start", "content_block_start", "content_block_delta", "error"


def as_events(body: Any) -> list[dict[str, Any]]:
    """The shortest stream of an unstreamed body."""
    return [{"type": "message_start", "message": body}, {"type": "message_stop"}]


def to_text(data: bytes, errors: str = "surrogatepass") -> str:
    """A saved file's text, without its BOM."""
    return data.decode(json.detect_encoding(data), errors)


def parse_document(data: bytes, max_depth: int = MAX_DEPTH) -> Any:
    """The value that a saved file spells. Raises a ValueError that names the cause."""
    text = to_text(data)
    if not text.strip():
        raise ValueError("the input is empty")
    # The headers become blank lines, so that an error still gives the file's own line.
    text = re.sub(_HTTP_HEADERS, lambda found: "\n" * len(found[0].splitlines()), text, count=1)
    try:
        return checked_copy(parse_json(text), max_depth)
    except InvalidStream as error:
        raise ValueError(error.detail) from None
    except ValueError as error:
        raise ValueError(f"the input is not JSON: {error}") from None
