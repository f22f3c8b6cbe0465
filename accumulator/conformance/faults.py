"""Name the faults in a failed result, so that many failures with one cause count as one."""

import re
from collections import Counter

from accumulator.conformance.cases import Case
from accumulator.conformance.results import Result
from accumulator.equivalence.difference import Difference
from accumulator.fold.errors import InvalidStream, StreamError
from accumulator.reading import accumulate

ADDED_NULLS = "Adds nulls"
REFUSES = "Refuses a whole message"

_VERBS = {"missing": "Drops", "added": "Adds", "type": "Changes", "value": "Changes"}
_ENDINGS = {
    "incomplete": "a cut-off stream",
    "failed": "a stream that reports an error",
    "invalid": "an invalid stream",
}


def faults_in(result: Result) -> list[str]:
    """A short title for each distinct fault, with no position or value in it."""
    if not result.has_failed:
        return []
    if result.outcome == "nulls":
        return [ADDED_NULLS]
    if result.status == "crash":
        return ["Crashes or hangs"]
    if not result.differences:
        is_whole = result.case.ending == "complete"
        return [_refusal(result.verdict.reason) if is_whole else _acceptance(result.case)]
    if result.case.subject == "broken-input" and "input" in result.differences[0].path:
        return ["Makes arguments out of broken tool input"]
    expected, actual = result.block_types()
    if expected != actual:
        return _misplaced_blocks(Counter(expected), Counter(actual))
    return list(dict.fromkeys(_title(found, expected) for found in result.differences))


def heading(title: str) -> str:
    """A title for people to read, without the words that only tell refusals apart."""
    return REFUSES if title.startswith(REFUSES) else title


def _refusal(reason: str) -> str:
    """Errors are told apart by their opening words, and by the types of event that they quote."""
    error = reason.partition(": ")[2].partition("\n")[0]
    words = re.split(r"[\d{\[]| '", error)[0][:80].strip()
    return " ".join([f"{REFUSES}: {words}", *re.findall(r'"type": ?"(\w+)"', error)[:3]])


def _acceptance(case: Case) -> str:
    kind = _ENDINGS[case.ending]
    try:
        accumulate(case.stream)
    except InvalidStream as error:
        kind += f" (`{error.code}`)"
    except StreamError:
        if case.ending == "incomplete" and "\nevent: message_stop" in case.sse:
            kind = "a stream that stops without a stop reason"
    return f"Takes {kind} for a whole message"


def _misplaced_blocks(expected: Counter[str], actual: Counter[str]) -> list[str]:
    lost = [
        f"{'Merges or drops' if actual[kind] else 'Drops'} `{kind}` blocks"
        for kind in expected - actual
    ]
    return lost or [f"Adds `{kind}` blocks" for kind in actual - expected] or ["Reorders blocks"]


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
