"""Put cases to one adapter, with a replay server beside it for clients that must use HTTP."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Protocol

from accumulator.conformance.adapter import TIMEOUT, Adapter, Answer, Crash, Launch
from accumulator.conformance.cases import Case, load_case
from accumulator.conformance.delivery import reply_to, unless_late
from accumulator.conformance.echo import NEXT_REPLY, judge_echo, why_not_echoed
from accumulator.conformance.judge import Verdict, judge
from accumulator.conformance.results import Grading, Result
from accumulator.conformance.waivers import NO_WAIVERS, Waivers
from accumulator.serve import ReplayServer, Reply, Request

PLAINEST = "text/hello"
_ADVICE = (
    "An adapter reads one line of JSON from standard input and, before it reads the next, writes"
    ' and flushes one line: {"message": {...}}, {"error": "..."} or {"skip": "..."}.'
)


class Untestable(Exception):
    """The smoke test failed, so nothing can be said of the adapter or the gateway."""


class Candidate(Protocol):
    """An adapter or a gateway that has passed the smoke test."""

    graded_by: Grading
    has_used_http: bool

    def run(self, case: Case) -> Result: ...


class _AdapterCandidate:
    def __init__(self, adapter: Adapter, server: ReplayServer, waivers: Waivers) -> None:
        self._adapter, self._server, self._waivers = adapter, server, waivers
        self.graded_by: Grading = "body"
        self.has_used_http = False
        self._case = load_case(PLAINEST)
        self._served_at: float | None = None

    def smoke_test(self) -> None:
        """Raises unless the adapter takes the plainest stream. It need not be right."""
        try:
            answer = self._ask("smoke-test", self._case)
        except Crash as crash:
            raise Untestable(f"{crash}\n{_ADVICE}") from None
        if self._adapter.answers_again():
            raise Untestable(f"the adapter answered one question twice\n{_ADVICE}")
        if (verdict := self._judge(self._case, answer)).status == "crash":
            raise Untestable(f"{verdict.reason}\n{_ADVICE}")
        if "error" in answer:  # Or it would pass each case that must be refused.
            raise Untestable(f"it refuses even the plainest stream: {answer['error']}")
        self.graded_by = "echo" if "echoed" in answer else "body"

    def run(self, case: Case) -> Result:
        began = time.perf_counter()
        if self.graded_by == "echo" and (reason := why_not_echoed(case)):
            return Result(case, Verdict("skip", reason))
        try:
            answer = self._ask(case.name, case)
        except Crash as crash:
            return Result(case, Verdict("crash", str(crash)), time.perf_counter() - began)
        ended = time.perf_counter()
        waited = ended - (self._served_at or ended)
        return Result(case, unless_late(case, self._judge(case, answer), waited), ended - began)

    def respond(self, request: Request) -> Reply:
        if _is_follow_up(request, self._server.requests):
            return Reply.text(NEXT_REPLY)
        self.has_used_http, self._served_at = True, time.perf_counter()
        return reply_to(self._case)

    def _ask(self, name: str, case: Case) -> Answer:
        self._case, self._served_at = case, None
        self._server.requests.clear()
        return self._adapter.ask({"case": name, "sse": case.sse, "base_url": self._server.base_url})

    def _judge(self, case: Case, answer: Answer) -> Verdict:
        if "echoed" not in answer:
            return judge(case, answer, self._waivers)
        if len(self._server.requests) < 2:
            return Verdict("crash", 'the adapter said "echoed", but sent no second request')
        try:
            return judge_echo(case, self._server.requests[-1].body, self._waivers)
        except ValueError as error:
            return Verdict("wrong", f"the second request cannot be read: {error}")


def _is_follow_up(request: Request, requests: list[Request]) -> bool:
    """Whether a request goes on from the first one, and is no retry of it."""
    is_new = any(request.raw != first.raw for first in requests[:1])
    return is_new and (b'"assistant"' in request.raw or not request.is_streamed)


@contextmanager
def open_adapter(
    launch: Launch, *, timeout: float = TIMEOUT, waivers: Waivers = NO_WAIVERS
) -> Iterator[Candidate]:
    with ReplayServer(lambda request: candidate.respond(request)) as server:
        # A client that ignores `base_url` then still talks to us, and never with a real key.
        ours = {"ANTHROPIC_BASE_URL": server.base_url, "ANTHROPIC_API_KEY": "unused"}
        with closing(Adapter(launch._replace(env=launch.env | ours), timeout)) as adapter:
            candidate: _AdapterCandidate = _AdapterCandidate(adapter, server, waivers)
            candidate.smoke_test()
            yield candidate
