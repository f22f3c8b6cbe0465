"""The work behind `check`: read all of the input, and gather what is wrong with it."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain
from typing import Any

from accumulator.fold.errors import Deviation, StreamError
from accumulator.reading.log_reader import LogReader
from accumulator.reading.notices import Notices
from accumulator.reading.reader import Reader
from accumulator.sources import Source, pieces

Found = Deviation | StreamError


def inspect_source(source: Source, limits: Any) -> list[Found]:
    """As one message, unless it proves to be a capture."""
    reader, head = Reader(**limits), list[Any]()
    with closing(pieces(source, reader)) as stream:
        found = _of_stream(_kept(stream, head, reader), reader)
        if reader.claude_code and not reader.saved:  # It shows only once it is being read.
            return inspect_log(chain(head, stream), limits)
    is_several = reader.exchanges and len(reader.exchanges.responses) > 1
    return _of_exchanges(reader) if is_several else found


def _kept(stream: Iterable[Any], head: list[Any], reader: Reader) -> Iterator[Any]:
    for piece in stream:
        if reader.claude_code or reader.accumulator.stage == "waiting":
            head.append(piece)
        yield piece


def _of_stream(stream: Iterable[Any], reader: Reader) -> list[Found]:
    notices, faults = Notices(reader), []
    try:
        for piece in stream:
            for effects in reader.watch(piece):
                notices.look(effects)
        notices.look(reader.close(), is_end_of_input=True)
    except StreamError as error:
        faults.append(error)
    return _in_order(reader, notices, faults)


def inspect_log(source: Source, limits: Any) -> list[Found]:
    reader = LogReader(**limits)
    notices = Notices(reader)
    reader.on_effects = notices.look
    faults = [outcome.fault for outcome in reader.logged_outcomes(source) if outcome.fault]
    return _of_exchanges(reader) if reader.exchanges else _in_order(reader, notices, faults)


def _of_exchanges(reader: Reader) -> list[Found]:
    responses = reader.exchanges.responses if reader.exchanges else ()
    return [found for saved in responses for found in _of_stream([saved], reader.another())]


def _in_order(reader: Reader, notices: Notices, faults: list[StreamError]) -> list[Found]:
    line = reader.line  # What was found at the end has no line of its own.
    placed = [one._replace(line=one.line or line) for one in reader.deviations + notices.finish()]
    if saved := reader.saved:
        placed = [one._replace(detail=saved.reported(one.detail)) for one in placed]
    found: list[Found] = [*placed, *faults]  # At one event, the sort keeps the fault last.
    return sorted(found, key=lambda one: one.event_number or math.inf)
