"""What a pass finds: the problems and the changes, each with the place that it came from."""

from sys import maxsize
from typing import Any, NamedTuple

from accumulator.history.sending.rules import Rule
from accumulator.wire.display import to_pointer

# The number of a turn or message, counted from 1, and a path in it. 0 is the request itself.
Place = tuple[Any, ...]

# After these, and after whitespace, the turns alone do not tell what was sent: it depends on
# the request, or on the version that made it. So a reply keeps the digest of its messages.
_ALTERING = frozenset(
    {"bad_attachment", "foreign_thinking", "malformed_block", "misplaced_block", "relabelled"}
    | {"stray_citation", "tool_name"}
)
# These take away what an earlier request may have held.
_CUTTING = frozenset({"missing_tool", "omitted", "over_limit", "summarized"})


class Problem(NamedTuple):
    """`pointer` is a JSON Pointer into the request: to a wrong key, or to what lacks one."""

    pointer: str
    code: str
    reason: str
    certain: bool = True


class Change(NamedTuple):
    """One way in which what is sent differs from what was given."""

    turn: int  # The turn or message, counted from 1; 0 for the rest of the request.
    code: str
    detail: str


class Part(dict[str, Any]):
    """A message or a block, as a shallow copy that may be changed and knows where it stood."""

    __slots__ = ("at", "side")
    at: Place
    side: int  # The longer side of an image, once that has been measured.

    def place(self, *path: str | int) -> Place:
        """Of something inside. Text that was given as a string has no inside."""
        return self.at if self.at[1:] == ("content",) else (*self.at, *path)


def part(fields: dict[str, Any], at: Place) -> Part:
    made = Part(fields)
    made.at = at
    return made


def text_part(text: str, at: Place) -> Part:
    return part({"type": "text", "text": text}, at)


class Findings:
    def __init__(self) -> None:
        self.broken: list[tuple[Rule, Place, tuple[object, ...]]] = []  # With facts for the reason.
        self.changes: list[Change] = []
        self.trust_again()

    def trust_again(self) -> None:
        """From here on, nothing that was altered or cut is among the messages."""
        self.first_altered = self.first_cut = maxsize  # The numbers of turns.

    def copy(self) -> "Findings":
        """Only a replay is copied, and it has no use for problems."""
        twin = Findings()
        twin.changes = self.changes.copy()
        twin.first_altered, twin.first_cut = self.first_altered, self.first_cut
        return twin

    @property
    def is_plain(self) -> bool:
        """Whether the turns alone tell what is sent."""
        return self.first_altered == maxsize

    def mend(self, rule: Rule, at: Place, detail: str, *facts: object, change: str = "") -> None:
        """The rule is broken here, and `detail` says what is done about it."""
        self.problem(rule, at, *facts)
        self.change(change or rule.change, at[0], detail)

    def problem(self, rule: Rule, at: Place, *facts: object) -> None:
        self.broken.append((rule, at, facts))

    def problems(self) -> list[Problem]:
        """In the order of their places."""
        found = {}
        for rule, at, facts in self.broken:
            path = ("messages", at[0] - 1, *at[1:]) if at[0] else at[1:]
            problem = Problem(to_pointer(path), rule.code, rule.reason.format(*facts), rule.certain)
            found[problem] = [f"{step:012}" if type(step) is int else step for step in path]
        return sorted(found, key=found.__getitem__)

    def change(self, code: str, turn: int, detail: str) -> None:
        self.changes.append(Change(turn, code, detail))
        if code in _CUTTING:
            self.cut(turn)
        elif code in _ALTERING:
            self.alter(turn)

    def alter(self, turn: int) -> None:
        self.first_altered = min(self.first_altered, turn or maxsize)

    def cut(self, turn: int) -> None:
        self.alter(turn)
        self.first_cut = min(self.first_cut, turn or maxsize)
