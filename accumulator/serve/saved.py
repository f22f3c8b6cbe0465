"""A saved response in any format, as something that the server can send."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from accumulator.captures.compression import Allowance, unpacked
from accumulator.fold.errors import FailedStream, IncompleteStream, StreamError
from accumulator.fold.values import MAX_MESSAGE_BYTES
from accumulator.reading.log_reader import Outcome
from accumulator.reading.reader import Reader
from accumulator.reading.whole_log import WholeLog
from accumulator.serve.errors import error_body
from accumulator.sources import read
from accumulator.wire import to_sse
from accumulator.wire.document import parse_document, to_text
from accumulator.wire.to_events import to_events

_FIRST_FIELD = re.compile(rb"(?<![^\r\n])(?:event|data|id|retry)?:")


def replayable(data: bytes, *, was_cut: bool = False) -> bytes | dict[str, Any]:
    """The body that a file holds, or its stream as server-sent events.

    Server-sent events keep their bytes, broken or not, less what saving them added. Other
    formats are converted, and raise a `StreamError` if they are invalid or hold no event, as
    does a capture with several responses. `was_cut` is for one reply out of a longer log.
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
        if reader.claude_code and len(events) == 2:  # It was logged as a body, with no deltas.
            return _logged(folded, was_cut or bool(cut_replies(data)))
    if reader.saved:
        return replayable(reader.saved.content)
    if reader.decoder.format == "sse":
        return _as_sent(data)
    return to_sse(event for event in events if "type" in event)


def _logged(body: Mapping[str, Any], was_cut: bool) -> bytes | dict[str, Any]:
    """Claude Code often logs no stop reason, without which a client takes any reply for cut off."""
    whole = {**body, "stop_reason": body.get("stop_reason") or usual_stop_reason(body["content"])}
    return to_sse(list(to_events(whole))[:-2]) if was_cut else whole


def usual_stop_reason(content: Iterable[Mapping[str, Any]]) -> str:
    return "tool_use" if any(block.get("type") == "tool_use" for block in content) else "end_turn"


def cut_replies(log: bytes) -> set[int]:
    """The numbers of the replies in a log of Claude Code that may not be whole."""
    whole = WholeLog(log)
    outcomes = whole.outcome_of
    turns = [said for turns in whole.conversations.values() for said in turns]
    # Of a reply that the user went back from, only a stop reason shows that it ended.
    is_whole = {reply: _has_stop_reason(one) for reply, one in outcomes.items()}
    is_whole |= {said.reply: not said.why_cut for said in turns if said.reply}
    return {one.number for reply, one in outcomes.items() if one.fault or not is_whole[reply]}


def _has_stop_reason(outcome: Outcome) -> bool:
    return bool(outcome.message and outcome.message.get("stop_reason"))


def _as_sent(data: bytes) -> bytes:
    """In UTF-8, with no BOM and no headers above the first line."""
    if json.detect_encoding(data) != "utf-8":  # Otherwise even a damaged byte is kept.
        data = to_text(data, "replace").encode()
    first = _FIRST_FIELD.search(data)
    return data[first.start() :] if first else data
