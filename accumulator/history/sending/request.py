"""Check and repair anyone's request. Both are the same pass."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from accumulator.fold.values import encode_json
from accumulator.history.sending import rules
from accumulator.history.sending.findings import Change, Problem
from accumulator.history.sending.mender import Mender
from accumulator.history.sending.ordinary import add_ordinary
from accumulator.history.sending.schema import objects
from accumulator.history.sending.setting import Setting
from accumulator.history.sending.thinking import Produced
from accumulator.history.turn import Turn, as_blocks, plain

_NO_OBJECT = Problem("", "wrong_type", "a request must be an object")
_NO_ARRAY = Problem("/messages", "wrong_type", "messages must be an array")
_EMPTY_REPLIES = ({"role": "assistant", "content": ""}, {"role": "assistant", "content": []})


class Repair(NamedTuple):
    request: dict[str, Any]
    changes: list[Change]


def check_request(request: Any) -> list[Problem]:
    """Why the API would refuse this request, in the order of the places. Empty if no reason."""
    if not isinstance(request, Mapping):
        return [_NO_OBJECT]
    return _problems(Setting.for_request(request), request.get("messages"))


def check_history(messages: Any) -> list[Problem]:
    """As `check_request`, where the rest of the request is not known."""
    return _problems(Setting.for_messages(), messages)


def repair_request(request: Mapping[str, Any]) -> Repair:
    """A copy that the API will take, and the changes. What needs no mending comes back equal."""
    if not isinstance(request, Mapping):
        raise ValueError(_NO_OBJECT.reason)
    if not isinstance(messages := _plain(request.get("messages")), list):
        raise ValueError(_NO_ARRAY.reason)
    mended, changes = _repaired(Setting.for_request(request), messages)
    return Repair({key: mended[key] for key in {**request, **mended}}, changes)


def repair_history(messages: list[Any]) -> tuple[list[Any], list[Change]]:
    """As `repair_request`, where the rest of the request is not known."""
    mended, changes = _repaired(Setting.for_messages(), _plain(messages))
    return mended["messages"], changes


def _repaired(setting: Setting, messages: list[Any]) -> Repair:
    mender = _mended(setting, messages)
    if not (changes := sorted(mender.findings.changes)):
        return Repair(setting.head | {"messages": messages}, [])
    mended = mender.request()
    mended["messages"] += messages[-1:] if _ends_open(messages) else []
    return Repair(mended, changes)


def _problems(setting: Setting, messages: Any) -> list[Problem]:
    if not isinstance(messages := _plain(messages), list):
        return [_NO_ARRAY]
    return _mended(setting, messages).findings.problems()


def _mended(setting: Setting, messages: list[Any]) -> Mender:
    prompts = 0
    while setting.is_whole and prompts < len(messages) and _is_prompt(messages[prompts]):
        prompts += 1
    if prompts:  # As other APIs have it.
        blocks = [block for one in messages[:prompts] for block in as_blocks(one["content"])]
        system = setting.head.get("system") or []
        system = as_blocks(system) if isinstance(system, (str, list)) else []
        earlier, setting = setting, Setting.for_request(setting.head | {"system": system + blocks})
        setting.findings.broken = earlier.findings.broken
        setting.findings.changes += earlier.findings.changes
    mender = Mender(setting, setting.given, is_stored=False)
    findings = mender.findings
    for number in range(1, prompts + 1):
        detail = "moved a first system message into the request's system"
        findings.mend(rules.SYSTEM_PLACE, (number,), detail, "follow a user message")
    turns = list(map(_as_turn, messages[: len(messages) - _ends_open(messages)]))
    done = prompts
    while done < len(turns):
        is_reply = turns[done].message.get("role") == "assistant"
        if not (taken := is_reply and add_ordinary(mender, turns, done, done + 1, Produced())):
            mender.add(mender.opened(messages[done], done + 1))
        done += taken or 1
    mender.finish()
    if mender.has_passed_size:
        is_over = len(encode_json(messages)) + setting.head_size > rules.MAX_REQUEST_BYTES
        findings.problem(
            rules.REQUEST_SIZE if is_over else rules.NEAR_REQUEST_SIZE, (0, "messages")
        )
    return mender


def _as_turn(message: Any) -> Turn:
    """For the short way, which counts on the shape of a turn. It stops at an empty one."""
    if not (isinstance(message, dict) and len(message) == 2 and "role" in message):
        return Turn({})
    for block in content if isinstance(content := message.get("content"), list) else ():
        if not (isinstance(block, dict) and "type" in block):
            return Turn({})
    return Turn(message if content else {})


def _ends_open(messages: list[Any]) -> bool:
    """A last, assistant message is where the model begins, so it alone may be empty."""
    return len(messages) > 1 and messages[-1] in _EMPTY_REPLIES


def _is_prompt(message: Any) -> bool:
    """Whether this is a system message of nothing but text."""
    if not (isinstance(message, dict) and message.keys() == {"role", "content"}):
        return False
    blocks = as_blocks(message["content"])
    texts = [block for block in objects(blocks) if block.get("type") == "text"]
    return message["role"] == "system" and bool(texts) and texts == blocks


def _plain(messages: Any) -> Any:
    return plain(list(messages) if isinstance(messages, Iterator) else messages)
