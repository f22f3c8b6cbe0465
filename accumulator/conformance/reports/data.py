"""Reports for programs: JSON, and JUnit XML."""

import json
import re
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

from accumulator.conformance.causes import causes_of, heading
from accumulator.conformance.results import CATEGORIES, Result, Scorecard

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def json_report(cards: Sequence[Scorecard]) -> dict[str, Any]:
    return {
        "passed": all(card.has_passed for card in cards),
        "adapters": list(map(_adapter, cards)),
        "results": [_result(card, result) for card in cards for result in card.results],
    }


def _adapter(card: Scorecard) -> dict[str, Any]:
    counts = {level: card.counts(level) for level in ("required", "advisory")}
    return {
        "name": card.name,
        "versions": card.versions,
        "graded_by": card.graded_by,
        "passed": card.has_passed,
        "waived": card.waived(),
        "beta_left_out": card.beta_left_out,
        "notes": card.notes(),
    } | {level: {name: found[name] for name in CATEGORIES} for level, found in counts.items()}


def _result(card: Scorecard, result: Result) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "adapter": card.name,
        "case": result.case.name,
        "level": result.case.level,
        "status": result.status,
        "only_added_nulls": result.verdict.only_added_nulls,
        "known": result.is_known,
    }
    if card.graded_by == "gateway":
        entry["checks"] = result.case.checks
    if result.verdict.waived:
        entry["waived"] = [found.pointer for found in result.verdict.waived]
    if result.status != "pass":
        entry["reason"] = result.verdict.reason
    if result.has_failed:
        differences = json.dumps([found.to_json() for found in result.verdict.differences])
        entry |= {
            "rule": result.case.rule,
            "causes": list(map(heading, causes_of(result))),
            # An adapter may have sent NaN, which would make the report no JSON.
            "differences": json.loads(differences, parse_constant=str),
            "repeat": card.repeat(result),
        }
    return entry


def junit_report(cards: Sequence[Scorecard]) -> str:
    """Only what fails the run is a failure: an advisory or known one shows as skipped."""
    root = ElementTree.Element("testsuites")
    for card in cards:
        suite = ElementTree.SubElement(root, "testsuite", name=card.name)
        if notes := card.notes():
            properties = ElementTree.SubElement(suite, "properties")
            for note in notes:
                ElementTree.SubElement(properties, "property", name="note", value=note)
        suite.extend([_test_case(card, result) for result in card.results])
        suite.set("tests", str(len(card.results)))
        for total, tag in ("failures", "failure"), ("errors", "error"), ("skipped", "skipped"):
            suite.set(total, str(len(suite.findall(f"testcase/{tag}"))))
        suite.set("time", f"{sum(result.seconds for result in card.results):.3f}")
    ElementTree.indent(root)
    text = _NOT_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'


def _test_case(card: Scorecard, result: Result) -> ElementTree.Element:
    case, seconds = result.case, f"{result.seconds:.3f}"
    test = ElementTree.Element("testcase", classname=card.name, name=case.name, time=seconds)
    if result.status == "skip":
        ElementTree.SubElement(test, "skipped", message=result.verdict.reason)
    elif result.has_failed:
        tag, message = "error" if result.status == "crash" else "failure", result.details()[0]
        if not result.fails_run:
            tag, message = "skipped", f"{'known' if result.is_known else 'advisory'}: {message}"
        text = "\n".join([*result.explanation(), card.repeat(result)])
        ElementTree.SubElement(test, tag, message=message).text = text
    return test
