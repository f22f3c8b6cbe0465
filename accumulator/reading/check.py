"""All that is wrong with a stream, for the author of the server that sent it."""

from typing import NamedTuple

from accumulator.fold.errors import Deviation, StreamError
from accumulator.fold.values import MAX_DEPTH, MAX_MESSAGE_BYTES
from accumulator.sources import Source
from accumulator.wire import MAX_EVENT_BYTES


class Finding(NamedTuple):
    """One thing that is wrong, where it is, and what to mend."""

    code: str
    is_fault: bool  # A fault ends the stream; a deviation does not.
    event_number: int
    line: int | None
    detail: str
    advice: str


def check(
    source: Source,
    *,
    log: bool = False,
    max_depth: int = MAX_DEPTH,
    max_event_bytes: int = MAX_EVENT_BYTES,
    max_message_bytes: int = MAX_MESSAGE_BYTES,
) -> list[Finding]:
    """Each deviation of a stream, and then its fault if it has one.

    With `log`, the source may hold several messages. A capture always may, and each of its
    responses is checked.
    """
    from accumulator.reading.inspection import inspect_log, inspect_source

    limits = {
        "max_depth": max_depth,
        "max_event_bytes": max_event_bytes,
        "max_message_bytes": max_message_bytes,
    }
    return list(map(finding, (inspect_log if log else inspect_source)(source, limits)))


def finding(what: Deviation | StreamError) -> Finding:
    from accumulator.reading.advice import ADVICE

    is_fault = isinstance(what, StreamError)
    return Finding(
        what.code, is_fault, what.event_number, what.line, what.detail, ADVICE[what.code]
    )
