"""The five mistakes go wrong as their page says, and their mends give what the cases expect."""

import io
import json
import re
from contextlib import redirect_stdout

import pytest

from accumulator.conformance.cases import load_case
from tests.teaching.pages import MISTAKES, fenced


@pytest.fixture(scope="module")
def page():
    """The names that the page defines, and under "printed" all that it prints."""
    names = {}
    with redirect_stdout(io.StringIO()) as printed:
        for code in fenced(MISTAKES, "python"):
            exec(code, names)
    return names | {"printed": printed.getvalue()}


def inputs(case):
    return [block["input"] for block in load_case(case).message["content"]]


def test_the_page_prints_what_it_shows(page):
    assert page["printed"] == "".join(fenced(MISTAKES, "text"))


def test_each_of_five_mistakes_has_a_stream_and_a_fix():
    sections = re.split(r"\n## \d\. ", MISTAKES)[1:]
    counts = [(len(fenced(s, "stream")), s.count("**The fix.**")) for s in sections]
    assert counts == [(1, 1)] * 5


def test_the_broken_code_looks_right_on_an_easy_stream(page):
    call, acted = page["events"]("tools/one-call"), []
    page["act_early"](call, acted.append)
    assert acted == inputs("tools/one-call")
    assert [page["repaired_input"](call)] == [json.loads(page["flat_input"](call))] == acted
    text = page["events"]("text/hello")
    assert page["guessed_text"](text) == "Hello, world."
    assert page["refusals"](page["fragments"](text)) == []


@pytest.mark.parametrize(
    "case", ["tools/parallel", "order/overlapping-calls", "tools/no-arguments"]
)
def test_the_mends_give_each_call_its_input(page, case):
    stream, acted = page["events"](case), []
    page["act_when_asked"](stream, acted.append)
    texts = page["inputs_by_index"](stream).values()
    assert list(page["whole_inputs"](stream)) == acted == inputs(case)
    assert [json.loads(text or "{}") for text in texts] == inputs(case)


@pytest.mark.parametrize(
    "case",
    [
        "endings/cut-after-a-call",
        "errors/in-tool-input",
        "broken-input/unclosed-object",
        "broken-input/max-tokens-in-a-number",
    ],
)
def test_the_last_mend_runs_nothing_doubtful(page, case):
    acted = []
    page["act_when_asked"](page["events"](case), acted.append)
    assert acted == []
