"""Name the causes of a failed result, so that many failures with one cause count as one."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from accumulator.conformance.cases import Case
from accumulator.conformance.results import Result, type_of
from accumulator.equivalence.difference import Difference
from accumulator.fold.errors import InvalidStream, StreamError
from accumulator.reading import accumulate

REFUSES = "Refuses a whole message"

_OF_CATEGORIES = {
    "nulls": "Adds nulls",
    "defaults": "Adds zero values",
    "crash": "Crashes or hangs",
}
_VERBS = {"missing": "Drops", "added": "Adds", "type": "Changes", "value": "Changes"}
_ENDINGS = {
    "incomplete": "a cut-off stream",
    "failed": "a stream that reports an error",
    "invalid": "an invalid stream",
}


class Group(NamedTuple):
    """The failures that have these causes. The first is the clearest example."""

    causes: list[str]
    results: list[Result]

    @property
    def detail(self) -> str:
        """The line of the example that shows the first cause."""
        example = self.results[0]
        if not example.misplaced():
            for found in example.differences:
                if self.causes[0].startswith(_title(found, example)):
                    return str(found)
        return example.details()[0]

    @property
    def required(self) -> int:
        return sum(result.case.level == "required" for result in self.results)


def by_cause(results: Iterable[Result]) -> list[Group]:
    """The commonest first. Causes that always come together make one group."""
    failures = [(result, causes_of(result)) for result in results]
    failures.sort(key=lambda failure: (failure[0].case.level != "required", obscurity(failure[0])))
    places, together = defaultdict(list), defaultdict(list)
    for place, (_, causes) in enumerate(failures):
        for cause in causes:
            places[cause].append(place)
    for cause, where in places.items():
        together[tuple(where)].append(heading(cause))
    groups = [
        Group(causes, [failures[at][0] for at in where]) for where, causes in together.items()
    ]
    return sorted(groups, key=lambda group: (-group.required, -len(group.results)))


def obscurity(result: Result) -> tuple[bool, int, int]:
    """The best example is everyday traffic, shows nothing else, and is short."""
    is_invented = result.case.name.startswith(("unknown/", "order/"))
    return is_invented, len(causes_of(result)), len(result.case.sse)


def causes_of(result: Result) -> list[str]:
    """A short title for each distinct cause, with no position or value in it."""
    if not result.has_failed:
        return []
    if known := result.verdict.cause or _OF_CATEGORIES.get(result.category):
        return [known]
    if not result.differences:
        is_whole = result.case.ending == "complete"
        return [_refusal(result.verdict.reason) if is_whole else _acceptance(result.case)]
    if result.case.subject == "broken-input" and "input" in result.differences[0].path:
        return ["Makes arguments out of broken tool input"]
    if misplaced := result.misplaced():
        noun = {"messages": "turns", "tools": "tools"}.get(str(misplaced.path[-1]), "blocks")
        titles = _misplacing(Counter(misplaced.expected), Counter(misplaced.actual), noun)
    else:
        titles = list(dict.fromkeys(_title(found, result) for found in result.differences))
    return [title + " in a request" * (result.case.checks == "request") for title in titles]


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
        if case.connection == "drops":
            kind = "a dropped connection"
        elif case.ending == "incomplete" and "\nevent: message_stop" in case.sse:
            kind = "a stream that stops without a stop reason"
    return f"Takes {kind} for a whole message"


def _misplacing(expected: Counter[str], actual: Counter[str], noun: str) -> list[str]:
    lost = [
        f"{'Merges or drops' if actual[kind] else 'Drops'} `{kind}` {noun}"
        for kind in expected - actual
    ]
    return lost or [f"Adds `{kind}` {noun}" for kind in actual - expected] or [f"Reorders {noun}"]


def _title(found: Difference, result: Result) -> str:
    is_emptied = found.actual is None and found.kind != "added"
    verb, path = "Drops" if is_emptied else _VERBS[found.kind], found.path
    for depth, (key, position) in enumerate(pairwise(path[:-1]), 2):
        if key == "content" and isinstance(position, int):
            kind, (field, *deeper) = type_of(result.expected_at(path[:depth])), path[depth:]
            if field != "input" or not deeper:
                return f"{'Changes' if deeper else verb} `{field}` of `{kind}` blocks"
            if type(found.expected) in (int, float) and found.kind != "missing":
                return "Changes numbers in a tool's input"
            return f"Loses or changes the input of `{kind}` blocks"
    keys = [step for step in path if isinstance(step, str)]
    return f"{'Changes' if keys[2:] else verb} `{'.'.join(keys[:2])}`"
