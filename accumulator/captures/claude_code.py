"""The lines of a Claude Code log, sorted into the replies of a model.

A session's transcript and `--output-format stream-json` both write a reply as `assistant` lines.
Each holds one block, and repeats the message's other fields as they stood then. Other lines,
those of sub-agents too, may come in between, and nothing marks a reply's last line. With partial
messages, the reply also comes as `stream_event` lines, and those count: they have its true usage.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec

from accumulator.fold.errors import IncompleteStream, InvalidStream, StreamError
from accumulator.fold.grammar import EVENT_TYPES, kind_of
from accumulator.fold.values import encode_json
from accumulator.wire.document import OPENING_EVENTS

Line = Mapping[str, Any]
_OBJECT = dict, Mapping  # The first is the quicker test.

# A reply is taken for finished once so many later ones have begun: while it is the latest of its
# agent, and after that. In a transcript, sub-agents that run side by side may have no names.
_WAIT_FOR_LATEST, _WAIT_IN_TRANSCRIPT = 1000, 16


class LoggedReply(msgspec.Struct, eq=False, gc=False):
    """One reply: its events, or else the body that its lines add up to."""

    agent: str
    id: str | None
    lines: list[int]  # Of each event, or where the body begins.
    events: list[Any] | None = None
    body: Line | None = None  # It may be whole without a stop reason.
    fault: StreamError | None = None  # A line of it could not be read.

    blocks: list[Any] = []  # Those of its `assistant` lines.
    contents_at: dict[str, list[Any]] = {}  # By time, which a line that is written again keeps.
    size: int = 0  # Of its events.
    wait: int = _WAIT_FOR_LATEST
    is_queued: bool = False
    is_open: bool = True  # Nothing shows yet that the model finished it.
    is_doubted: bool = False  # An `api_retry` came while it was open.
    is_given_up: bool = False


OnLine = Callable[[Line, int, LoggedReply | None], object]  # With its number and its reply.


def agent_of(line: Line) -> str:
    """Empty for the main agent."""
    if line.get("isSidechain"):
        return str(line.get("agentId") or "sidechain")
    return str(call_id) if (call_id := line.get("parent_tool_use_id")) else ""


class ClaudeCodeLog:
    """Gives each reply once, in the order of their first lines, and holds only the latest.

    If it `is_live`, events are passed on as they come, so a retry cannot take them back.
    """

    def __init__(self, line_number: Callable[[], int], max_bytes: int, *, is_live: bool) -> None:
        self.has_conversation = False  # More than its `init` has come.
        self.on_line: OnLine | None = None
        self._line_number, self._max_bytes, self._is_live = line_number, max_bytes, is_live
        self._queue: deque[LoggedReply] = deque()
        self._by_id: dict[str | None, LoggedReply] = {}
        self._latest: dict[str, LoggedReply] = {}  # By agent.
        self._given: set[int] = set()  # Compaction and resuming write old replies again.
        self._unread = b""  # The latest line that could not be read, and was of no known reply.

    def read(self, lines: Iterable[Any]) -> Iterator[LoggedReply]:
        """The replies that are finished once these lines have come."""
        queue, latest = self._queue, self._latest
        for line in lines:
            kind = line.get("type") if isinstance(line, _OBJECT) else None
            reply = None
            if kind == "assistant":
                reply = self._assistant(line)
            elif kind == "user":
                if (last := latest.get(agent_of(line))) and not last.events:
                    last.is_open = last.is_doubted = False  # The conversation went on from it.
            elif kind == "stream_event":
                reply = self._event(line.get("event"), agent_of(line))
            elif kind == "system" or kind == "result":
                self._notice(line, kind)
            elif kind == "message" and "stop_reason" in line:
                reply = self._assistant({"message": line})
            elif kind in EVENT_TYPES:
                reply = self._event(line, "")
            if self.on_line and kind:
                self.on_line(line, self._line_number(), reply)
            if not self.has_conversation:
                self.has_conversation = kind not in ("system", "stream_event")
            while queue and len(queue) > queue[0].wait:
                if released := self._release():
                    yield released

    def spoil(self, fault: StreamError, data: bytes) -> None:
        """A line could not be read. It fails the replies that it may be part of, or else itself."""
        if self._is_live and self._given:
            raise fault
        spoiled = [reply for reply in self._latest.values() if _may_be_of(reply, data)]
        if not spoiled:
            spoiled.append(LoggedReply("", None, []))
            self._enqueue(spoiled[0], wait=0)
            self._unread = data
        for reply in spoiled:
            reply.fault = reply.fault or fault

    def close(self, cut_line: bytes | None) -> Iterator[LoggedReply]:
        """The log has ended, perhaps inside a line. Of events, the fold can tell that by itself."""
        is_in_events = any(one.events and one.is_open for one in self._latest.values())
        if cut_line is not None and not (is_in_events or (self._is_live and self._given)):
            fault = IncompleteStream("the log ended inside a line")
            fault.line = self._line_number() or None
            self.spoil(fault, cut_line)
        # The whole ones first, so that a cut-off neighbour does not hold them back.
        for reply in sorted(self._latest.values(), key=lambda one: not _has_stop_reason(one)):
            self._enqueue(reply, wait=0)
        while self._queue:
            if released := self._release():
                yield released

    def _assistant(self, line: Line) -> LoggedReply | None:
        message: Any = line.get("message")
        if (reply_id := _id_of(message)) is None and not _is_response(message):
            self._refuse()
            return None
        content, stop_reason = message.get("content"), message.get("stop_reason")
        if message.get("model") == "<synthetic>" or not (content or stop_reason):
            return None  # Claude Code writes its own messages, such as API errors, in this form.
        if (reply := self._by_id.get(reply_id)) is None:
            if hash(reply_id) in self._given:
                return None  # It came as events.
            agent = agent_of(line)
            if stop_reason and (broken := self._latest.get(agent)) and broken.events:
                broken.is_doubted = broken.is_open  # Claude Code asked again, without streaming.
            reply = self._begin(agent, reply_id, _WAIT_IN_TRANSCRIPT if "parentUuid" in line else 0)
            reply.lines.append(self._line_number())
            if self._unread and _may_be_of(reply, self._unread):
                reply.fault = InvalidStream("not_json", "the reply's first line could not be read")
        if not reply.is_queued:
            self._enqueue(reply, _WAIT_FOR_LATEST)
        if not reply.events:
            reply.body, reply.is_open, reply.is_doubted = message, not stop_reason, False
        if time := line.get("timestamp") or line.get("uuid"):
            if content in (contents := reply.contents_at.setdefault(str(time), [])):
                return reply
            contents.append(content)
        if type(content) is list:
            reply.blocks += content
        elif content:
            reply.blocks.append({"type": "text", "text": content})
        return reply

    def _refuse(self) -> None:
        """Other agents imitate this format, with other things in `message`."""
        fault = InvalidStream("not_a_stream", "an assistant line holds no Messages response")
        fault.line = self._line_number() or None
        if not (self._given or self._latest):
            raise fault
        self.spoil(fault, b"")

    def _event(self, event: Any, agent: str) -> LoggedReply | None:
        kind, reply, number = kind_of(event), self._latest.get(agent), self._line_number()
        reply_id = _id_of(event.get("message")) if kind == "message_start" else None
        if kind == "message_start":
            self._given.add(hash(reply_id or ""))
        if self._is_live:
            self._pass_on(LoggedReply(agent, None, [number], [event], wait=0), event)
            return None
        if not (reply and reply.events and reply.is_open):
            if kind not in OPENING_EVENTS:
                return None
            reply = self._begin(agent, reply_id, 0)
        elif kind == "message_start" and (reply.is_doubted or reply.events != [event]):
            reply = self._begin(agent, reply_id, 0)
        reply.events = reply.events or []
        _undo_foresight(reply.events, event)
        reply.events.append(event)
        reply.lines.append(number)
        reply.size += len(_json(event))
        if reply.size > self._max_bytes:
            limit = f"{self._max_bytes:,} bytes, max_message_bytes"
            raise InvalidStream("too_large", f"a reply's events pass the limit of {limit}")
        if kind == "message_stop" and _has_stop_reason(reply):
            reply.is_open = reply.is_doubted = False
            self._enqueue(reply, wait=0)
        return reply

    def _pass_on(self, passed: LoggedReply, event: Any) -> None:
        """At once, but for a start that holds blocks: the next event shows whose they are."""
        queue = self._queue
        held = queue.popleft() if queue and queue[0].events else None
        queue.appendleft(passed)
        if _is_start_with_blocks(event):
            passed.wait = _WAIT_FOR_LATEST
        if held and held.events:
            _undo_foresight(held.events, event)
            held.wait = 0
            queue.appendleft(held)

    def _notice(self, line: Line, kind: str) -> None:
        subtype = line.get("subtype")
        if subtype == "api_retry":  # It does not say whose. The agent that starts again shows it.
            for reply in self._latest.values():
                reply.is_doubted = reply.is_open
        elif kind == "result" or subtype == "task_notification":
            agent = "" if kind == "result" else str(line.get("tool_use_id"))
            if ended := self._latest.pop(agent, None):
                self._enqueue(ended, wait=0)

    def _begin(self, agent: str, reply_id: str | None, wait_for_last: int) -> LoggedReply:
        if last := self._latest.get(agent):
            last.is_given_up = last.is_doubted
            self._enqueue(last, wait_for_last)
        reply = self._latest[agent] = LoggedReply(agent, reply_id, [])
        if reply_id:
            self._by_id[reply_id] = reply
        return reply

    def _enqueue(self, reply: LoggedReply, wait: int) -> None:
        reply.wait = wait
        if not reply.is_queued:
            reply.is_queued = True
            self._queue.append(reply)

    def _release(self) -> LoggedReply | None:
        """The first of the queue, unless it was given up or given before."""
        reply = self._queue.popleft()
        if self._by_id.get(reply.id) is reply:
            del self._by_id[reply.id]
        if self._latest.get(reply.agent) is reply:
            del self._latest[reply.agent]
        if reply.is_given_up:
            return None
        if reply.events and reply.fault and reply.fault.line:
            # The first fault decides. What follows a lost line would only seem wrong in other ways.
            sound = bisect_right(reply.lines, reply.fault.line)
            del reply.events[sound:], reply.lines[sound:]
        if reply.body:
            # Some gateways give all replies one id, so the first block must be the same too.
            mark = hash((reply.id, _json(reply.blocks[:1])))
            if reply.id and mark in self._given:
                return None
            self._given.add(mark)
            reply.body = {**reply.body, "content": reply.blocks}
        return reply


def _undo_foresight(events: list[Any], following: Any) -> None:
    """Claude Code may print a start late, when its SDK has already put the first block into it."""
    if len(events) == 1 and _is_start_with_blocks(start := events[0]):
        match following:
            case {"type": "content_block_start", "index": 0}:
                as_sent: Line = {**start["message"], "content": [], "stop_reason": None}
                events[0] = {**start, "message": as_sent}


def _is_start_with_blocks(event: Any) -> bool:
    match event:
        case {"type": "message_start", "message": {"content": [_, *_]}}:
            return True
    return False


def _id_of(message: Any) -> str | None:
    found = message.get("id") if isinstance(message, _OBJECT) else None
    return found if type(found) is str and found else None


def _is_response(message: Any) -> bool:
    return isinstance(message, _OBJECT) and "content" in message and "model" in message


def _may_be_of(reply: LoggedReply, data: bytes) -> bool:
    if reply.events:  # Any JSON may be one of them.
        return reply.is_open and b'"' in data
    return bool(reply.id and encode_json(reply.id) in data)


def _has_stop_reason(reply: LoggedReply) -> bool:
    return any(
        isinstance(news, _OBJECT) and news.get("stop_reason")
        for event in reversed(reply.events or ())
        if isinstance(event, _OBJECT)
        for news in (event.get("delta"), event.get("message"), event)
    )


def _json(value: Any) -> bytes:
    try:
        return encode_json(value)
    except (TypeError, ValueError, RecursionError):
        return b""  # The fold will say what is wrong with it.
