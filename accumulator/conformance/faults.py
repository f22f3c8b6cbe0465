"""Name the faults in a failed result, so that many failures with one cause count as one."""

import re
from collections import Counter
from typing import Any

from accumulator.conformance.results import Result
from accumulator.equivalence.difference import ABSENT, Difference

ADDED_NULLS = "Adds nulls"

_VERBS = {"missing": "Drops", "added": "Adds", "type": "Changes", "value": "Changes"}
_ENDINGS = {
    "incomplete": "Takes a cut-off stream for a whole message",
    "failed": "Takes a stream that reports an error for a whole message",
    "invalid": "Takes an invalid stream for a whole message",
}


def faults_in(result: Result) -> list[str]:
    """A short title for each distinct fault, with no position or value in it."""
    verdict = result.verdict
    if not result.has_failed:
        return []
    if result.outcome == "nulls":
        return [ADDED_NULLS]
    if result.status == "crash":
        return ["Crashes or hangs"]
    if not verdict.differences:
        cause = re.sub(r"\d+", "N", verdict.reason.partition(": ")[2].partition("\n")[0])
        return [_ENDINGS.get(result.case.ending) or f"Refuses a whole message: `{cause[:50]}`"]
    blocks = ((verdict.nearest and verdict.nearest.message) or {}).get("content", [])
    kinds = [_kind(block) for block in blocks]
    # Once a block is out of place, all that follows it differs for no fault of its own.
    if titles := _misplaced_blocks(kinds, result.differences):
        return titles
    return list(dict.fromkeys(_title(found, kinds) for found in result.differences))


def _misplaced_blocks(expected: list[str], differences: list[Difference]) -> list[str]:
    actual = dict(enumerate(expected))
    for found in differences:
        match found.path:
            case ("content", int(position)) if found.actual is ABSENT:
                del actual[position]
            case ("content", int(position)):
                actual[position] = _kind(found.actual)
            case ("content", int(position), "type"):
                actual[position] = str(found.actual)
    if list(actual.values()) == expected:
        return []
    present = Counter(actual.values())
    titles = [
        f"{'Merges or drops' if present[kind] else 'Drops'} `{kind}` blocks"
        for kind in Counter(expected) - present
    ]
    titles = titles or [f"Adds `{kind}` blocks" for kind in present - Counter(expected)]
    return titles or ["Changes the order of blocks"]


def _title(found: Difference, kinds: list[str]) -> str:
    verb = _VERBS[found.kind]
    match found.path:
        case ("content", int(position), "input", _, *_):
            if isinstance(found.expected, (int, float)) and found.kind != "missing":
                return "Changes numbers in a tool's input"
            return f"Loses or changes the input of `{kinds[position]}` blocks"
        case ("content", int(position), str(key), *deeper):
            return f"{'Changes' if deeper else verb} `{key}` of `{kinds[position]}` blocks"
    keys = [step for step in found.path if isinstance(step, str)]
    return f"{'Changes' if keys[2:] else verb} `{'.'.join(keys[:2])}`"


def _kind(block: Any) -> str:
    return str(block.get("type") if isinstance(block, dict) else block)
