"""Run every peer and write the scoreboard: `python -m accumulator.conformance.scoreboard PAGE`."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from accumulator.conformance.cases import Case, load_cases
from accumulator.conformance.faults import REFUSES, faults_in, heading
from accumulator.conformance.minimal import minimal
from accumulator.conformance.peers import PEERS
from accumulator.conformance.results import OUTCOMES, Result, Run, count
from accumulator.conformance.session import Session, open_session

_INTRODUCTION = """\
# Scoreboard

How other accumulators fare on the {total} [conformance cases](conformance.md). `make scoreboard`
installs each peer in an environment of its own, runs it against a replay server on loopback, and
rewrites this page. No run talks to Anthropic.

- A framework, marked \\*, has message types of its own. It is graded by the
  [content that it sends back](conformance.md#frameworks) in its next request, which is an easier
  test, so compare frameworks only with each other.
- Some of a framework's changes are deliberate. They are listed because the turn does not return
  as it came.
- The stable SDK clients get the cases of beta features too. Their beta clients are listed apart.
- The cases and this library come from one project, so its full score is no independent result.
"""


@dataclass
class Fault:
    """A minimal stream, and how each peer that shows the fault on it failed."""

    title: str
    case: Case
    results: dict[str, Result]


def build(names: Sequence[str], cases: Sequence[Case]) -> str:
    with ExitStack() as stack:
        sessions, runs = {}, []
        for name in names:
            print(f"Running {name}", file=sys.stderr)
            if not (peer := PEERS[name]).is_current():
                peer.install()
            session = sessions[name] = stack.enter_context(open_session(peer.launch()))
            results = list(map(session.run, cases))
            runs.append(Run(name, "", peer.versions(), session.is_echoed, results))
        faults = list(_without_repeats(_distinct_faults(runs, sessions)))
    sections = _totals(runs), _by_subject(runs), _faults(runs, faults)
    lines = [_INTRODUCTION.format(total=len(cases)), *(line for part in sections for line in part)]
    return "\n".join(lines).encode(errors="backslashreplace").decode()


def _distinct_faults(runs: Sequence[Run], sessions: dict[str, Session]) -> Iterator[Fault]:
    """Only required cases count: the rest test preferences."""
    failures: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        for result in run.results:
            for title in faults_in(result) if result.fails_run else ():
                failures[title][run.name].append(result)
    for title, by_peer in failures.items():
        while by_peer:  # Peers share a stream where one case shows the fault in all of them.
            case = min(next(iter(by_peer.values())), key=_obscurity).case
            peers = {name: sessions[name] for name in by_peer}
            yield (fault := _shrunk(title, case, peers))
            by_peer = {name: by_peer[name] for name in by_peer if name not in fault.results}


def _obscurity(result: Result) -> tuple[bool, int, int]:
    """The best witness is everyday traffic, shows no other fault, and is short."""
    is_invented = result.case.subject in ("unknown", "order")
    return is_invented, len(faults_in(result)), len(result.case.sse)


def _shrunk(title: str, case: Case, sessions: dict[str, Session]) -> Fault:
    """The fault of the first peer, and of each other that shows it on the same case."""

    def is_shown(name: str, case: Case) -> bool:
        return title in faults_in(sessions[name].run(case))

    first, *others = sessions
    names = [first, *(name for name in others if is_shown(name, case))]
    smallest = minimal(case, lambda smaller: all(is_shown(name, smaller) for name in names))
    return Fault(title, smallest, {name: sessions[name].run(smallest) for name in names})


def _without_repeats(faults: Iterable[Fault]) -> Iterator[Fault]:
    """One cause may lose several fields of a stream, or refuse several cases on the same point.

    So a peer is left out of a fault if its point, or another fault in its stream, is listed.
    """
    listed: dict[str, set[str]] = defaultdict(set)
    for fault in sorted(faults, key=_is_mixed):
        point = fault.case.evidence if heading(fault.title) == REFUSES else fault.case.name
        results = {
            name: result
            for name, result in fault.results.items()
            if listed[name].isdisjoint([point, *faults_in(result)])
        }
        for name in results:
            listed[name] |= {point, fault.title}
        if results:
            yield replace(fault, results=results)


def _is_mixed(fault: Fault) -> bool:
    return any(len(faults_in(result)) > 1 for result in fault.results.values())


def _totals(runs: Sequence[Run]) -> Iterator[str]:
    yield "## Totals\n\nRequired cases, with advisory ones in brackets.\n"
    rows = [
        [
            _name(run),
            run.packages,
            *(f"{run.counts('required')[o]} ({run.counts('advisory')[o]})" for o in OUTCOMES),
        ]
        for run in runs
    ]
    yield _table(["Peer", "Versions", *map(str.capitalize, OUTCOMES.values())], rows)


def _by_subject(runs: Sequence[Run]) -> Iterator[str]:
    yield "## By subject\n\nRequired cases that lose no data, of those that were run. Added nulls"
    yield "are waived here, and a score short of full is in bold.\n"
    required = [[one for one in run.results if one.case.level == "required"] for run in runs]
    rows = [
        [
            subject,
            *(_score([r for r in column if r.case.subject == subject]) for column in required),
        ]
        for subject in dict.fromkeys(result.case.subject for result in required[0])
    ]
    yield _table(["Subject", *map(_name, runs)], [*rows, ["all", *map(_score, required)]])


def _score(results: list[Result]) -> str:
    counts = count(results)
    right, total = counts["pass"] + counts["nulls"], len(results) - counts["skip"]
    return "–" if not total else f"{right}/{total}" if right == total else f"**{right}/{total}**"


def _faults(runs: Sequence[Run], faults: list[Fault]) -> Iterator[str]:
    yield "## Faults\n"
    yield "Each distinct fault in a required case, with the smallest stream found that shows it."
    yield "To see one without the kit, save its stream with a blank line at the end, run"
    yield "`accumulator serve FILE`, and point the client at the URL that it prints.\n"
    for run in runs:
        if own := [str(n) for n, fault in enumerate(faults, 1) if run.name in fault.results]:
            yield f"- {_name(run)}: " + ", ".join(f"[{n}](#fault-{n})" for n in own)
    yield ""
    for number, fault in enumerate(faults, 1):
        yield f"### Fault {number}\n"
        yield f"**{heading(fault.title)}.** From the case `{fault.case.name}`."
        yield f"{fault.case.evidence}\n"
        peers_by_detail = defaultdict(list)
        for name, result in fault.results.items():
            peers_by_detail["; ".join(result.details()[: len(result.differences) or 1])].append(
                PEERS[name].title
            )
        for detail, titles in peers_by_detail.items():
            yield f"- {'; '.join(titles)}: {_code(detail)}"
        yield f"\n```sse\n{fault.case.sse.rstrip()}\n```\n"


def _name(run: Run) -> str:
    return PEERS[run.name].title + "\\*" * run.is_echoed


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _table(head: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *rows])


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(build(list(PEERS), load_cases()), encoding="utf-8")
