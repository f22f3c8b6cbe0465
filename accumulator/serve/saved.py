"""A saved response in any format, as something that the server can send."""

import json
import re
from contextlib import suppress
from typing import Any

from accumulator.captures.compression import Allowance, unpacked
from accumulator.fold.errors import FailedStream, IncompleteStream, StreamError
from accumulator.fold.values import MAX_MESSAGE_BYTES
from accumulator.reading.reader import Reader
from accumulator.serve.errors import error_body
from accumulator.sources import read
from accumulator.wire import to_sse
from accumulator.wire.document import parse_document, to_text

_FIRST_FIELD = re.compile(rb"(?<![^\r\n])(?:event|data|id|retry)?:")


def replayable(data: bytes) -> bytes | dict[str, Any]:
    """The body that a file holds, or its stream as server-sent events.

    Server-sent events keep their bytes, broken or not, less what saving them added. Other
    formats are converted, and raise a `StreamError` if they are invalid or hold no event, as
    does a capture with several responses.
    """
    data = unpacked(data, "", Allowance(MAX_MESSAGE_BYTES))
    with suppress(ValueError):
        if isinstance(body := parse_document(data), dict) and body.get("type") == "message":
            return body
    reader, events = Reader(), list[Any]()
    try:
        events.extend(read(data, reader, reader.step))
        folded = reader.finish()
    except FailedStream as failure:
        events.append(error_body(failure.error))
    except StreamError as error:
        is_only_cut = events and isinstance(error, IncompleteStream)
        if reader.decoder.format != "sse" and not is_only_cut:
            raise
    else:
        if reader.claude_code and len(events) == 2 and folded["stop_reason"]:
            return dict(folded)  # It was logged as a body, so there are no deltas to keep.
    if reader.saved:
        return replayable(reader.saved.content)
    if reader.decoder.format == "sse":
        return _as_sent(data)
    return to_sse(event for event in events if "type" in event)


def _as_sent(data: bytes) -> bytes:
    """In UTF-8, with no BOM and no headers above the first line."""
    if json.detect_encoding(data) != "utf-8":  # Otherwise even a damaged byte is kept.
        data = to_text(data, "replace").encode()
    first = _FIRST_FIELD.search(data)
    return data[first.start() :] if first else data
