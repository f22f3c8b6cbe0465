"""Grade what came through a gateway, in either direction. There is no I/O here."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from accumulator.conformance.cases import Case
from accumulator.conformance.echo import plain_spelling
from accumulator.conformance.judge import Verdict, judge
from accumulator.conformance.waivers import Waivers
from accumulator.fold.errors import FailedStream, IncompleteStream, StreamError
from accumulator.fold.grammar import kind_of
from accumulator.fold.shapes import JSONObject
from accumulator.reading import accumulate
from accumulator.reading.check import check
from accumulator.wire import SSEDecoder

VERSION = "2023-06-01"

_HARMLESS = {"done_marker", "ignored_data"}  # Clients pass over what these findings are about.


class Response(NamedTuple):
    """What the gateway answered."""

    status: int
    data: bytes
    content_type: str
    is_dropped: bool

    def __str__(self) -> str:
        return f"{self.status}: {' '.join(self.data.decode(errors='replace').split())}"


def judge_response(case: Case, response: Response, waivers: Waivers) -> Verdict:
    """The stream must fold as the upstream's does, and must not mislead a plainer client."""
    if response.status != 200:
        return judge(case, {"error": f"the gateway answered {response}"})
    try:
        body = accumulate(response.data)
    except StreamError as error:
        verdict = judge(case, {"error": f"{error.code}: {error}"})
        if verdict.status != "pass":
            return verdict
        if isinstance(error, FailedStream):
            return _changed_error(case, error, waivers) or verdict
        return _disguised_ending(case, response, error) or verdict
    verdict = judge(case, {"message": body}, waivers)
    if verdict.status == "pass":
        return _new_deviation(case, response) or _bad_delivery(case, response) or verdict
    if case.ending != "complete":
        return _made_up_ending(case, response) or verdict
    return verdict


def _changed_error(case: Case, came: FailedStream, waivers: Waivers) -> Verdict | None:
    """Clients decide by its type whether to try again."""
    for event in _events(case.stream):
        match kind_of(event), event:
            case "error", {"error": {"type": str(kind)}}:
                sent, got = ({"error": {"type": one}} for one in (kind, came.error.get("type")))
                as_body = replace(case, ending="complete", message=sent, also_accept=())
                verdict = judge(as_body, {"message": got}, waivers)
                return verdict if verdict.differences or verdict.waived else None
    return None


def _disguised_ending(case: Case, response: Response, error: StreamError) -> Verdict | None:
    if case.ending != "complete" and (verdict := _made_up_ending(case, response)):
        return verdict
    if case.ending == "failed" and isinstance(error, IncompleteStream) and not response.is_dropped:
        reason = f"ended cleanly after event {error.event_number}, without the upstream's error"
        return Verdict("wrong", reason, cause="Hides an error")
    return None


def _made_up_ending(case: Case, response: Response) -> Verdict | None:
    """Either sign of an end makes some clients take a stream for whole."""
    sent = _signs_of_an_end(case.stream)
    for sign, number in _signs_of_an_end(response.data).items():
        if sign not in sent:
            reason = f"event {number}: {sign} that the upstream never sent"
            return Verdict("wrong", reason, cause="Finishes a stream that was cut or failed")
    return None


def _signs_of_an_end(stream: bytes) -> dict[str, int]:
    """Each, with the number of its event. Nothing counts after an error, at which clients stop."""
    signs: dict[str, int] = {}
    for number, event in enumerate(_events(stream), 1):
        match kind_of(event), event:
            case "error", _:
                break
            case "message_delta", {"delta": {"stop_reason": str()}}:
                signs.setdefault("a stop reason", number)
            case "message_stop", _:
                signs.setdefault("a message_stop", number)
    return signs


def _events(stream: bytes) -> Iterator[Any]:
    with suppress(StreamError):
        yield from SSEDecoder().feed(stream + b"\n\n")


def _new_deviation(case: Case, response: Response) -> Verdict | None:
    """Our fold forgives much that the SDKs do not."""
    if response.data == case.stream:
        return None
    excused = _HARMLESS | {finding.code for finding in check(case.stream)}
    for finding in check(response.data):
        if finding.code not in excused:
            reason = f"event {finding.event_number}: {finding.code}: {finding.detail}"
            return Verdict("wrong", reason, cause=f"Makes a stream deviate (`{finding.code}`)")
    return None


def _bad_delivery(case: Case, response: Response) -> Verdict | None:
    """The events are right, and yet some clients would not take them."""
    if not response.content_type.lower().startswith("text/event-stream"):
        reason = f"content-type: expected text/event-stream, got {response.content_type!r}"
        return Verdict("wrong", reason, cause="Changes the content type of a stream")
    may_fail = case.connection == "drops" or not all(one.message for one in case.accepted)
    if response.is_dropped and not may_fail:
        reason = "the connection dropped after the last event, and the response never ended"
        return Verdict("wrong", reason, cause="Drops the connection after a whole stream")
    return None


def judge_request(
    case: Case, sent: JSONObject, arrived: JSONObject, headers: Mapping[str, str], waivers: Waivers
) -> Verdict:
    """A gateway may add betas, and may choose the model and the version of the API."""
    needed, came = {}, {}
    if not headers.get("anthropic-version"):  # The API refuses such a request.
        needed["anthropic-version"] = VERSION
    betas = headers.get("anthropic-beta", "")
    if case.beta and not {name.strip() for name in betas.split(",")} >= set(case.beta.split(",")):
        needed["anthropic-beta"] = case.beta
        came = {"anthropic-beta": betas} if betas else {}
    expected = _comparable(sent) | {"headers": needed}
    actual = _comparable(arrived) | {"headers": came}
    return judge(replace(case, message=expected), {"message": actual}, waivers)


def _comparable(request: JSONObject) -> dict[str, Any]:
    return {key: value for key, value in plain_spelling(request).items() if key != "model"}
