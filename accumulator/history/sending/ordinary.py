"""A short way past the rules, for the exchanges that most conversations are made of.

It decides nothing. It takes only what plainly needs no mending, and leaves all else to the
mender; a test holds the two to the same result.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from accumulator.fold.shapes import JSONObject
from accumulator.history.sending import attachments
from accumulator.history.sending.findings import Findings, Part, Place, part
from accumulator.history.sending.mender import Mender
from accumulator.history.sending.outbox import Origins, Run
from accumulator.history.sending.rules import MAX_NAME
from accumulator.history.sending.schema import NOT_IN_TOOL_ID
from accumulator.history.sending.thinking import Produced
from accumulator.history.turn import Turn, as_blocks

_STOPS = ("end_turn", "tool_use", "stop_sequence", "max_tokens")
_MOST_IMAGES = 8  # In a run, so that little is done in vain when it turns out to pass a limit.
_DIRECT = {"type": "direct"}


def add_ordinary(
    mender: Mender,
    turns: list[Turn],
    start: int,
    number: int,
    produced: Produced,
    texts: Sequence[bytes] = (),
) -> int:
    """Add whole exchanges from `start` on: each a reply, and the user turns up to the next reply.

    `number` is that of the first turn, and `produced` holds for replies with the same prefix.
    `texts` are the first of the turns as they were stored. Gives how many turns were taken.
    """
    if number <= mender.by_the_rules or not mender.takes_runs():
        return 0
    first = number - start  # The number of `turns[0]`.
    messages: list[JSONObject] = []
    origins: list[Origins] = []
    ids: dict[str, int] = {}  # Of the calls, each with the index of its turn.
    waiting: set[str] = set()
    images: list[Part] = []
    prefix, used = turns[start].prefix, mender.pairing.uses
    needs_digest = produced.prefix.messages or mender.digests is not None  # So one at a time.
    author: Any = ...  # None would be a reply that names no model.
    may_think, thinkers = False, [0]  # The numbers of the turns that think.
    end, kept, is_answering, is_whole = start, 0, False, True
    for index in range(start, len(turns)):
        turn = turns[index]
        message = turn.message
        content: Any = message.get("content")
        role, keys = message.get("role"), len(message)
        if role == "user" and keys == 2:
            if turn.omitted:
                break
            if not is_answering:
                if not (content.strip() if type(content) is str else _is_words(content)):
                    break
            elif not _answers(content, waiting, first + index, images, mender):
                break
            elif index != end + 1:  # Results that follow results.
                if not mender.is_stored:
                    break
                _join(messages, content, origins, first + index)
                is_whole = not waiting
                continue
            messages.append(message)
            origins.append(first + index)
            is_whole = not waiting
            continue
        if not is_whole or turn.discarded or role != "assistant":
            break
        if keys != 2 and message.get("stop_reason") not in _STOPS:
            break
        end, kept = index, len(messages)
        if message.get("container") or "tool_calls" in message:
            break
        if turn.omitted or (kept and (needs_digest or len(images) >= _MOST_IMAGES)):
            break
        if turn.prefix != prefix or turn.status != "complete" or type(content) is not list:
            break
        for block in content:
            kind = block["type"]
            if kind == "text":
                text = block.get("text")
                if type(text) is not str or not text or text.isspace():
                    break
                if len(block) != 2 and (len(block) != 3 or block.get("citations", ()) is not None):
                    break
            elif kind == "tool_use":
                if not _is_call(block) or (call_id := block["id"]) in used or call_id in ids:
                    break
                ids[call_id] = index
                waiting.add(call_id)
            elif kind == "thinking":
                if message.get("model") != author:
                    author = message.get("model")
                    may_think = mender.takes_thinking(produced, first + index, author)
                signature = block.get("signature")
                if not (may_think and len(block) == 3 and signature and type(signature) is str):
                    break
                if type(block.get("thinking")) is not str:
                    break
                thinkers.append(first + index)
            else:
                break
        else:
            if content:
                messages.append({"role": "assistant", "content": content})
                origins.append(first + index)
                is_answering, is_whole = bool(waiting), False
                continue
        break
    else:
        if is_whole:
            end, kept = len(turns), len(messages)
    if not kept:
        return 0
    del messages[kept:], origins[kept:]
    while ids and next(reversed(ids.values())) >= end:
        ids.popitem()
    after = first + end
    images = [image for image in images if image.at[0] < after]
    last_thinker = next(one for one in reversed(thinkers) if one < after)
    last_reply = next(at for at in range(end - 1, -1, -1) if turns[at].role == "assistant")
    last_kind = as_blocks(messages[-1]["content"])[-1]["type"]
    with suppress(UnicodeEncodeError):
        source: bytes | list[bytes] = list(texts[start:end])
        if len(source) < end - start:
            source = msgspec.json.encode(messages)
        elif len(source) > kept:  # Results were joined.
            source = [
                texts[at - first] if isinstance(at, int) else msgspec.json.encode(one)
                for one, at in zip(messages, origins, strict=True)
            ]
        run = Run(source, origins, "user", last_kind, last_thinker)
        if mender.add_run(run, messages, ids.keys(), images, first + last_reply):
            return end - start
    mender.by_the_rules = after  # So that these are not tried again and again.
    return 0


def _is_call(block: JSONObject) -> bool:
    call_id, name = block.get("id"), block.get("name")
    return (
        (len(block) == 4 or (len(block) == 5 and block.get("caller") == _DIRECT))
        and type(block.get("input")) is dict
        and type(name) is str
        and 0 < len(name) <= MAX_NAME
        and type(call_id) is str
        and call_id.isascii()
        and (call_id.isidentifier() or (call_id != "" and not NOT_IN_TOOL_ID.search(call_id)))
    )


def _sound_image(block: Any, at: Place, mender: Mender) -> Part | None:
    if type(block) is not dict or len(block) != 2 or block.get("type") != "image":
        return None
    if type(block.get("source")) is not dict:
        return None
    findings = Findings()
    image = attachments.mended(part(block, at), mender.setting.max_image_bytes, findings)
    return None if findings.changes else image


def _is_words(content: Any) -> bool:
    if type(content) is not list or not content:
        return False
    for block in content:
        if type(block) is not dict or len(block) != 2 or block.get("type") != "text":
            return False
        if type(text := block.get("text")) is not str or not text or text.isspace():
            return False
    return True


def _answers(
    content: Any, waiting: set[str], number: int, images: list[Part], mender: Mender
) -> bool:
    """Whether this is only plain results for these calls. Strikes them off, and gathers images."""
    if type(content) is not list or not content:
        return False
    for position, block in enumerate(content):
        call_id = block.get("tool_use_id")
        if block["type"] != "tool_result" or type(call_id) is not str or call_id not in waiting:
            return False
        if len(block) != 3 and (len(block) != 4 or type(block.get("is_error")) is not bool):
            return False
        if not ((type(inner := block.get("content")) is str and inner) or _is_words(inner)):
            if type(inner) is not list or not inner or block.get("is_error"):
                return False
            for step, one in enumerate(inner):
                if image := _sound_image(
                    one, (number, "content", position, "content", step), mender
                ):
                    images.append(image)
                elif not _is_words([one]):
                    return False
        waiting.remove(call_id)
    return True


def _join(
    messages: list[JSONObject], results: list[Any], origins: list[Origins], number: int
) -> None:
    """Results that were stored apart go in one message."""
    if isinstance(places := origins[-1], int):
        places = origins[-1] = {(): (places,)}
    earlier = messages[-1]["content"]
    for position in range(len(results)):
        places[(len(earlier) + position,)] = (number, "content", position)
    messages[-1] = {"role": "user", "content": earlier + results}
