"""All that is wrong with a stream, for the author of the server that sent it."""

from typing import NamedTuple

from accumulator.fold.errors import Deviation, StreamError
from accumulator.fold.values import MAX_DEPTH, MAX_MESSAGE_BYTES
from accumulator.reading.advice import ADVICE
from accumulator.reading.log_reader import LogReader
from accumulator.reading.notices import Notices
from accumulator.reading.reader import Reader
from accumulator.sources import Source, read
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

    With `log`, the source may hold several messages.
    """
    reader = (LogReader if log else Reader)(
        max_depth=max_depth, max_event_bytes=max_event_bytes, max_message_bytes=max_message_bytes
    )
    notices = Notices(reader)
    faults = []
    try:
        for effects in read(source, reader, reader.watch):
            notices.look(effects)
        if not log:
            notices.look(reader.close(), is_end_of_input=True)
    except StreamError as error:
        faults.append(finding(error))
    in_order = sorted(reader.deviations + notices.finish(), key=lambda one: one.event_number)
    line = reader.decoder.line or None  # What was found at the end has no line of its own.
    return [finding(one._replace(line=one.line or line)) for one in in_order] + faults


def finding(what: Deviation | StreamError) -> Finding:
    is_fault = isinstance(what, StreamError)
    return Finding(
        what.code, is_fault, what.event_number, what.line, what.detail, ADVICE[what.code]
    )
