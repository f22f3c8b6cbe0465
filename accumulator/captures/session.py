"""The conversations that the lines of a Claude Code log add up to: one for each agent.

A transcript's lines make a tree, by `parentUuid`. It forks where the user went back, and there
the branch that was written last counts. It also forks at the results of parallel calls, so
results are not found by the tree: each goes to the reply that made its call.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec

from accumulator.captures.claude_code import Line, LoggedReply, agent_of
from accumulator.fold.shapes import JSONObject

_INTERRUPTION = "[Request interrupted by user"
_SUMMARY = "This session is being continued from a previous conversation"


class _Entry(msgspec.Struct, eq=False, gc=False):
    """What a line means for the conversation. Most of its bytes mean nothing, and are let go."""

    number: int
    time: Any
    uuid: str
    parent: str
    reply: LoggedReply | None  # The one that it is part of.
    kind: Literal["", "root", "summary", "boundary", "aborted", "api_error", "notice"] = ""
    prompt: Any = None  # What the user's side said, beside results.
    results: Sequence[JSONObject] = ()
    spared_from: str = ""  # Of a compaction's boundary: the first line that it kept.
    may_end_branch: bool = False


class Said(msgspec.Struct, eq=False):
    """One turn."""

    message: Any
    at: _Entry  # Its first line.
    reply: LoggedReply | None = None
    answers: dict[str, JSONObject] = {}  # The results of a reply's calls, by their ids.
    answered_at: _Entry | None = None
    why_cut: str | None = None
    is_summary: bool = False  # Claude Code sends it in place of all the turns before it.


class Session:
    """Takes each line as it is read, and makes the turns once the replies are folded."""

    def __init__(self) -> None:
        self.left_aside = Counter[str]()
        self._entries: dict[str, list[_Entry]] = defaultdict(list)  # By agent.
        self._agent_at: dict[str, str] = {}
        self._retracted: set[str] = set()

    def add(self, line: Line, number: int, reply: LoggedReply | None) -> None:
        entry, agent = _entry(line, number, reply), agent_of(line)
        if agent == "sidechain":  # A sub-agent that has no name is known by its first line.
            agent = self._agent_at.get(entry.parent) or entry.uuid or agent
        if entry.uuid not in self._agent_at or "parentUuid" not in line:  # Or it is written again.
            self._entries[agent].append(entry)
        if entry.uuid:
            self._agent_at[entry.uuid] = agent
        # After a refusal, Claude Code may take lines back and ask another model.
        for key in "supersedes", "retracted_message_uuids":
            if isinstance(uuids := line.get(key), list):
                self._retracted.update(map(str, uuids))

    def conversations(self, bodies: Mapping[LoggedReply, Any]) -> dict[str, list[Said]]:
        """By agent. `bodies` holds what the fold made of each reply."""
        agents = {agent: self._turns(own, bodies) for agent, own in self._entries.items()}
        return {agent: turns for agent, turns in agents.items() if turns}

    def _turns(self, entries: list[_Entry], bodies: Mapping[LoggedReply, Any]) -> list[Said]:
        branch = _last_branch(entries)
        on_branch = set(branch)
        replies = self._replies(entries, bodies, on_branch)
        turns: list[Said] = []
        placed: set[Said] = set()
        turn_at: dict[str, Said] = {}
        first_spared: Said | None = None
        for entry in branch:
            if entry.uuid in self._retracted:
                continue
            if said := replies.get(entry):
                if said not in placed:
                    placed.add(said)
                    turns += _with_answers(said)
            elif entry.kind == "boundary":
                first_spared = turn_at.get(entry.spared_from)
            elif entry.kind == "api_error":
                _note_cut(turns, "an API error followed it")
            elif entry.prompt:
                if _begins(entry.prompt, _INTERRUPTION):
                    _note_cut(turns, "the user interrupted it")
                said = Said({"role": "user", "content": entry.prompt}, entry)
                said.is_summary = entry.kind == "summary"
                following = first_spared if said.is_summary else None
                turns.insert(turns.index(following) if following else len(turns), said)
            if said and entry.uuid:
                turn_at[entry.uuid] = said
        self.left_aside["replies on other branches"] += len(set(replies.values()) - placed)
        others = (entry for entry in entries if entry not in on_branch)
        self.left_aside["prompts on other branches"] += sum(bool(one.prompt) for one in others)
        return turns

    def _replies(
        self, entries: list[_Entry], bodies: Mapping[LoggedReply, Any], on_branch: set[_Entry]
    ) -> dict[_Entry, Said]:
        """The reply that each line is part of, with its results."""
        of_entry: dict[_Entry, Said] = {}
        known: dict[LoggedReply | str, Said] = {}  # By id too, for one that is written again.
        callers: dict[str, Said] = {}  # The latest to use each id: some gateways reuse them.
        given_up = set()
        for entry in entries:
            reply = entry.reply
            if reply and reply in bodies and reply not in known:
                said = known[reply] = known[reply.id or reply] = Said(bodies[reply], entry, reply)
                blocks = [*reply.blocks, *(said.message.get("content") or ())]
                for call in _of_type(blocks, "tool_use"):
                    callers[str(call.get("id"))] = said
            if reply and reply.is_given_up:
                given_up.add(reply)
            elif reply and (found := known.get(reply) or known.get(reply.id or reply)):
                of_entry[entry] = found
                if entry.kind == "aborted":
                    found.why_cut = "Claude Code aborted it"
            for block in entry.results:
                if not (caller := callers.get(call_id := str(block.get("tool_use_id")))):
                    self.left_aside["results without their calls"] += 1
                elif entry in on_branch or call_id not in caller.answers:
                    caller.answers[call_id], caller.answered_at = block, caller.answered_at or entry
            self.left_aside["Claude Code's own messages"] += entry.kind in ("notice", "api_error")
        self.left_aside["attempts that were retried"] += len(given_up)
        return of_entry


def _entry(line: Line, number: int, reply: LoggedReply | None) -> _Entry:
    parent = line.get("parentUuid") or line.get("logicalParentUuid") or ""
    entry = _Entry(number, line.get("timestamp"), str(line.get("uuid") or ""), str(parent), reply)
    match line:
        case {"type": "assistant", "message": {"model": "<synthetic>"}}:
            entry.kind = "api_error" if line.get("isApiErrorMessage") else "notice"
        case {"isAbortedMidStream": True} | {"aborted": True} if reply:
            entry.kind = "aborted"
        case {"type": "user", "message": {"content": content}} | {
            "attachment": {"type": "queued_command", "prompt": content}  # Typed during a turn.
        } if isinstance(content, (str, list)):
            entry.prompt, entry.results = content, _of_type(content, "tool_result")
            if entry.results:
                entry.prompt = [one for one in content if not _is_of_type(one, "tool_result")]
            # Stream-json does not mark a summary, and does not hold what the user typed.
            if line.get("isCompactSummary", "session_id" in line and _begins(content, _SUMMARY)):
                entry.kind = "summary"
            elif line["type"] == "user" and line.get("parentUuid", "") is None:
                entry.kind = "root"
        case {"type": "attachment"}:
            entry.kind = "notice"
        case {"compactMetadata": {"preservedSegment": {"headUuid": str(head)}}} | {
            "compact_metadata": {"preserved_segment": {"head_uuid": str(head)}}
        }:
            entry.kind, entry.spared_from = "boundary", head
        case {"subtype": "compact_boundary"}:
            entry.kind = "boundary"
    # A result may be written long after the conversation has gone on.
    entry.may_end_branch = line["type"] == "assistant" or bool(entry.prompt)
    return entry


def _last_branch(entries: list[_Entry]) -> list[_Entry]:
    index_of = {entry.uuid: index for index, entry in enumerate(entries) if entry.uuid}
    if not any(entry.parent in index_of for entry in entries):  # Stream-json has no tree.
        return entries
    index = max((n for n, entry in enumerate(entries) if entry.may_end_branch), default=-1)
    branch: dict[int, _Entry] = {}
    while index >= 0 and index not in branch:
        entry = branch[index] = entries[index]
        if (parent := index_of.get(entry.parent)) is not None and parent not in branch:
            index = parent
        elif entry.kind == "root":
            break
        else:  # Claude Code does lose links: the line above is then the best evidence.
            index -= 1
    return list(branch.values())[::-1]


def _with_answers(said: Said) -> list[Said]:
    if not (said.reply and said.answered_at):
        return [said]
    said.why_cut = None  # Its calls ran, so they were whole.
    if said.reply.events and said.reply.blocks and not said.message.get("stop_reason"):
        # Its events broke off after that. Claude Code went on from the blocks that it had logged.
        said.message = said.message | {"content": said.reply.blocks}
    return [said, Said({"role": "user", "content": list(said.answers.values())}, said.answered_at)]


def _note_cut(turns: list[Said], why: str) -> None:
    if turns and turns[-1].reply and not turns[-1].message.get("stop_reason"):
        turns[-1].why_cut = turns[-1].why_cut or why


def _begins(content: Any, words: str) -> bool:
    match content:
        case str(text) | [{"text": str(text)}, *_]:
            return text.startswith(words)
    return False


def _of_type(content: Any, kind: str) -> list[JSONObject]:
    return [one for one in content if _is_of_type(one, kind)] if isinstance(content, list) else []


def _is_of_type(block: Any, kind: str) -> bool:
    return isinstance(block, dict) and block.get("type") == kind
