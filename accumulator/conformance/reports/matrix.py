"""One HTML page of cases by adapters. It loads nothing, and its script only filters and copies."""

import json
from base64 import b64encode
from collections.abc import Iterator, Sequence
from hashlib import sha256
from html import escape
from importlib.resources import files
from itertools import groupby
from string import Template

from accumulator.conformance.cases import Case
from accumulator.conformance.gateway.checks import RequestCheck
from accumulator.conformance.results import CATEGORIES, Result, Scorecard

_AFTERWARDS = {
    "drops": "Then the connection drops.",
    "stays-open": "Then the connection stays open.",
}


def html_report(cards: Sequence[Scorecard]) -> str:
    html, style, script = (
        (files(__package__) / f"matrix.{suffix}").read_text("utf-8")
        for suffix in ("html", "css", "js")
    )
    page = Template(html).substitute(
        style=style,
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        summaries="\n".join(map(_summary, cards)),
        adapters="".join(f'<option value="{n}">{_text(card.name)}' for n, card in enumerate(cards)),
        heads="".join(f'<th scope="col">{_text(card.name)}' for card in cards),
        rows="\n".join(_rows(cards)),
    )
    return page.encode(errors="backslashreplace").decode()  # An answer may hold half a pair.


def _summary(card: Scorecard) -> str:
    totals = [
        f"{level}: "
        + ", ".join(f"{counts[name]} {CATEGORIES[name]}" for name in CATEGORIES if counts[name])
        for level in ("required", "advisory")
        if (counts := card.counts(level))
    ]
    lines = filter(None, [card.packages, *totals, *card.notes()])
    return (
        f'<section class="summary {"passed" if card.has_passed else "failed"}">'
        f"<h2>{_text(card.name)}</h2><strong>{card.conclusion}</strong>"
        f"<ul>{''.join(f'<li>{_text(line)}' for line in lines)}</ul></section>"
    )


def _rows(cards: Sequence[Scorecard]) -> Iterator[str]:
    rows = zip(*(card.results for card in cards), strict=True)
    for subject, group in groupby(rows, key=lambda results: results[0].case.subject):
        yield f'<tbody><tr class="subject"><th colspan="{len(cards) + 1}">{_text(subject)}'
        for results in group:
            case = results[0].case
            label = _text(case.name) + " <small>advisory</small>" * (case.level == "advisory")
            yield f'<tr data-level="{case.level}" data-case="{_text(case.name)}"><th scope="row">'
            yield f"<button>{label}</button><template>{''.join(_of_case(case))}</template>"
            yield from map(_cell, cards, results)
    yield "</tbody>"


def _of_case(case: Case) -> Iterator[str]:
    """The part of the panel that all adapters share."""
    lines = [case.about, case.rule and f"Rule: {case.rule}"]
    lines += [case.evidence and f"Evidence ({case.level}): {case.evidence}"]
    lines += [case.beta and f"Beta header: {case.beta}"]
    yield _part("The case", "\n".join(filter(None, lines)))
    if isinstance(case, RequestCheck):
        yield _part("The request", _json(case.request))
        return
    yield _part("The stream", case.sse)
    if case.needs_http:
        splits = f"A new read begins at each of these bytes: {', '.join(map(str, case.splits))}."
        lines = [splits * bool(case.splits), _AFTERWARDS.get(case.connection, "")]
        yield _part("How it arrives", " ".join(lines).strip())
    for accepted in case.accepted:
        answer = "an error" if accepted.message is None else _json(accepted.message)
        yield _part(f"Also accepted. {accepted.why}" if accepted.why else "Expected", answer)


def _cell(card: Scorecard, result: Result) -> str:
    state = "known" if result.has_failed and result.is_known else "new" * result.has_failed
    label = {"known": "known"}.get(state, result.category)
    opening = f'<td class="{label}" data-failure="{state}" data-adapter="{_text(card.name)}">'
    if result.status == "pass" and not result.verdict.waived:
        return f"{opening}<span>pass</span>"
    parts = []
    if result.status != "pass":
        title = CATEGORIES[result.category].capitalize() + ", a known failure" * (state == "known")
        parts.append(_part(title, "\n".join(result.details(whole=True))))
    if waived := result.verdict.waived:
        parts.append(_part("Waived", "\n".join(found.pointer for found in waived)))
    parts.append(_part("To repeat it", card.repeat(result)))
    if result.verdict.body is not None:
        parts.append(_part("What came", _json(result.verdict.body)))
    label = "waived" if result.status == "pass" else label
    return f"{opening}<button>{label}</button><template>{''.join(parts)}</template>"


def _part(title: str, text: str) -> str:
    return f"<section><h3>{_text(title)}</h3><pre><code>{_text(text)}</code></pre></section>"


def _json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def _text(text: str) -> str:
    """A browser would turn a bare CR into a line feed, and some cases are about line ends."""
    return escape(text).replace("\r", "&#13;")
