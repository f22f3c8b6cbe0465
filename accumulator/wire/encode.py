"""Events out, as the API frames them."""

from collections.abc import Iterable, Mapping
from typing import Any

from accumulator.fold.values import encode_json


def to_sse(events: Iterable[Mapping[str, Any]]) -> bytes:
    """These events as server-sent events."""
    return b"".join(
        # The name is escaped like the data, so that a line end in it cannot forge an event.
        b"event: %b\ndata: %b\n\n" % (encode_json(event["type"])[1:-1], encode_json(event))
        for event in events
    )
