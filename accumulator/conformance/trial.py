"""One case as a pytest test: what the `conformance` fixture gives."""

import asyncio
import inspect
import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pytest

from accumulator.conformance.cases import Case, CaseError, load_cases
from accumulator.conformance.delivery import reply_to, unless_late
from accumulator.conformance.judge import Verdict, judge
from accumulator.conformance.minimal import events_of
from accumulator.conformance.results import Result
from accumulator.conformance.selection import KnownFailures, select
from accumulator.conformance.waivers import Waivers
from accumulator.fold.errors import InvalidStream
from accumulator.serve import ReplayServer

Takes = Literal["text", "bytes", "chunks", "events", "base_url"]


def chosen_cases(
    *patterns: str,
    exclude: str | Iterable[str] = (),
    level: str | None = None,
    cases: str | Path | Iterable[str | Path] = (),
    no_beta: bool = False,
) -> list[Case]:
    """The cases that the arguments of the `conformance` mark choose."""
    folders = [cases] if isinstance(cases, (str, Path)) else cases
    try:
        return select(load_cases(*folders), patterns, _several(exclude), level, no_beta)
    except CaseError as error:
        raise pytest.Collector.CollectError(f"the conformance mark: {error}") from None


@dataclass(frozen=True)
class Trial:
    case: Case
    waived: set[str] = field(default_factory=set)  # The waivers that `check` had a use for.

    def check(
        self,
        fold: Callable[[Any], Any],
        *,
        takes: Takes = "text",
        waive_nulls: bool = False,
        waive_defaults: bool = False,
        ignore: str | Iterable[str] = (),
        no_beta: bool = False,
        known_failures: str | Path | Iterable[str] = (),
    ) -> None:
        """Fail unless `fold` returns the body of the case, or raises where there is none.

        `fold` may be async. `known_failures` is a list of patterns, or the path of one. Known
        and advisory failures are reported as expected failures.
        """
        __tracebackhide__ = True
        if no_beta and self.case.beta:
            pytest.skip(f"needs the beta {self.case.beta}")
        waivers = Waivers(waive_nulls, waive_defaults, _several(ignore))
        if isinstance(known_failures, (str, Path)):
            known = KnownFailures.parse(Path(known_failures).read_bytes(), known_failures)
        else:
            known = KnownFailures(known_failures)
        with self._input(takes) as given:
            began = time.perf_counter()
            verdict = self._judge(fold, given, waivers)
            if takes == "base_url":
                verdict = unless_late(self.case, verdict, time.perf_counter() - began)
        self.waived.update(filter(None, map(waivers.covering, verdict.waived)))
        is_known = self.case.name in known
        result = Result(self.case, verdict, is_known=is_known)
        if result.fails_run:
            pytest.fail("\n".join(result.explanation()), pytrace=False)
        if result.has_failed:
            pytest.xfail(f"{'known' if is_known else 'advisory'}: {result.details()[0]}")

    def _judge(self, fold: Callable[[Any], Any], given: object, waivers: Waivers) -> Verdict:
        try:
            body = fold(given)
            if inspect.iscoroutine(body):
                body = asyncio.run(body)
        except Exception as error:
            place = inspect.trace(0)[-1]
            return judge(self.case, {"error": f"{error!r} at {place.filename}:{place.lineno}"})
        if not isinstance(body, dict | None):
            return Verdict("crash", f"the function must return a dict or raise, not {body!r:.80}")
        try:
            return judge(self.case, {"message": json.loads(json.dumps(body))}, waivers)
        except (TypeError, ValueError) as error:
            return Verdict("crash", f"the body must be plain JSON: {error}")

    @contextmanager
    def _input(self, takes: Takes) -> Iterator[object]:
        if takes == "base_url":
            with ReplayServer(reply_to(self.case)) as server:
                yield server.base_url
        elif takes == "events":
            yield _events(self.case)
        elif takes == "chunks":
            yield self.case.chunks
        elif takes in ("text", "bytes"):
            yield self.case.sse if takes == "text" else self.case.stream
        else:
            raise ValueError(
                f"takes must be text, bytes, chunks, events or base_url, not {takes!r}"
            )


def _several(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _events(case: Case) -> list[Any]:
    try:
        return events_of(case)
    except InvalidStream:
        pytest.skip("the fault is in the bytes, which this function never sees")
