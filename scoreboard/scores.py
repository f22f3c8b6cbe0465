"""The page of scores."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from accumulator.conformance.causes import by_cause
from accumulator.conformance.peers import PEERS
from accumulator.conformance.results import Result, Scorecard, count

_PAGE = Path(__file__).with_suffix(".md").read_text("utf-8")


def scores_page(peers: Sequence[Scorecard], gateways: Sequence[Scorecard]) -> str:
    peers = sorted(peers, key=lambda card: -_right(_at(card, "required")))
    by_body, by_echo = (
        [card for card in peers if card.graded_by == way] for way in ("body", "echo")
    )
    return _PAGE.format(
        total=len(peers[0].results),
        by_body=_table(
            ["Accumulator", "Score", "Exact", "Advisory", "Commonest fault"],
            (_row(card, str(card.counts("required")["pass"])) for card in by_body),
        ),
        by_echo=_table(["Framework", "Score", "Advisory", "Commonest fault"], map(_row, by_echo)),
        gateways=_table(
            ["Gateway", "Responses", "Requests", "At once", "Commonest fault"],
            map(_gateway_row, gateways),
        ),
        subjects="\n".join(map(_by_subject, filter(None, [by_body, by_echo]))),
        versions=_table(
            ["Name", "Packages"], ([title(card), card.packages] for card in [*peers, *gateways])
        ),
    )


def title(card: Scorecard) -> str:
    return PEERS[card.name].title if card.name in PEERS else card.name


def _row(card: Scorecard, *exact: str) -> list[str]:
    required, advisory = _score(_at(card, "required")), _score(_at(card, "advisory"))
    return [title(card), required, *exact, advisory, _commonest(card)]


def _gateway_row(card: Scorecard) -> list[str]:
    required = _at(card, "required")
    scores = (
        _score([result for result in required if result.case.checks == checks])
        for checks in ("response", "request", "arrival")
    )
    return [card.name, *scores, _commonest(card)]


def _commonest(card: Scorecard) -> str:
    losses = [result for result in _at(card, "required") if result.category in ("wrong", "crash")]
    return next((f"{group.causes[0]} ({len(group.results)})" for group in by_cause(losses)), "")


def _by_subject(cards: Sequence[Scorecard]) -> str:
    columns = [_at(card, "required") for card in cards]
    rows = [
        [subject]
        + [
            _score([one for one in column if one.case.subject == subject], "**")
            for column in columns
        ]
        for subject in dict.fromkeys(result.case.subject for result in columns[0])
    ]
    return _table(["Subject", *map(title, cards)], rows)


def _at(card: Scorecard, level: str) -> list[Result]:
    return [result for result in card.results if result.case.level == level]


def _right(results: list[Result]) -> int:
    counts = count(results)
    return counts["pass"] + counts["nulls"] + counts["defaults"]


def _score(results: list[Result], mark: str = "") -> str:
    right, total = _right(results), len(results) - count(results)["skip"]
    mark *= right < total
    return f"{mark}{right}/{total}{mark}" if total else "–"


def _table(head: list[str], rows: Iterable[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *rows])
