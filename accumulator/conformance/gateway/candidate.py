"""Put checks to one gateway, whose upstream is a replay server of ours."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from threading import Event, Timer
from typing import TYPE_CHECKING
from uuid import uuid4

from accumulator.conformance.adapter import TIMEOUT, Crash
from accumulator.conformance.candidate import PLAINEST, Candidate, Untestable
from accumulator.conformance.cases import Case, load_case
from accumulator.conformance.delivery import reply_to
from accumulator.conformance.gateway.checks import QUESTION, ArrivalCheck, RequestCheck
from accumulator.conformance.gateway.grading import VERSION, Response, judge_request, judge_response
from accumulator.conformance.judge import Verdict
from accumulator.conformance.results import Grading, Result
from accumulator.conformance.waivers import NO_WAIVERS, Waivers
from accumulator.fold.shapes import JSONObject
from accumulator.fold.values import encode_json
from accumulator.reading.redaction import Redactor
from accumulator.serve import ReplayServer, Reply, Request

if TYPE_CHECKING:
    import httpx2

MODEL = "claude-sonnet-4-6"

_HEADERS = {"content-type": "application/json", "anthropic-version": VERSION}
_PATIENCE = 2.0  # Seconds for a delta to get through, while the upstream waits.
_MOST_BYTES = 64 * 1024 * 1024


@dataclass(frozen=True)
class Gateway:
    """`headers` holds all the keys that are sent."""

    url: str
    upstream_port: int
    model: str = MODEL
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    def redactor(self) -> Redactor:
        return Redactor({"model": self.model}, self.headers, url=self.url)


class _GatewayCandidate:
    def __init__(
        self, gateway: Gateway, client: "httpx2.Client", timeout: float, waivers: Waivers
    ) -> None:
        self.graded_by: Grading = "gateway"
        self.has_used_http = True
        self.upstream = ReplayServer(self._respond, port=gateway.upstream_port)
        self._gateway, self._client, self._redactor = gateway, client, gateway.redactor()
        self._timeout, self._waivers = timeout, waivers
        self._case = load_case(PLAINEST)
        self._go_on, self._has_arrived = Event(), False

    def smoke_test(self) -> None:
        """One request, so that a gateway that still points at a real API costs no more."""
        try:
            response = self._exchange(self._case, self._request(self._case), 6 * self._timeout)
        except Crash as crash:
            raise Untestable(str(crash)) from None
        if response.status in (401, 403):
            advice = "name its key with --api-key-env NAME or --header"
        elif not self._arrived():
            address = self.upstream.base_url
            advice = f"it must pass requests for the --model {self._gateway.model} to {address}"
        elif response.status != 200 or b"message_start" not in response.data:
            advice = "not even the plainest stream comes through it"
        else:
            return
        raise Untestable(f"{advice}\nIt answered {response}")

    def run(self, case: Case) -> Result:
        began, request = time.perf_counter(), self._request(case)
        try:
            verdict = self._judge(case, request, self._exchange(case, request, self._timeout))
        except Crash as crash:
            verdict = Verdict("crash", str(crash))
        return Result(case, verdict, time.perf_counter() - began)

    def _request(self, case: Case) -> JSONObject:
        """No two are alike, so that none is answered from a cache."""
        asked = case.request if isinstance(case, RequestCheck) else {"messages": [QUESTION]}
        first, *others = asked["messages"]
        nonce = f"Hello {uuid4().hex[:8]}"
        content = (
            nonce if first == QUESTION else [*first["content"], {"type": "text", "text": nonce}]
        )
        settings = {"model": self._gateway.model, "max_tokens": 2048, "stream": True}
        return settings | asked | {"messages": [first | {"content": content}, *others]}

    def _respond(self, request: Request) -> Reply:
        reply = reply_to(case := self._case, Reply)
        if not isinstance(case, ArrivalCheck):
            return reply
        patience = Timer(min(_PATIENCE, self._timeout / 2), self._go_on.set)
        patience.daemon = True
        patience.start()
        return reply.stall(bytes=case.pause, until=self._go_on)

    def _arrived(self) -> Request | None:
        """A gateway may also count tokens, ask for its models, or try again."""
        asked = [one for one in self.upstream.requests if one.prefix is not None]
        return next((one for one in reversed(asked) if not one.counts_tokens), None)

    def _exchange(self, case: Case, request: JSONObject, timeout: float) -> Response:
        import httpx2

        self._case, self._go_on, self._has_arrived = case, Event(), False
        self.upstream.requests.clear()
        headers = _HEADERS | dict(self._gateway.headers)
        if betas := ",".join(filter(None, [case.beta, headers.get("anthropic-beta")])):
            headers["anthropic-beta"] = betas
        url, content = f"{self._gateway.url}/v1/messages", encode_json(request)
        status, content_type, data, is_dropped = 0, "", bytearray(), False
        deadline = time.monotonic() + timeout
        try:
            with self._client.stream(
                "POST", url, content=content, headers=headers, timeout=timeout
            ) as response:
                status = response.status_code
                content_type = self._redactor.value(response.headers.get("content-type", ""))
                for chunk in response.iter_bytes():
                    data += chunk
                    if isinstance(case, ArrivalCheck) and case.delta.encode() in data:
                        self._has_arrived |= not self._go_on.is_set()
                        self._go_on.set()
                    if time.monotonic() > deadline or len(data) > _MOST_BYTES:
                        raise httpx2.ReadTimeout("")
        except httpx2.TimeoutException:
            raise Crash(f"the gateway did not end its answer in {timeout:.3g} s") from None
        except httpx2.ConnectError as error:
            raise Crash(f"cannot reach the gateway: {error}") from None
        except httpx2.RequestError:
            is_dropped = True
        finally:
            self._go_on.set()
        hidden = self._redactor.response(status, bytes(data))
        return Response(status, hidden, content_type, is_dropped)

    def _judge(self, case: Case, request: JSONObject, response: Response) -> Verdict:
        if not (arrived := self._arrived()):  # Then not even an error is the right answer.
            reason = f"did not call the upstream, and answered {response}"
            cause = "Refuses a request" if response.status != 200 else "Answers by itself"
            return Verdict("wrong", reason, cause=cause)
        if isinstance(case, RequestCheck):
            try:
                body = self._redactor.value(arrived.body)
            except ValueError as error:
                return Verdict("wrong", f"the request: {error}", cause="Garbles a request")
            headers = self._redactor.value(arrived.headers)
            return judge_request(case, request, body, headers, self._waivers)
        if not isinstance(case, ArrivalCheck):
            return judge_response(case, response, self._waivers)
        if self._has_arrived:
            return Verdict("pass")
        number = case.sse[: case.sse.index(case.delta)].count("\n\n") + 1
        reason = f"event {number}: no {case.delta} came while the upstream waited in mid-block"
        return Verdict("wrong", reason, cause="Holds the stream back")


@contextmanager
def open_gateway(
    gateway: Gateway, *, timeout: float = TIMEOUT, waivers: Waivers = NO_WAIVERS
) -> Iterator[Candidate]:
    import httpx2

    # No proxy and no redirect gets the key, and no case inherits the connection of another.
    limits = httpx2.Limits(max_keepalive_connections=0)
    with (
        httpx2.Client(transport=httpx2.HTTPTransport(limits=limits)) as client,
        ExitStack() as stack,
    ):
        candidate = _GatewayCandidate(gateway, client, timeout, waivers)
        try:
            stack.enter_context(candidate.upstream)
        except OSError as error:
            raise Untestable(f"the upstream port cannot be used: {error.strerror}") from error
        candidate.smoke_test()
        yield candidate
