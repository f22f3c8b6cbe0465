"""Which blocks of a request an error of the API is about, when no rule foresaw it.

An error with a code lists exact places. Others name one in their words, and count in ways of
their own: messages of one role as one, or a result's blocks among those of its message. Some
name none, as "Could not process image" does. So a place is trusted only if it fits the words.
"""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from accumulator.fold.shapes import JSONObject
from accumulator.history.sending.outbox import Path
from accumulator.history.sending.schema import ATTACHMENTS, BLOCKS, THINKING, holder
from accumulator.history.turn import as_blocks

_PLACE = re.compile(r"messages[./](\d+)[./]content[./]([\w./]+)")
_IMAGE, _DOCUMENT = frozenset({"image"}), frozenset({"document"})
_FILES = ATTACHMENTS | {"container_upload"}
_TOO_MANY = "too much media|too many images"  # The pages of PDFs count, and we cannot count those.
# What the API says, by public reports, and the blocks that it then means: their types and source.
_WORDS = [
    (re.compile(words, re.IGNORECASE), kinds, source)
    for words, kinds, source in [
        (r"invalid `?(signature|data)`? in `?(redacted_)?thinking", THINKING, None),
        (r"thinking`? blocks.* cannot be modified|bound to a different conv", THINKING, None),
        (r"(unable|trying) to download|media_download_failed|robots\.txt", ATTACHMENTS, "url"),
        (r"only https urls|url sources are not supported|url_fetch_disabled", ATTACHMENTS, "url"),
        (r"file_expired|file not found", _FILES, "file"),
        (_TOO_MANY, ATTACHMENTS, None),
        (r"could not process image|\.image\.source|image (exceeds|dimensions)", _IMAGE, None),
        (r"could not process pdf|\.(pdf|document)\.source|pdf (pages|specified)", _DOCUMENT, None),
        (r"document_text_limit_exceeded", _DOCUMENT, None),
    ]
]


class Sent(NamedTuple):
    """A block that could be done without."""

    message: int
    path: Path
    block: JSONObject


def blamed(error: Exception, messages: list[JSONObject]) -> list[Sent]:
    """The attachments or the thinking that the error refuses, if it refuses any."""
    if getattr(error, "status_code", 400) not in (200, 400, 404):  # 200 came inside a stream.
        return []
    text = f"{error} {getattr(error, 'body', '')}"
    blocks = [
        sent
        for index, message in enumerate(messages)
        for sent in _dispensable(index, (), as_blocks(message["content"]))
    ]
    meant = next(((kinds, source) for words, kinds, source in _WORDS if words.search(text)), None)
    kinds, source = meant or (THINKING | _FILES, None)
    blocks = [one for one in blocks if one.block["type"] in kinds]
    blocks = [one for one in blocks if source in (None, _source(one.block)["type"])]
    if re.search(_TOO_MANY, text, re.IGNORECASE):  # As when a rule foresees it: the older half.
        media = [one for one in blocks if _source(one.block)["type"] not in ("text", "content")]
        return media[: (len(media) + 1) // 2]
    last_reply = max((n for n, one in enumerate(messages) if one["role"] == "assistant"), default=0)
    places = [(int(index), inside) for index, inside in dict.fromkeys(_PLACE.findall(text))]
    found = [one for n, inside in places for one in _at(n, inside, blocks, messages, last_reply)]
    found = found or [one for one in blocks if _is_named(one.block, text)]
    if not found and meant and blocks:
        found = _likeliest(blocks, places[0][0] if places else None, messages, last_reply)
    thinking = {one.message for one in found if one.block["type"] in THINKING}
    return [one for one in blocks if one in found or one.message in thinking]


def _dispensable(index: int, path: Path, blocks: list[JSONObject]) -> Iterator[Sent]:
    for position, block in enumerate(blocks):
        if block["type"] in THINKING or block["type"] in _FILES:
            yield Sent(index, (*path, position), block)
        if inner := holder(block):
            yield from _dispensable(index, (*path, position), inner["content"])


def _at(
    index: int, inside: str, blocks: list[Sent], messages: list[JSONObject], last_reply: int
) -> list[Sent]:
    """The block at this place. If it can be read in two ways, one that is new is the likelier."""
    steps = re.split("[./]", inside)
    if not (path := tuple(int(step) for step in steps if step.isdecimal())):
        return []
    readings = [(index, path)]
    position = path[0]
    for joined in _joined(index, messages):
        if 0 <= position < (count := len(as_blocks(messages[joined]["content"]))):
            readings.append((joined, (position, *path[1:])))
        position -= count
    kind = next((step for step in reversed(steps) if step in BLOCKS), None)
    found = [
        one
        for reading in readings
        for one in blocks
        if one[:2] == reading and kind in (None, "tool_result", one.block["type"])
    ]
    return [one for one in found if one.message >= last_reply][:1] or found[:1]


def _joined(index: int, messages: list[JSONObject]) -> list[int]:
    """The messages at this index, if those of one role count as one."""
    roles = groupby(range(len(messages)), key=lambda n: messages[n]["role"])
    return next((list(indices) for n, (_, indices) in enumerate(roles) if n == index), [])


def _source(block: JSONObject) -> JSONObject:
    source: JSONObject = block.get("source") or {"type": "file", "file_id": block.get("file_id")}
    return source


def _is_named(block: JSONObject, text: str) -> bool:
    source = _source(block)
    name = source.get("file_id") or source.get("url")
    return isinstance(name, str) and bool(re.search(re.escape(name) + r"(?![\w/])", text))


def _likeliest(
    blocks: list[Sent], index: int | None, messages: list[JSONObject], last_reply: int
) -> list[Sent]:
    """If this is wrong, the error comes again, and then others are the likeliest.

    Later thinking goes with the earlier. And an attachment that has had a reply was once accepted.
    """
    if blocks[0].block["type"] in THINKING:
        return [next((one for one in blocks if one.message >= (index or 0)), blocks[0])]
    if index is not None:
        named = {index, *_joined(index, messages)}
        blocks = [one for one in blocks if one.message in named] or blocks
    latest = min(last_reply, blocks[-1].message)
    return [one for one in blocks if one.message >= latest]
