"""Each step of the tutorial mends what it says, and the page shows the code that the files hold."""

import json
import runpy
import shlex
import subprocess
import sys
from itertools import pairwise

import pytest

from accumulator.conformance.cases import BUNDLED, load_case, load_cases
from accumulator.conformance.judge import judge
from tests.support import ROOT, run_command
from tests.teaching.pages import TUTORIAL, fenced

STEPS = sorted(ROOT.glob("docs/tutorial/step*.py"))
SECTIONS = TUTORIAL.split("\n## ")[1:]
REQUIRED = [case for case in load_cases() if case.level == "required"]


def answers(step, cases):
    accumulate = runpy.run_path(str(step))["accumulate"]
    for case in cases:
        try:
            yield {"message": accumulate(case.sse)}
        except (ValueError, LookupError) as error:
            yield {"error": repr(error)}


def passed(step, cases):
    verdicts = map(judge, cases, answers(step, cases))
    return {c.name for c, verdict in zip(cases, verdicts, strict=True) if verdict.status == "pass"}


@pytest.mark.parametrize("step", STEPS, ids=lambda step: step.stem)
def test_each_step_runs_by_itself(step):
    stream = (BUNDLED / "text/hello.sse").read_bytes()
    printed = subprocess.check_output([sys.executable, "-I", "-S", step], input=stream)
    assert json.loads(printed)["content"] == [{"type": "text", "text": "Hello, world."}]


@pytest.mark.parametrize("number", range(2, 7))
def test_the_case_that_a_step_shows_breaks_the_step_before(number):
    [example] = fenced(SECTIONS[number - 1], "stream")
    case = load_case(example.split()[1])
    before, after = (next(answers(step, [case])) for step in STEPS[number - 2 : number])
    if number == 2:  # No whole body is right until step 3, so this one is judged by its content.
        assert (
            before["message"]["content"] != after["message"]["content"] == case.message["content"]
        )
    else:
        assert (judge(case, before).status, judge(case, after).status) == ("wrong", "pass")


def test_step_5_folds_every_stream_that_goes_well():
    whole = [case for case in REQUIRED if case.message and not case.also_accept]
    assert len(passed(STEPS[4], whole)) == len(whole)


def test_the_last_step_is_short_and_passes_every_required_case():
    assert len(STEPS[-1].read_text("utf-8").splitlines()) <= 65
    adapter = shlex.join([sys.executable, str(ROOT / "docs/tutorial/adapter.py"), STEPS[-1].stem])
    run = run_command("conform", "--command", adapter, "--level", "required", "--json")
    statuses = [result["status"] for result in json.loads(run.stdout)["results"]]
    assert (run.returncode, statuses) == (0, ["pass"] * len(REQUIRED))


def test_the_page_shows_all_the_new_code_of_each_step():
    # The page leaves out what makes a file a command.
    sources = [step.read_text("utf-8").replace("import sys\n", "") for step in STEPS]
    codes = [source.partition("\n")[2].partition("\nif __name__")[0] for source in sources]
    for section, (before, code) in zip(SECTIONS, pairwise(["", *codes]), strict=False):
        hunks = [hunk for diff in fenced(section, "diff") for hunk in diff.split("@@\n")]
        shown = fenced(section, "python")
        shown += ["\n".join(line[1:] for line in hunk.splitlines()) for hunk in hunks]
        assert all(excerpt in code for excerpt in shown)
        new_lines = set(code.splitlines()) - set(before.splitlines())
        assert new_lines <= set("\n".join(shown).splitlines())
