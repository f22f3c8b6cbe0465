"""Search generated legal streams for faults, and shrink each one to a small case."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from typing import cast

from accumulator.conformance.cases import Case, Level
from accumulator.conformance.causes import causes_of, heading
from accumulator.conformance.minimal import minimal
from accumulator.conformance.results import Result
from accumulator.extras import needs_extra
from accumulator.fold.shapes import JSONObject
from accumulator.testing import Stream, legal_streams

with needs_extra("testing"):
    import hypothesis
    from hypothesis.errors import Flaky

MOST_BUGS = 5


class _Found(Exception):
    """Tells Hypothesis to shrink this stream."""


def fuzz(
    run: Callable[[Case], Result], *, examples: int, seed: int, level: Level = "required"
) -> Iterator[Result]:
    """Yield a shrunk failure for each distinct bug, up to `MOST_BUGS`.

    Required streams keep to what Anthropic sends; advisory ones use all the protocol's freedom.
    """
    seen: set[str] = set()
    for _ in range(MOST_BUGS):
        if not (result := _search(run, seen, examples, seed, level)):
            return
        title = next(title for title in causes_of(result) if title not in seen)
        result = _cut_down(result, title, run)
        seen.update([title, *causes_of(result)])
        name = f"fuzz/{sha256(result.case.stream).hexdigest()[:8]}"
        yield replace(result, case=replace(result.case, name=name, about=f"{heading(title)}."))


def _cut_down(result: Result, title: str, run: Callable[[Case], Result]) -> Result:
    """Hypothesis shrinks the values well, but tends to leave whole blocks that play no part."""
    smaller = run(minimal(result.case, lambda case: title in causes_of(run(case))))
    return smaller if title in causes_of(smaller) else result


def _search(
    run: Callable[[Case], Result], seen: set[str], examples: int, seed: int, level: Level
) -> Result | None:
    failures: list[Result] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=examples,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(legal_streams(anthropic_only=level == "required"))
    def attempt(stream: Stream) -> None:
        result = run(_as_case(stream, level))
        if not seen.issuperset(causes_of(result)):
            failures.append(result)
            raise _Found

    with suppress(_Found, Flaky):  # A fault that comes and goes is still worth its smallest stream.
        attempt()
    return min(failures, key=lambda result: len(result.case.sse), default=None)


def _as_case(stream: Stream, level: Level) -> Case:
    return Case(
        name="fuzz",
        sse=stream.sse.decode(),
        rule="A stream folds into the body that it was made from",
        level=level,
        evidence="A legal stream, generated from its body and then shrunk.",
        message=cast(JSONObject, stream.body),
    )
