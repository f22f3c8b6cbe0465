"""Run the peers, find the smallest stream that shows each fault, and write the page of those."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from accumulator.conformance.candidate import Candidate, open_adapter
from accumulator.conformance.cases import Case
from accumulator.conformance.causes import REFUSES, by_cause, causes_of, heading, obscurity
from accumulator.conformance.minimal import minimal
from accumulator.conformance.peers import PEERS
from accumulator.conformance.results import Result, Scorecard
from scoreboard.scores import title

_INTRODUCTION = """\
# The faults behind the scoreboard

Each distinct fault in a required case of the [scoreboard](scoreboard.md), with the smallest stream
found that shows it. To see one without the kit, save its stream with a blank line at the end, run
`accumulator serve FILE`, and point the client at the URL that it prints. The faults of
[gateways](#gateways) come last. `make scoreboard` writes this page.
"""


@dataclass
class Witness:
    """A minimal stream, and how each peer that shows the fault on it failed."""

    cause: str
    case: Case
    results: dict[str, Result]


def run_peers(names: Sequence[str], cases: Sequence[Case]) -> tuple[list[Scorecard], list[Witness]]:
    with ExitStack() as stack:
        candidates, cards = {}, []
        for name in names:
            print(f"Running {name}", file=sys.stderr)
            if not (peer := PEERS[name]).is_current():
                peer.install()
            candidate = candidates[name] = stack.enter_context(open_adapter(peer.launch()))
            results = list(map(candidate.run, cases))
            cards.append(Scorecard(name, "", peer.versions(), candidate.graded_by, results))
        return cards, list(_without_repeats(_distinct_faults(cards, candidates)))


def _distinct_faults(
    cards: Sequence[Scorecard], candidates: dict[str, Candidate]
) -> Iterator[Witness]:
    """Only required cases count: the rest test preferences."""
    failures: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for card in cards:
        for result in card.results:
            for cause in causes_of(result) if result.fails_run else ():
                failures[cause][card.name].append(result)
    for cause, by_peer in failures.items():
        while by_peer:  # Peers share a stream where one case shows the fault in all of them.
            case = min(next(iter(by_peer.values())), key=obscurity).case
            peers = {name: candidates[name] for name in by_peer}
            yield (witness := _shrunk(cause, case, peers))
            by_peer = {name: by_peer[name] for name in by_peer if name not in witness.results}


def _shrunk(cause: str, case: Case, candidates: dict[str, Candidate]) -> Witness:
    """The fault of the first peer, and of each other that shows it on the same case."""

    def is_shown(name: str, case: Case) -> bool:
        return cause in causes_of(candidates[name].run(case))

    first, *others = candidates
    names = [first, *(name for name in others if is_shown(name, case))]
    smallest = minimal(case, lambda smaller: all(is_shown(name, smaller) for name in names))
    return Witness(cause, smallest, {name: candidates[name].run(smallest) for name in names})


def _without_repeats(witnesses: Iterable[Witness]) -> Iterator[Witness]:
    """One cause may lose several fields of a stream, or refuse several cases on the same point.

    So a peer is left out of a fault if its point, or another fault in its stream, is listed.
    """
    listed: dict[str, set[str]] = defaultdict(set)
    for witness in sorted(witnesses, key=_is_mixed):
        point = witness.case.evidence if heading(witness.cause) == REFUSES else witness.case.name
        results = {
            name: result
            for name, result in witness.results.items()
            if listed[name].isdisjoint([point, *causes_of(result)])
        }
        for name in results:
            listed[name] |= {point, witness.cause}
        if results:
            yield replace(witness, results=results)


def _is_mixed(witness: Witness) -> bool:
    return any(len(causes_of(result)) > 1 for result in witness.results.values())


def faults_page(
    peers: Sequence[Scorecard], gateways: Sequence[Scorecard], witnesses: list[Witness]
) -> str:
    lines = [_INTRODUCTION]
    for card in peers:
        if own := [n for n, witness in enumerate(witnesses, 1) if card.name in witness.results]:
            lines.append(f"- {title(card)}: " + ", ".join(f"[{n}](#fault-{n})" for n in own))
    lines.append("\n## Accumulators and frameworks\n")
    for number, witness in enumerate(witnesses, 1):
        lines += [f"### Fault {number}\n", *_shown(witness)]
    lines.append("## Gateways\n\nEach cause, with the number of required checks that it fails.")
    for card in gateways:
        lines.append(f"\n### {card.name}\n")
        for group in by_cause(result for result in card.results if result.fails_run):
            example = f"`{group.results[0].case.name}`: {_code(group.detail)}"
            lines.append(f"- {'; '.join(group.causes)} ({len(group.results)}), as in {example}")
    return "\n".join(lines) + "\n"


def _shown(witness: Witness) -> Iterator[str]:
    case = witness.case
    yield f"**{heading(witness.cause)}.** From the case `{case.name}`."
    yield f"{case.evidence}\n"
    if case.needs_http:
        yield f"It shows only over HTTP: `accumulator conform --peer NAME --case {case.name}`.\n"
    peers_by_detail = defaultdict(list)
    for name, result in witness.results.items():
        detail = "; ".join(result.details()[: len(result.differences) or 1])
        peers_by_detail[detail].append(PEERS[name].title)
    for detail, titles in peers_by_detail.items():
        yield f"- {'; '.join(titles)}: {_code(detail)}"
    yield f"\n```sse\n{case.sse.rstrip()}\n```\n"


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
