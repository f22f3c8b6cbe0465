"""Put cases to one adapter, with a replay server beside it for clients that must use HTTP."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from accumulator.conformance.adapter import TIMEOUT, Adapter, Answer, Crash, Launch
from accumulator.conformance.cases import Case, load_case
from accumulator.conformance.echo import judge_echo, why_not_echoed
from accumulator.conformance.judge import Verdict, judge
from accumulator.conformance.results import Result
from accumulator.serve import ReplayServer, Reply, Request
from accumulator.serve.reply import Action

_PLAINEST = "text/hello"
_ADVICE = (
    "An adapter reads one line of JSON from standard input and, before it reads the next, writes"
    ' and flushes one line: {"message": {...}}, {"error": "..."} or {"skip": "..."}.'
)


class BrokenAdapter(Exception):
    """The adapter does not speak the protocol, so nothing can be said of what is behind it."""


class AlwaysStreamed(Reply):
    """A client that forgets to ask for a stream must not be handed the right body."""

    def actions(self, is_streamed: bool) -> Iterator[Action]:
        return super().actions(is_streamed=True)


class Session:
    def __init__(self, adapter: Adapter, server: ReplayServer, waive_nulls: bool) -> None:
        self._adapter, self._server, self._waive_nulls = adapter, server, waive_nulls
        self.is_echoed = False
        self.warning = ""
        self._stream = b""

    def smoke_test(self) -> None:
        """Raises unless the adapter answers at all. It need not be right."""
        case = load_case(_PLAINEST)
        try:
            answer = self._ask("smoke-test", case)
        except Crash as crash:
            raise BrokenAdapter(f"{crash}\n{_ADVICE}") from None
        if self._adapter.answers_again():
            raise BrokenAdapter(f"the adapter answered one question twice\n{_ADVICE}")
        if (verdict := self._judge(case, answer)).status == "crash":
            raise BrokenAdapter(f"{verdict.reason}\n{_ADVICE}")
        self.is_echoed = "echoed" in answer
        if "error" in answer:
            self.warning = f"even the plainest stream gave an error: {answer['error']!s:.400}"

    def run(self, case: Case) -> Result:
        began = time.perf_counter()
        if self.is_echoed and (reason := why_not_echoed(case)):
            verdict = Verdict("skip", reason)
        else:
            try:
                verdict = self._judge(case, self._ask(case.name, case))
            except Crash as crash:
                verdict = Verdict("crash", str(crash))
        return Result(case, verdict, time.perf_counter() - began, self._waive_nulls)

    def respond(self, request: Request) -> Reply:
        if _is_follow_up(request, self._server.requests):
            return Reply.text("Noted.")
        return AlwaysStreamed(self._stream)

    def _ask(self, name: str, case: Case) -> Answer:
        self._stream = case.stream
        self._server.requests.clear()
        return self._adapter.ask({"case": name, "sse": case.sse, "base_url": self._server.base_url})

    def _judge(self, case: Case, answer: Answer) -> Verdict:
        if "echoed" not in answer:
            return judge(case, answer)
        if len(self._server.requests) < 2:
            return Verdict("crash", 'the adapter said "echoed", but sent no second request')
        try:
            return judge_echo(case, self._server.requests[-1].body)
        except ValueError as error:
            return Verdict("wrong", f"the second request cannot be read: {error}")


def _is_follow_up(request: Request, requests: list[Request]) -> bool:
    """Whether a request goes on from the first one, and is no retry of it."""
    is_new = any(request.raw != first.raw for first in requests[:1])
    return is_new and (b'"assistant"' in request.raw or not request.is_streamed)


@contextmanager
def open_session(
    launch: Launch, *, timeout: float = TIMEOUT, waive_nulls: bool = False
) -> Iterator[Session]:
    """A session whose adapter has passed the smoke test."""
    with ReplayServer(lambda request: session.respond(request)) as server:
        # A client that ignores `base_url` then still talks to us, and never with a real key.
        ours = {"ANTHROPIC_BASE_URL": server.base_url, "ANTHROPIC_API_KEY": "unused"}
        with closing(Adapter(launch._replace(env=launch.env | ours), timeout)) as adapter:
            session: Session = Session(adapter, server, waive_nulls)
            session.smoke_test()
            yield session
