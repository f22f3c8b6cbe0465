"""The page of scores."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from accumulator.conformance.causes import by_cause
from accumulator.conformance.peers import PEERS
from accumulator.conformance.results import Result, Run, count

_PAGE = Path(__file__).with_suffix(".md").read_text("utf-8")


def scores_page(peers: Sequence[Run], gateways: Sequence[Run]) -> str:
    peers = sorted(peers, key=lambda run: -_right(_at(run, "required")))
    by_body, by_echo = ([run for run in peers if run.graded_by == way] for way in ("body", "echo"))
    return _PAGE.format(
        total=len(peers[0].results),
        by_body=_table(
            ["Accumulator", "Score", "Exact", "Advisory", "Commonest fault"],
            (_row(run, str(run.counts("required")["pass"])) for run in by_body),
        ),
        by_echo=_table(["Framework", "Score", "Advisory", "Commonest fault"], map(_row, by_echo)),
        gateways=_table(
            ["Gateway", "Responses", "Requests", "At once", "Commonest fault"],
            map(_gateway_row, gateways),
        ),
        subjects="\n".join(map(_by_subject, filter(None, [by_body, by_echo]))),
        versions=_table(
            ["Name", "Packages"], ([title(run), run.packages] for run in [*peers, *gateways])
        ),
    )


def title(run: Run) -> str:
    return PEERS[run.name].title if run.name in PEERS else run.name


def _row(run: Run, *exact: str) -> list[str]:
    required, advisory = _score(_at(run, "required")), _score(_at(run, "advisory"))
    return [title(run), required, *exact, advisory, _commonest(run)]


def _gateway_row(run: Run) -> list[str]:
    required = _at(run, "required")
    scores = (
        _score([result for result in required if result.case.checks == checks])
        for checks in ("response", "request", "arrival")
    )
    return [run.name, *scores, _commonest(run)]


def _commonest(run: Run) -> str:
    losses = [result for result in _at(run, "required") if result.outcome in ("wrong", "crash")]
    return next((f"{group.causes[0]} ({len(group.results)})" for group in by_cause(losses)), "")


def _by_subject(runs: Sequence[Run]) -> str:
    columns = [_at(run, "required") for run in runs]
    rows = [
        [subject]
        + [
            _score([one for one in column if one.case.subject == subject], "**")
            for column in columns
        ]
        for subject in dict.fromkeys(result.case.subject for result in columns[0])
    ]
    return _table(["Subject", *map(title, runs)], rows)


def _at(run: Run, level: str) -> list[Result]:
    return [result for result in run.results if result.case.level == level]


def _right(results: list[Result]) -> int:
    counts = count(results)
    return counts["pass"] + counts["nulls"] + counts["defaults"]


def _score(results: list[Result], mark: str = "") -> str:
    right, total = _right(results), len(results) - count(results)["skip"]
    mark *= right < total
    return f"{mark}{right}/{total}{mark}" if total else "–"


def _table(head: list[str], rows: Iterable[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *rows])
