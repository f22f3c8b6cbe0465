"""Each reason why the API would answer 400 to a list of messages."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from accumulator.fold.shapes import JSONObject
from accumulator.history.sending import schema
from accumulator.history.sending.check_calls import Fault, call_faults
from accumulator.history.sending.placement import admits_system, is_directive
from accumulator.history.sending.schema import BLOCKS, is_blank
from accumulator.history.turn import ROLES, as_blocks, plain
from accumulator.pointers import to_pointer

_TYPE_NAMES = {dict: "an object", list: "an array", str: "a string", bool: "a boolean"}


class Problem(NamedTuple):
    """`pointer` is a JSON Pointer into the request: to a wrong key, or to what lacks one."""

    pointer: str
    code: str
    reason: str


def check_history(messages: Any) -> list[Problem]:
    """Why the API would refuse these messages, in the order of their places. Empty if none."""
    messages = plain(list(messages) if isinstance(messages, Iterator) else messages)
    if not isinstance(messages, list):
        return [Problem("/messages", "wrong_type", "messages must be an array")]
    if not messages:
        return [Problem("/messages", "no_messages", "a request needs at least one message")]
    faults = [*call_faults(messages), *_system_places(messages), *_ending(messages)]
    try:
        msgspec.json.encode(messages)
    except UnicodeEncodeError:
        faults += _surrogates(messages, "/messages")
    marks: list[tuple[str, JSONObject]] = []
    for index, message in enumerate(messages):
        at = f"/messages/{index}"
        faults += _message(message, at, is_last=index == len(messages) - 1)
        if isinstance(message, dict):
            marks += schema.cache_marks(message.get("content"), f"{at}/content")
    for at, _ in marks[schema.MAX_CACHE_MARKS :]:
        reason = f"at most {schema.MAX_CACHE_MARKS} blocks may have cache_control"
        faults.append((f"{at}/cache_control", "too_many_cache_marks", reason))
    return sorted(map(Problem._make, faults), key=_place)


def _place(problem: Problem) -> list[str]:
    return [step.zfill(12) if step.isdigit() else step for step in problem.pointer.split("/")]


def _message(message: Any, at: str, is_last: bool) -> Iterator[Fault]:
    if not isinstance(message, dict):
        yield at, "wrong_type", "a message must be an object"
        return
    role, content = message.get("role"), message.get("content")
    if role not in ROLES:
        place = f"{at}/role" if "role" in message else at
        yield place, "wrong_role", "the role must be user, assistant or system"
    for key in message:
        if key not in ("role", "content", *(schema.SYSTEM_KEYS if role == "system" else ())):
            yield _into(at, key), "extra_key", f"a message may not have {key!r}"
    if is_directive(message):
        return
    if "content" not in message:
        yield at, "missing_key", "a message must have content"
    elif not isinstance(content, (str, list)):
        yield f"{at}/content", "wrong_type", "content must be a string or an array of blocks"
    elif not content:
        if not (is_last and role == "assistant"):
            yield f"{at}/content", "empty_content", "only a last, assistant message may be empty"
    elif isinstance(content, list):
        for position, block in enumerate(content):
            yield from _block(block, f"{at}/content/{position}", role)
    elif is_blank(content):
        yield f"{at}/content", "blank_text", "text may not be only whitespace"


def _block(block: Any, at: str, role: Any) -> Iterator[Fault]:
    if not isinstance(block, dict) or not isinstance(kind := block.get("type"), str):
        yield at, "wrong_type", "a block must be an object with a type"
        return
    if schema.is_never_sent(kind):
        yield f"{at}/type", "misplaced_block", f"a request may not hold a {kind!r} block"
    if (shape := BLOCKS.get(kind)) is None:
        return
    if role in ROLES and role not in shape.roles:
        yield at, "misplaced_block", f"no {role} message may hold a {kind} block"
    for key in shape.required:
        if key not in block or (block[key] == "" and key in schema.NEVER_EMPTY):
            code = "unsigned_thinking" if key == "signature" else "missing_key"
            yield _into(at, key) if key in block else at, code, f"a {kind} block needs its {key}"
    for key, value in block.items():
        if key not in shape.keys:
            yield _into(at, key), "extra_key", f"a {kind} block may not have {key!r}"
        elif type(value) not in shape.keys[key]:
            wanted = " or ".join(_TYPE_NAMES.get(one, "null") for one in shape.keys[key])
            yield _into(at, key), "wrong_type", f"{key!r} must be {wanted}"
    if kind == "text":
        yield from _text(block, at, role)
    elif kind == "tool_result":
        yield from _result(block, at)
    elif kind == "compaction" and block.get("content") == "":
        yield f"{at}/content", "blank_text", "a summary may be null, but not empty"
    elif schema.is_signed_summary(block) and at != "/messages/0/content/0":
        yield at, "misplaced_block", "a signed summary goes first, in place of what it covers"


def _text(block: JSONObject, at: str, role: Any) -> Iterator[Fault]:
    if isinstance(text := block.get("text"), str) and is_blank(text):
        yield f"{at}/text", "blank_text", "a text block may not be empty or only whitespace"
    if not isinstance(citations := block.get("citations"), list):
        return
    if citations and role == "user":
        yield f"{at}/citations", "extra_key", "a user's text may not have citations"
    key = schema.RESPONSE_ONLY_CITATION_KEY
    for position, citation in enumerate(citations):
        if not isinstance(citation, dict):
            yield f"{at}/citations/{position}", "wrong_type", "a citation must be an object"
        elif key in citation:
            reason = f"a citation that is sent back may not have {key!r}"
            yield f"{at}/citations/{position}/{key}", "extra_key", reason


def _result(block: JSONObject, at: str) -> Iterator[Fault]:
    content = block.get("content")
    if block.get("is_error") is True and not content:
        place = f"{at}/content" if "content" in block else at
        yield place, "empty_content", "an error result needs content"
    if "status" in block and "is_error" in block:
        yield f"{at}/status", "extra_key", "a result may have status or is_error, but not both"
    for position, inner in enumerate(content if isinstance(content, list) else ()):
        place = f"{at}/content/{position}"
        yield from _block(inner, place, "user")
        if not (isinstance(inner, dict) and isinstance(kind := inner.get("type"), str)):
            continue
        if block.get("is_error") is True and kind != "text":
            yield place, "misplaced_block", "an error result may hold only text"
        elif not schema.fits_in_result(kind) and "user" in BLOCKS[kind].roles:
            yield place, "misplaced_block", f"a result may not hold a {kind} block"


def _system_places(messages: list[Any]) -> Iterator[Fault]:
    spoken = [
        (f"/messages/{index}", message)
        for index, message in enumerate(messages)
        if isinstance(message, dict) and not is_directive(message)
    ]
    for place, (at, message) in enumerate(spoken):
        if message.get("role") != "system":
            continue
        if place == 0:
            yield at, "system_place", "the first system prompt goes in the request's `system`"
        elif not admits_system(spoken[place - 1][1]):
            yield at, "system_place", "a system message must follow a user message"
        elif place + 1 < len(spoken) and spoken[place + 1][1].get("role") == "user":
            yield at, "system_place", "a system message must come last, or before the assistant's"


def _ending(messages: list[Any]) -> Iterator[Fault]:
    """The model goes on from a last, assistant message, which it cannot do from everywhere."""
    last = messages[-1]
    if not (isinstance(last, dict) and last.get("role") == "assistant"):
        return
    blocks = as_blocks(last.get("content"))
    if not (blocks and isinstance(blocks, list) and isinstance(block := blocks[-1], dict)):
        return
    at = f"/messages/{len(messages) - 1}/content"
    if isinstance(last["content"], list):
        at += f"/{len(blocks) - 1}" + ("/text" if block.get("type") == "text" else "")
    text = block.get("text") if block.get("type") == "text" else None
    if block.get("type") == "thinking":
        yield at, "bad_ending", "a request may not end with a thinking block"
    elif isinstance(text, str) and not is_blank(text) and text[-1].isspace():
        yield at, "bad_ending", "a last, assistant message may not end with whitespace"


def _surrogates(value: Any, at: str) -> Iterator[Fault]:
    if isinstance(value, str):
        if not value.isascii() and schema.SURROGATE.search(value):
            yield at, "lone_surrogate", "text may not hold half of a surrogate pair"
    elif isinstance(value, dict):
        for key, member in value.items():
            yield from _surrogates(key, at)
            yield from _surrogates(member, _into(at, key))
    elif isinstance(value, list):
        for position, member in enumerate(value):
            yield from _surrogates(member, f"{at}/{position}")


def _into(at: str, key: object) -> str:
    return at + to_pointer([key])
