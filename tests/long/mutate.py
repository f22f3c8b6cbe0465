"""Mutation testing of the fold, with mutmut.

    python -m tests.long.mutate [--folder build/mutate]

It works on a copy of the project, prints each mutant that the tests let live, and fails if
fewer than 95% die. No mutant is excused: those that change nothing count as survivors.
"""

import argparse
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[2]
GOAL = 0.95
CONFIGURATION = """
[tool.mutmut]
source_paths = ["accumulator"]
only_mutate = ["accumulator/fold/*"]
also_copy = ["docs"]
pytest_add_cli_args_test_selection = ["tests/fold"]
"""


def copy_project(folder):
    for name in "accumulator", "tests", "docs", "mutants":
        shutil.rmtree(folder / name, ignore_errors=True)
    for name in "accumulator", "tests", "docs":
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "pyproject.toml").write_text((ROOT / "pyproject.toml").read_text() + CONFIGURATION)


def mutmut(folder, *arguments):
    command = [sys.executable, "-m", "mutmut", *arguments]
    run = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")
    if run.returncode:
        sys.exit(f"mutmut {arguments[0]} failed:\n{run.stdout[-3000:]}{run.stderr[-3000:]}")
    return run.stdout


def print_survivors(folder, fates):
    os.chdir(folder)  # mutmut reads its configuration from here, even as it is imported.
    from mutmut.mutation.diff_apply import get_diff_for_mutant

    for name, fate in fates.items():
        if fate != "killed":
            diff = get_diff_for_mutant(name).splitlines()
            changes = [line for line in diff if line.startswith(("- ", "+ "))]
            print(f"{name}: {fate}", *changes, sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, default=ROOT / "build/mutate")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()

    copy_project(args.folder)
    print("Testing each mutant; this takes a few minutes.", flush=True)
    mutmut(args.folder, "run", f"--max-children={args.jobs}")
    lines = mutmut(args.folder, "results", "--all=true").splitlines()
    fates = dict(line.strip().split(": ") for line in lines if ": " in line)
    print_survivors(args.folder, fates)

    counts = Counter(fates.values())
    share = (counts["killed"] + counts["timeout"]) / len(fates)  # An endless loop is noticed too.
    tally = ", ".join(f"{count} {fate}" for fate, count in counts.most_common())
    print(f"{len(fates)} mutants: {tally}. The tests noticed {share:.1%}; the goal is {GOAL:.0%}.")
    sys.exit(0 if share >= GOAL else 1)


if __name__ == "__main__":
    main()
