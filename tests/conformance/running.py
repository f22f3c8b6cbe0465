"""Ways to run `accumulator conform`, in this process, on a scripted adapter."""

import json
import shlex
import sys
from pathlib import Path

from tests.support import invoke

HELLO, TWO, CALL = "text/hello", "text/two-blocks", "tools/one-call"
CUT, ADVISORY = "endings/cut-in-text", "deviations/no-message-stop"


def scripted(statement="pass"):
    script = Path(__file__).with_name("scripted.py")
    return shlex.join([sys.executable, "-S", str(script), statement])


def conform(*arguments, cases=(), **options):
    chosen = [word for name in cases for word in ("--case", name)]
    return invoke("conform", *arguments, *chosen, **options)


def report(*arguments, **options):
    """The exit code, and the JSON report's results by the name of their case."""
    done = conform("--json", *arguments, **options)
    assert done.exit_code in (0, 1), done.output
    return done.exit_code, {one["case"]: one for one in json.loads(done.stdout)["results"]}


def statuses(statement, *arguments, cases=(HELLO, TWO, CALL)):
    _, results = report("--command", scripted(statement), *arguments, cases=cases)
    return [results[name]["status"] for name in cases]
