"""Cache marks, which count over the whole request: tools, system, messages, and its own."""

from collections.abc import Callable
from typing import Any, NamedTuple

from accumulator.fold.shapes import JSONObject
from accumulator.history.sending import rules
from accumulator.history.sending.findings import Findings, Place
from accumulator.history.sending.schema import holder

KEY = "cache_control"


class _Mark(NamedTuple):
    on: JSONObject
    at: Place

    @property
    def is_long(self) -> bool:
        return bool(self.on[KEY].get("ttl") == "1h")


def mend_marks(
    request: JSONObject,
    marked: dict[int, JSONObject],
    last: int,
    origin: Callable[[int, tuple[int, ...]], Place],
    is_whole: bool,
    findings: Findings,
) -> None:
    """Changes, in place, the request and the `marked` messages. `last` is the last one's index.

    Unless the request `is_whole`, only its messages will be sent as they are here.
    """
    head = []
    for key in "tools", "system":
        if isinstance(request.get(key), list):
            request[key] = [dict(one) if isinstance(one, dict) else one for one in request[key]]
            head += [_Mark(on, (0, key, *path, KEY)) for on, path in _marked(request[key], False)]
    inner = [
        _Mark(on, (*origin(index, path), KEY))
        for index, message in marked.items()
        for on, path in _marked(message["content"], True)
    ]
    own = [_Mark(request, (0, KEY))] if request.get(KEY) else []
    head_findings = findings if is_whole else Findings()
    head = [mark for mark in head if _is_sound(mark, head_findings)]
    inner = [mark for mark in inner if _is_sound(mark, findings)]
    own = [mark for mark in own if _is_sound(mark, findings)]

    surplus = (head + inner)[rules.MAX_CACHE_MARKS - len(own) :]
    for mark in surplus:
        findings.problem(rules.MARK_COUNT, mark.at)
    for mark in (inner + head if is_whole else inner)[: len(surplus)]:  # The oldest message first.
        findings.change(KEY, mark.at[0], "left out an old cache mark: a request may have four")
        del mark.on[KEY]
    marks = [mark for mark in head + inner if KEY in mark.on]

    is_at_end = marks and last in marked and marks[-1].on is marked[last]["content"][-1]
    if own and is_at_end and marks[-1].is_long and not own[0].is_long:
        findings.problem(rules.MARK_AT_END, marks[-1].at)
        _set_lifetime(own[0], "1h", findings)
    _order(marks + own, is_whole, findings)


def _order(marks: list[_Mark], is_whole: bool, findings: Findings) -> None:
    """All up to the last 1h mark is billed at its rate, so to lengthen the others costs nothing."""
    short: list[_Mark] = []
    for mark in marks:
        if not mark.is_long:
            short.append(mark)
        elif short and (is_whole or short[0].at[0]):
            findings.problem(rules.MARK_ORDER, mark.at)
            while short:
                _set_lifetime(short.pop(), "1h", findings)
        elif short and mark.at[0]:
            findings.problem(rules.MARK_ORDER, mark.at)
            _set_lifetime(mark, "5m", findings)


def _set_lifetime(mark: _Mark, ttl: str, findings: Findings) -> None:
    findings.change(KEY, mark.at[0], f"gave a cache mark a ttl of {ttl}, to agree with another")
    mark.on[KEY] = mark.on[KEY] | {"ttl": ttl}


def _is_sound(mark: _Mark, findings: Findings) -> bool:
    """Mends its form. False if it has to go."""
    value = mark.on[KEY]
    if mark.at[1] == "tools" and mark.on.get("defer_loading"):
        where = "on a deferred tool"
        findings.mend(rules.MARK_PLACE, mark.at, f"left out a cache mark {where}", where)
        del mark.on[KEY]
        return False
    given = value if isinstance(value, dict) else {}
    if given.get("type") != "ephemeral" or given.get("ttl", "5m") not in ("5m", "1h"):
        findings.mend(rules.MARK_FORM, mark.at, "wrote a cache mark in the API's form")
        mark.on[KEY] = {"type": "ephemeral"} | ({"ttl": "1h"} if given.get("ttl") == "1h" else {})
    return True


def _marked(blocks: Any, looks_inside: bool) -> list[tuple[JSONObject, tuple[int, ...]]]:
    found: list[tuple[JSONObject, tuple[int, ...]]] = []
    for position, block in enumerate(blocks if isinstance(blocks, list) else ()):
        if isinstance(block, dict):
            if looks_inside and (inner := holder(block)):
                found += [(on, (position, *path)) for on, path in _marked(inner["content"], True)]
            if block.get(KEY) is not None:
                found.append((block, (position,)))
    return found
