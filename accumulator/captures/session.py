"""The conversations that the lines of a Claude Code log add up to: one for each agent.

A transcript's lines make a tree, by `parentUuid`. It forks where the user went back, and there
the branch that was written last counts. It also forks at the results of parallel calls, so
results are not found by the tree: each goes to the reply that made its call.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from accumulator.captures.claude_code import KeptLine, LoggedReply, agent_of
from accumulator.fold.shapes import JSONObject


class Said(msgspec.Struct):
    """One turn."""

    message: Any
    at: KeptLine  # Its first.
    reply: LoggedReply | None = None
    answers: dict[str, JSONObject] = {}  # The results of a reply's calls, by their ids.
    answered_at: KeptLine | None = None
    why_cut: str | None = None
    is_summary: bool = False  # Claude Code sends it in place of all the turns before it.


class Session:
    """`bodies` holds what the fold made of each reply, by the `id()` of the reply."""

    def __init__(self, lines: list[KeptLine], bodies: Mapping[int, Any]) -> None:
        self.left_aside = Counter[str]()
        self._bodies = bodies
        self._retracted = {uuid for kept in lines for uuid in _retractions(kept.line)}
        agents = {agent: self._turns(own) for agent, own in _by_agent(lines).items()}
        self.conversations = {agent: turns for agent, turns in agents.items() if turns}

    def _turns(self, lines: list[KeptLine]) -> list[Said]:
        branch = _last_branch(lines)
        on_branch = {id(kept) for kept in branch}
        replies = self._replies(lines, on_branch)
        turns: list[Said] = []
        placed: set[int] = set()
        spared = 0
        for kept in branch:
            line = kept.line
            if _uuid(line) in self._retracted:
                continue
            if said := replies.get(id(kept)):
                if id(said) not in placed:
                    placed.add(id(said))
                    turns += _with_answers(said)
            elif line.get("subtype") == "compact_boundary":
                spared = _spared(turns, line)
            elif content := _prompt(line):
                if _is_interruption(content):
                    _note_cut(turns, "the user interrupted it")
                prompt = Said({"role": "user", "content": content}, kept)
                prompt.is_summary = bool(line.get("isCompactSummary"))
                turns.insert(len(turns) - spared if prompt.is_summary else len(turns), prompt)
            elif line.get("type") == "assistant" and line.get("isApiErrorMessage"):
                _note_cut(turns, "an API error followed it")
        unplaced = {id(said) for said in replies.values()} - placed
        self.left_aside["replies on other branches"] += len(unplaced)
        for kept in lines:
            if id(kept) not in on_branch and _prompt(kept.line):
                self.left_aside["prompts on other branches"] += 1
        return turns

    def _replies(self, lines: list[KeptLine], on_branch: set[int]) -> dict[int, Said]:
        """The reply that each line is part of, by the `id()` of the line, with its results."""
        of_line: dict[int, Said] = {}
        known: dict[int | str | None, Said] = {}
        callers: dict[str, Said] = {}  # The latest to use each id: some gateways reuse them.
        given_up = set()
        for kept in lines:
            line, reply = kept.line, kept.reply
            if reply and id(reply) in self._bodies and id(reply) not in known:
                said = known[id(reply)] = Said(self._bodies[id(reply)], kept, reply)
                known[reply.id] = said
                callers |= {
                    str(block.get("id")): said for block in _of_type(said.message, "tool_use")
                }
            if reply and reply.is_given_up:
                given_up.add(id(reply))
            elif reply and (found := known.get(id(reply)) or known.get(reply.id or 0)):
                of_line[id(kept)] = found
                if line.get("isAbortedMidStream") or line.get("aborted"):
                    found.why_cut = "Claude Code aborted it"
            elif line.get("type") == "user":
                for block in _of_type(line.get("message"), "tool_result"):
                    self._answer(callers, block, kept, id(kept) in on_branch)
            elif line.get("type") in ("assistant", "attachment") and not (reply or _prompt(line)):
                self.left_aside["Claude Code's own notices"] += not _is_repeat(line)
        self.left_aside["attempts that were retried"] += len(given_up)
        return of_line

    def _answer(
        self, callers: dict[str, Said], block: JSONObject, kept: KeptLine, is_on_branch: bool
    ) -> None:
        if not (said := callers.get(call_id := str(block.get("tool_use_id")))):
            self.left_aside["results without their calls"] += 1
        elif is_on_branch or call_id not in said.answers:
            said.answers[call_id], said.answered_at = block, said.answered_at or kept


def _by_agent(lines: list[KeptLine]) -> dict[str, list[KeptLine]]:
    """Each line once. A sub-agent that has no name is known by its first line."""
    agents: dict[str, list[KeptLine]] = defaultdict(list)
    agent_at: dict[str, str] = {}
    for kept in lines:
        agent, uuid = agent_of(kept.line), _uuid(kept.line)
        if agent == "sidechain":
            agent = agent_at.get(str(kept.line.get("parentUuid"))) or uuid or agent
        if uuid not in agent_at or "parentUuid" not in kept.line:
            agents[agent].append(kept)
        if uuid:
            agent_at[uuid] = agent
    return agents


def _last_branch(lines: list[KeptLine]) -> list[KeptLine]:
    index_of = {uuid: index for index, kept in enumerate(lines) if (uuid := _uuid(kept.line))}
    parents = [
        index_of.get(str(kept.line.get("parentUuid") or kept.line.get("logicalParentUuid")))
        for kept in lines
    ]
    if all(parent is None for parent in parents):  # Stream-json has no tree.
        return lines
    # A result may be written long after the conversation has gone on, so it is no end of a branch.
    ends = (
        n
        for n, kept in enumerate(lines)
        if kept.line.get("type") == "assistant" or _prompt(kept.line)
    )
    index, branch = max(ends, default=-1), dict[int, KeptLine]()
    while index >= 0 and index not in branch:
        line, parent = (branch.setdefault(index, lines[index])).line, parents[index]
        if parent is not None and parent not in branch:
            index = parent
        elif line.get("type") == "user" and line.get("parentUuid", "") is None:
            break
        else:  # Claude Code does lose links: the line above is then the best evidence.
            index -= 1
    return list(branch.values())[::-1]


def _with_answers(said: Said) -> list[Said]:
    if not said.answered_at:
        return [said]
    said.why_cut = None  # Its calls ran, so they were whole.
    return [said, Said({"role": "user", "content": list(said.answers.values())}, said.answered_at)]


def _note_cut(turns: list[Said], why: str) -> None:
    if turns and turns[-1].reply and not turns[-1].message.get("stop_reason"):
        turns[-1].why_cut = turns[-1].why_cut or why


def _spared(turns: list[Said], boundary: Mapping[str, Any]) -> int:
    """How many of the last turns a compaction kept. Its summary goes before them."""
    match boundary:
        case {"compactMetadata": {"preservedSegment": {"headUuid": str(head)}}}:
            counted = enumerate(reversed(turns), 1)
            return next((count for count, said in counted if _uuid(said.at.line) == head), 0)
    return 0


def _prompt(line: Mapping[str, Any]) -> Any:
    """What the user's side said on this line, beside results."""
    match line:
        case {"type": "user", "message": {"content": content}} | {
            "attachment": {"type": "queued_command", "prompt": content}  # Typed during a turn.
        }:
            if isinstance(content, list):
                return [one for one in content if not _is_of_type(one, "tool_result")]
            return content if isinstance(content, str) else None
    return None


def _is_interruption(content: Any) -> bool:
    first = content if isinstance(content, str) else content[0]
    text = first.get("text") if isinstance(first, dict) else first
    return str(text).startswith("[Request interrupted by user")


def _is_repeat(line: Mapping[str, Any]) -> bool:
    """An `assistant` line of a model that is part of no reply came after that reply's events."""
    message = line.get("message")
    return isinstance(message, dict) and message.get("model") != "<synthetic>"


def _retractions(line: Mapping[str, Any]) -> Iterator[str]:
    """After a refusal, Claude Code may take lines back and ask another model."""
    for key in "supersedes", "retracted_message_uuids":
        if isinstance(uuids := line.get(key), list):
            yield from map(str, uuids)


def _of_type(message: Any, kind: str) -> list[JSONObject]:
    content = message.get("content") if isinstance(message, dict) else None
    return [one for one in content if _is_of_type(one, kind)] if isinstance(content, list) else []


def _is_of_type(block: Any, kind: str) -> bool:
    return isinstance(block, dict) and block.get("type") == kind


def _uuid(line: Mapping[str, Any]) -> str:
    return str(line.get("uuid") or "")
