"""How one reply is got: the request, its retries, and what is done about the API's errors."""

import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import cast

from anthropic import APIStatusError

from accumulator.conversation.actions import Actions, Call, Read, Show, Sleep, Write
from accumulator.conversation.attempt import Attempt, back_off
from accumulator.conversation.budget import PartialCount
from accumulator.conversation.endpoint import Endpoint, Unanswered
from accumulator.conversation.errors import ContextOverflow
from accumulator.conversation.request import NO_RESUMPTION, head_for
from accumulator.conversation.tools import Toolbox, log
from accumulator.fold.errors import FailedStream, StreamError
from accumulator.fold.shapes import JSONObject
from accumulator.history import AsyncHistory, ConversationMoved, History, Recording, Turn
from accumulator.history.annotations import omit, restore
from accumulator.history.recording import Limits
from accumulator.history.sending.counting import countable
from accumulator.history.sending.replayer import NextRequest
from accumulator.history.sending.schema import objects, runs_at_server
from accumulator.history.sending.setting import Setting
from accumulator.history.store.lease import Lease
from accumulator.history.turn import CONTAINER, now
from accumulator.live import DiscardChunk

# No error code says so. These are the words of the API, of Bedrock, of llama.cpp and of vLLM.
_TOO_LONG = re.compile(
    r"(prompt|input) is too long|exceed context limit|exceeds the available context"
    r"|maximum context length",
    re.IGNORECASE,
)
_NAMES_CONTAINER = re.compile("container(?!_upload)", re.IGNORECASE)
_LOSSES = ("bad_attachment", "over_limit")


@dataclass(frozen=True)
class Options:
    endpoint: Endpoint
    history: History | AsyncHistory
    name: str
    toolbox: Toolbox
    approve: Callable[[JSONObject], object] | None
    max_rounds: int
    max_retries: int
    retry_delay: float
    retry_server_calls: bool
    token_budget: int | None


@dataclass
class Asker:
    """`turns` are those that the call has read or stored, from the prompt at least."""

    options: Options
    keywords: JSONObject
    history: History
    lease: Lease
    turns: list[Turn]
    is_shown: bool
    made: NextRequest | None = None  # The latest request.
    partial_count: PartialCount | None = None  # Of the request that is to be answered.
    _branch: int = 0
    _refused_resumption: JSONObject | None = None

    @property
    def length(self) -> int:
        """How many turns there are, unless someone else has written."""
        return self.turns[-1].number

    def ask(self, *, is_counted: bool) -> Actions[Recording]:
        """A whole reply, which the lease is still recording.

        A token or a container may die while the conversation rests. Then it goes on without.
        """
        made = yield from self.next_request()
        _log_changes(made, self.turns)
        if not is_counted:
            yield from self._check_budget(made, stored=self.length)
        try:
            return (yield from self._send(made))
        except (APIStatusError, FailedStream) as error:
            if _is_about_token(error, made):
                log.warning("going on without the resumption token: %s", error)
                self._refused_resumption = made.request["resumption"]
                return (yield from self.ask(is_counted=True))
            if not _is_about_container(error, made):
                yield from self._note_refusal(error, made, stored=self.length)
                raise
            log.warning("going on without the container %s: %s", made.replay.container, error)
        number = self.length
        yield Write(self.lease.write, partial(omit, {number: [CONTAINER]}))
        try:
            return (yield from self.ask(is_counted=True))
        except APIStatusError:  # So it may not have been to blame, and its files are worth a try.
            yield Write(self.lease.write, partial(restore, number, only=CONTAINER))
            raise

    def check_prompt(self, prompt: Turn) -> Actions[None]:
        """Hold the request to the budget, as it would be with this prompt stored."""
        setting = Setting.for_request(head_for(self.keywords, [prompt]))
        made, self._branch = yield Read(self.history._replay, self.options.name, setting, prompt)
        yield from self._check_budget(made, stored=made.replay.length - 1)

    def next_request(self) -> Actions[NextRequest]:
        head, name = head_for(self.keywords, self.turns), self.options.name
        if self._refused_resumption and head.get("resumption") == self._refused_resumption:
            head["resumption"] = NO_RESUMPTION
        made, self._branch = yield Read(self.history._replay, name, Setting.for_request(head))
        self.lease.check(self._branch)
        if made.replay.length != self.length:  # Its messages may end in another writer's reply.
            raise ConversationMoved(name, self.length, made.replay.length)
        self.made = cast(NextRequest, made)
        return self.made

    def _send(self, made: NextRequest) -> Actions[Recording]:
        """Until a response is whole, or may not be asked for again."""
        options, sdk_retries = self.options, 0
        at_most_once = _may_have_unseen_effects(made) and not options.retry_server_calls
        send = partial(options.endpoint.open, at_most_once=at_most_once)
        for number in count(1):
            attempt = Attempt(
                partial(send, made.request, sdk_retries),
                Recording(Limits(), prefix=made.prefix, expect=self.length),
                is_shown=self.is_shown,
                may_retry=number <= options.max_retries and not at_most_once,
                may_repeat_server_calls=options.retry_server_calls,
            )
            self.lease.record(attempt.recording)
            try:
                yield attempt
                break
            except Unanswered as unanswered:
                raise unanswered.error from unanswered.error.__cause__
            except StreamError as error:
                if not attempt.will_retry:
                    raise
                self.lease.stop_recording()
                if failed := (yield Write(self.lease.flush)):
                    self.turns.append(failed)
                sdk_retries += attempt.sdk_retries
                delay = back_off(options.retry_delay, number)
                log.info("attempt %d failed; the next is in %.2f s: %s", number, delay, error)
                yield Show(DiscardChunk(str(error), number, delay))
            yield Sleep(delay)
            made = yield from self.next_request()
        return attempt.recording

    def _check_budget(self, made: NextRequest, stored: int) -> Actions[None]:
        """A request for a summary is the way back under the budget, so it is never kept out."""
        self.partial_count = None
        if (budget := self.options.token_budget) is None or made.request.get("compaction"):
            return
        part = countable(made.request)
        try:
            tokens = (yield Call(self.options.endpoint.counter(part))).input_tokens
        except APIStatusError as error:
            yield from self._note_refusal(error, made, stored)
            raise
        if part != made.request:
            entry = self.history._cache[self.options.name]
            self.partial_count = PartialCount(tokens, made, self._branch, entry)
            tokens = self.partial_count.estimate
        if tokens > budget:
            raise ContextOverflow(f"the request has {tokens} tokens; the budget is {budget}")

    def _note_refusal(self, error: Exception, made: NextRequest, stored: int) -> Actions[None]:
        """So that it does not come again. `stored` is how many of the request's turns are."""
        if getattr(error, "status_code", None) == 413 or _TOO_LONG.search(str(error)):
            raise ContextOverflow(f"the request is too long: {error}") from error
        if refused := {n: one for n, one in made.refused_by(error).items() if n <= stored}:
            log.warning("later requests go without what the API refused, by turn: %s", refused)
            yield Write(self.lease.write, partial(omit, refused))


def _may_have_unseen_effects(made: NextRequest) -> bool:
    """Whether a server tool may run before any of the response arrives."""
    request = made.request
    offers = request.get("mcp_servers") or any(map(runs_at_server, objects(request.get("tools"))))
    return made.continues_server_call or bool(offers and not request["stream"])


def _is_about_token(error: Exception, made: NextRequest) -> bool:
    has_token = (made.request.get("resumption") or {}).get("token")
    if not (has_token and isinstance(error, APIStatusError) and error.status_code == 400):
        return False
    return "resumption" in f"{error} {error.error_code}"


def _is_about_container(error: Exception, made: NextRequest) -> bool:
    """Only one that a reply named is ours to give up. An old one is reported to give a bare 500."""
    request, ours = made.request, made.replay.container
    sent = given.get("id") if isinstance(given := request.get("container"), Mapping) else given
    if not (ours and ours == sent and isinstance(error, APIStatusError)):
        return False
    if error.status_code == 500 and (request["stream"] or not request.get("mcp_servers")):
        return str(made.container.get("expires_at") or "never") < now()
    return error.status_code in (400, 404, 410) and bool(_NAMES_CONTAINER.search(str(error)))


def _log_changes(made: NextRequest, turns: list[Turn]) -> None:
    """Those to the request's own keys, and to the turns that are sent for the first time."""
    first = next((turn for turn in reversed(turns) if turn.role == "assistant"), turns[0])
    for turn, code, detail in made.replay.changes:
        if not turn or turn >= first.number:
            level = logging.WARNING if code in _LOSSES else logging.INFO
            log.log(level, "turn %d is sent changed: %s", turn, detail)
