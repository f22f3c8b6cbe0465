"""Read a run of like deltas at one stroke, for those who only want the end result.

Nearly all of a stream is deltas that differ in nothing but their piece of text. To the fold
they are the same as one delta that holds all those pieces. Parsing each into dicts would take
three times as long as all the rest.
"""

import re
from collections.abc import Iterator
from operator import attrgetter

import msgspec

from accumulator.fold.values import encode_json

# From the end of one event to the piece in the next. Signatures are left out: theirs do not add up.
_HEAD = re.compile(
    rb'\n\nevent: content_block_delta\ndata: \{"type": ?"content_block_delta", ?"index": ?\d+,'
    rb' ?"delta": ?\{"type": ?"(?:text_delta", ?"(text)|thinking_delta", ?"(thinking)'
    rb'|input_json_delta", ?"(partial_json))":'
)
_OTHER_EVENT = re.compile(rb"\n\nevent: (?!content_block_delta)")
_SHORTEST_RUN = 8  # About. A shorter one is read as fast event by event.


class _Piece(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    text: str = ""
    thinking: str = ""
    partial_json: str = ""


class _Delta(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    delta: _Piece


_parse_deltas = msgspec.json.Decoder(list[_Delta]).decode
_PIECE_OF = {field.encode(): attrgetter(f"delta.{field}") for field in _Piece.__struct_fields__}


class DeltaRun(msgspec.Struct):
    start: int
    end: int
    events: int
    as_one_event: bytes


def runs(chunk: bytes) -> Iterator[DeltaRun]:
    """The runs in a chunk of server-sent events. One with anything else in it is passed over."""
    at = 0
    while found := _HEAD.search(chunk, at):
        head, start = found[0], found.start()
        next_other = _OTHER_EVENT.search(chunk, found.end())
        limit = next_other.start() + 2 if next_other else len(chunk)
        end = chunk.rfind(b"\n\n", start, limit)  # That of the last whole delta.
        at = max(end, found.end())
        if end - start < _SHORTEST_RUN * len(head):
            continue
        _, *tails = chunk[start:end].rsplit(head)  # Twice as fast as `split`.
        if (text := _joined(tails, field=found[found.lastindex or 0])) is not None:
            yield DeltaRun(
                start + 2, end + 2, len(tails), b"%b%b}}\n\n" % (head[2:], encode_json(text))
            )


def _joined(tails: list[bytes], field: bytes) -> str | None:
    """Each tail should be a string and two braces. With a shorter head, they parse as one array."""
    short_head = b',{"delta":{"%b":' % field
    array = b"[%b%b]" % (short_head[1:], short_head.join(tails))
    try:
        deltas = [] if b"\n" in array else _parse_deltas(array)
    except ValueError:
        return None
    return "".join(map(_PIECE_OF[field], deltas)) if len(deltas) == len(tails) else None
