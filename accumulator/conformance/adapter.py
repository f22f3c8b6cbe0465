"""An adapter's process: one JSON line in, one out, whatever else it prints or does."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread
from typing import IO, Any, NamedTuple

Answer = dict[str, Any]

TIMEOUT = 10.0
_FIRST_ANSWER = 6  # Times the timeout: the adapter may have to be compiled, or import a lot.
_SECOND_ANSWER = 0.05  # Seconds.
_LONGEST_LINE = 64 * 1024 * 1024
_KEPT_LINES, _KEPT_BYTES = 1000, 64 * 1024  # Of what it prints beside its answers.

_ANSWER_KEYS = {"message", "error", "skip", "echoed"}
# A log record or a printed event may have a "message" or an "error" too; these give it away.
_NOISE_KEYS = {"type", "level", "severity", "time", "timestamp", "msg"}


class Crash(Exception):
    """The adapter gave no answer. The message says why, and what it printed last."""


class _Noise(Exception):
    """A line is no answer. If it may have been meant for one, the message says what is amiss."""


class Launch(NamedTuple):
    """How to start an adapter. A command that is one string goes to the shell."""

    command: str | Sequence[str]
    env: dict[str, str]
    cwd: Path | None = None


class Adapter:
    """Starts its process at the first question, and again after a crash."""

    def __init__(self, launch: Launch, timeout: float = TIMEOUT) -> None:
        self._launch, self._timeout = launch, timeout
        self._process: _Process | None = None
        self._start_up: float | None = None  # Seconds, known once the first answer has come.

    def ask(self, question: Mapping[str, str]) -> Answer:
        began = time.monotonic()
        is_fresh, timeout = self._process is None, self._timeout
        if self._process is None:
            self._process = _Process(self._launch)
            timeout = (
                timeout * _FIRST_ANSWER if self._start_up is None else timeout + 2 * self._start_up
            )
        process = self._process
        if answer := process.ask(question, began + timeout):
            self._start_up = self._start_up or time.monotonic() - began
            return answer
        self._process = None
        code = process.end()
        if code == 0 and not is_fresh:  # It left after its last answer: no fault of this case.
            return self.ask(question)
        raise Crash("\n".join([_cause(code, timeout), *process.noise]))

    def answers_again(self) -> bool:
        """Whether a second answer follows the last, which would shift all later ones by a case."""
        return bool(self._process and self._process.has_answer(wait=_SECOND_ANSWER))

    def close(self) -> None:
        if self._process:
            self._process.end(gently=True)
            self._process = None


class _Process:
    """Each pipe has a thread, so that none can fill up and block the adapter or us."""

    def __init__(self, launch: Launch) -> None:
        self._child = subprocess.Popen(
            launch.command,
            shell=isinstance(launch.command, str),
            env=launch.env,
            cwd=launch.cwd,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # So that its children can be ended with it.
        )
        self.noise: deque[str] = deque(maxlen=_KEPT_LINES)
        self._questions: SimpleQueue[bytes] = SimpleQueue()
        self._answers: SimpleQueue[Answer | None] = SimpleQueue()
        self._is_silent = False
        self._threads = [
            Thread(target=self._write, args=[self._child.stdin], daemon=True),
            Thread(target=self._read_answers, args=[self._child.stdout], daemon=True),
            Thread(target=self._read_noise, args=[self._child.stderr], daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    def ask(self, question: Mapping[str, str], deadline: float) -> Answer | None:
        while not self._answers.empty():  # A second answer to the last case is none to this one.
            self._answers.get()
        self._questions.put(json.dumps(question).encode() + b"\n")
        with suppress(Empty):
            while not (self._is_silent and self._answers.empty()):
                answer = self._answers.get(timeout=max(0, deadline - time.monotonic()))
                if answer and answer.pop("case", question["case"]) == question["case"]:
                    self.noise.clear()
                    return answer
        return None

    def has_answer(self, wait: float) -> bool:
        with suppress(Empty):
            answer = self._answers.get(timeout=wait)
            return answer is not None and "case" not in answer
        return False

    def end(self, *, gently: bool = False) -> int | None:
        """Returns the exit code, or None if it had to be killed."""
        if gently:
            self._questions.put(b"")
        try:
            if gently or self._is_silent:
                self._child.wait(timeout=2)
        except subprocess.TimeoutExpired:
            pass
        finally:
            code = self._child.poll()
            with suppress(ProcessLookupError, PermissionError):
                if sys.platform == "win32":
                    self._child.kill()
                else:
                    os.killpg(self._child.pid, signal.SIGKILL)
        self._child.wait()
        self._questions.put(b"")
        for thread in self._threads:
            thread.join(timeout=1)
        return code

    def _write(self, pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:
            while line := self._questions.get():
                pipe.write(line)
                pipe.flush()

    def _read_answers(self, pipe: IO[bytes]) -> None:
        with pipe:
            while line := pipe.readline(_LONGEST_LINE):
                try:
                    self._answers.put(_answer_in(line))
                except _Noise as why:
                    self._keep(f"stdout ({why})" if why.args else "stdout", line)
        self._is_silent = True
        self._answers.put(None)

    def _read_noise(self, pipe: IO[bytes]) -> None:
        with pipe:
            while line := pipe.readline(_LONGEST_LINE):
                self._keep("stderr", line)

    def _keep(self, label: str, line: bytes) -> None:
        if text := line[:_KEPT_BYTES].decode(errors="replace").rstrip():
            self.noise.append(f"{label}: {text}")


def _answer_in(line: bytes) -> Answer:
    """The answer on this line, even if noise that lacks a line end runs into it."""
    before, brace, rest = line.partition(b"{")
    is_labelled = before.strip() and before.endswith((b" ", b":", b"="))  # As a log line is.
    if not brace or is_labelled:
        raise _Noise
    try:
        # Not our strict parser: a body that holds NaN is a wrong answer, but an answer.
        found: Answer = json.loads((brace + rest).decode(errors="replace"))
    except (ValueError, RecursionError):
        raise _Noise("cannot be read as one line of JSON") from None
    # Typed languages tend to write every field of a struct, so an empty one says nothing.
    given = found.keys() & _ANSWER_KEYS
    keys = {key for key in given if found[key] not in (None, "", False)} or given
    if "message" in keys and found["message"] is None:
        keys = {"message"}
    if len(keys) != 1:
        raise _Noise('an answer has one of "message", "error" and "skip"')
    if telltales := found.keys() & _NOISE_KEYS:
        raise _Noise(f'taken for a log line, because of its "{min(telltales)}"')
    if keys == {"message"} and isinstance(found["message"], str):
        raise _Noise('taken for a log line, because its "message" is a string')
    return {key: found[key] for key in keys} | (
        {"case": found["case"]} if found.get("case") else {}
    )


def _cause(code: int | None, timeout: float) -> str:
    if code is None:
        return f"the adapter gave no answer in {timeout:.3g} s"
    if code < 0:
        return f"the adapter was ended by signal {-code} before it answered"
    return f"the adapter exited with code {code} before it answered"
