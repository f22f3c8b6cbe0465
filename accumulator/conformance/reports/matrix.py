"""One HTML page of cases by adapters. It loads nothing and runs no script."""

from collections.abc import Iterator, Sequence
from html import escape
from itertools import groupby

from accumulator.conformance.cases import Case
from accumulator.conformance.results import ECHO_NOTE, OUTCOMES, Result, Run

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Messages stream conformance</title>
<style>
:root { color-scheme: light dark; font: 15px/1.4 system-ui, sans-serif }
body { margin: 1.5rem }
table { border-collapse: collapse; margin: 1rem 0 }
th, td { border: 1px solid #8884; padding: .2rem .6rem; text-align: center }
th[scope=row], th[scope=rowgroup], caption { text-align: left }
th[scope=row], small { font-weight: normal }
th[scope=rowgroup] { background: #8882 }
thead { position: sticky; top: 0; background: Canvas }
caption { font-weight: bold; padding: .3rem 0 }
small { opacity: .75 }
button { all: unset; cursor: pointer; text-decoration: underline dotted }
button:focus-visible { outline: 2px solid }
[popover] { width: min(60rem, 90vw); max-height: 80vh; padding: 0 1rem; text-align: left;
  border: 1px solid #888; font-weight: normal }
::backdrop { background: #0006 }
pre { white-space: pre-wrap; overflow-wrap: anywhere }
.pass { background: #2a53 } .nulls { background: #db24 }
.wrong { background: #e335 } .crash { background: #a3e5 } .skip { color: #888 }
body:has(#hide:checked) tr.clean { display: none }
</style>
<h1>Messages stream conformance</h1>"""


def html_report(runs: Sequence[Run]) -> str:
    page = "\n".join([_HEAD, *_totals(runs), *_matrix(runs), "</html>\n"])
    return page.encode(errors="backslashreplace").decode()  # An answer may hold half a pair.


def _totals(runs: Sequence[Run]) -> Iterator[str]:
    yield "<table><caption>Required cases, with advisory ones in brackets</caption><tr><td>"
    yield from (f'<th scope="col" class="{name}">{label}' for name, label in OUTCOMES.items())
    for run in runs:
        required, advisory = run.counts("required"), run.counts("advisory")
        yield f'<tr><th scope="row">{_name(run)} <small>{escape(run.packages)}</small>'
        yield from (f"<td>{required[name]} <small>({advisory[name]})</small>" for name in OUTCOMES)
    yield "</table>"
    if any(run.is_echoed for run in runs):
        yield f"<p>* A framework, {ECHO_NOTE}.</p>"


def _matrix(runs: Sequence[Run]) -> Iterator[str]:
    yield "<p>Choose a case to see its stream, or a failure to see the difference."
    yield '<label><input type="checkbox" id="hide"> Hide the cases that none fails</label></p>'
    yield '<table><thead><tr><th scope="col">Case'
    yield from (f'<th scope="col">{_name(run)}' for run in runs)
    yield "</thead>"
    rows = enumerate(zip(*(run.results for run in runs), strict=True))
    for subject, group in groupby(rows, key=lambda row: row[1][0].case.subject):
        yield f'<tbody><tr><th scope="rowgroup" colspan="{len(runs) + 1}">{escape(subject)}'
        for row, results in group:
            is_clean = not any(result.has_failed for result in results)
            yield '<tr class="clean">' if is_clean else "<tr>"
            yield _case_cell(results[0].case, f"c{row}")
            for column, (run, result) in enumerate(zip(runs, results, strict=True)):
                yield _result_cell(run, result, f"c{row}-{column}")
    yield "</table>"


def _name(run: Run) -> str:
    return escape(run.name) + "*" * run.is_echoed


def _case_cell(case: Case, key: str) -> str:
    lines = [case.about, f"Rule: {case.rule}", f"Evidence: {case.evidence}", "", case.sse]
    opener = _popover(key, case.name.rpartition("/")[2], case.name, lines)
    return f'<th scope="row">{opener}' + " <small>advisory</small>" * (case.level == "advisory")


def _result_cell(run: Run, result: Result, key: str) -> str:
    label: str = result.outcome
    if result.status != "pass":
        lines = [*result.explanation(), "", run.repeat(result)]
        label += " (known)" * result.is_known
        label = _popover(key, label, f"{run.name}: {result.case.name}", lines)
    return f'<td class="{result.outcome}">{label}'


def _popover(key: str, label: str, title: str, lines: list[str]) -> str:
    text = escape("\n".join(lines))
    return (
        f'<button popovertarget="{key}">{escape(label)}</button>'
        f'<div popover id="{key}"><h3>{escape(title)}</h3><pre>{text}</pre></div>'
    )
