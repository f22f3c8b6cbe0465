"""Coverage-guided fuzzing of the parsers that we wrote, with atheris.

    python -m tests.long.fuzz [--seconds 600] [TARGET ...]

Each target keeps its corpus, and any input that fails, in build/fuzz/TARGET.
"""

import argparse
import re
import subprocess
import sys
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

import atheris

# It names each module that it instruments, on standard error.
with redirect_stderr(StringIO()), atheris.instrument_imports(include=["accumulator"]):
    from accumulator.fold import grammar
    from tests.long.targets import TARGETS, seeds

# The fuzzer sees no comparison that is made in C, so it is told the words.
WORDS = [
    *grammar.DELTA_TARGETS,
    *grammar.BLOCK_FIELDS,
    *grammar.CUTTING_STOP_REASONS,
    *["event: ", "data: ", "[DONE]", "\r\n", "\n\n", "\ufeff", "\\ud83d", "\\ude00", '\\"'],
    *["null", "true", "NaN", "1e999", "[]", "{}", '"incomplete":true,', '"error"', '"message"'],
]
CHATTER = ("#", "INFO", "WARNING: Failed to find function")


def fuzz(name, seconds, folder):
    """Hand this process over to libFuzzer, which exits when it is done."""
    corpus = folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()[name]):
        (corpus / f"seed-{number}").write_bytes(seed)
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in WORDS)
    (folder / "words").write_text("".join(f'"{word}"\n' for word in escaped))
    options = {
        "max_total_time": seconds,
        "max_len": 4096,
        "timeout": 60,
        "dict": folder / "words",
        "artifact_prefix": f"{folder}/",
    }
    flags = [f"-{option}={value}" for option, value in options.items()]
    atheris.Setup([sys.argv[0], *flags, str(corpus)], TARGETS[name])
    atheris.Fuzz()


def passes(name, seconds, folder):
    command = [sys.executable, "-m", "tests.long.fuzz", name, "--in-process"]
    command += [f"--seconds={seconds}", f"--folder={folder}"]
    run = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    done = re.search(r"Done (\d+) runs in (\d+) second", run.stdout)
    if run.returncode or not done:
        report = [line for line in run.stdout.splitlines() if not line.startswith(CHATTER)]
        print(f"{name}: FAILED", *report[-30:], sep="\n", flush=True)
        return False
    print(f"{name}: nothing found in {int(done[1]):,} inputs and {done[2]} s", flush=True)
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(TARGETS)}; the default is all")
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"))
    parser.add_argument("--in-process", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    names = args.targets or list(TARGETS)
    if unknown := set(names) - set(TARGETS):
        parser.error(f"no such target: {', '.join(unknown)}")
    if args.in_process:
        fuzz(names[0], args.seconds, args.folder / names[0])
    results = [passes(name, args.seconds, args.folder) for name in names]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
