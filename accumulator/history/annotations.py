"""What changes the next request without changing a stored turn: omissions, and a summary."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from accumulator.history.errors import HistoryError
from accumulator.history.store.branch import Branch


def omit(pointers: Mapping[int, Iterable[str]], branch: Branch) -> None:
    """`pointers` are into the turns of these numbers."""
    for number, new in pointers.items():
        for turn in branch.read(number - 1, number):
            branch.annotate(replace(turn, omitted=tuple(dict.fromkeys([*turn.omitted, *new]))))


def restore(number: int | None, branch: Branch, only: str | None = None) -> None:
    """Undo the omissions of one turn, or of all."""
    for turn in branch.annotated("omitted"):
        if number in (None, turn.number):
            kept = tuple(pointer for pointer in turn.omitted if only not in (None, pointer))
            branch.annotate(replace(turn, omitted=kept))


def summarize(summary: str | None, through: int | None, branch: Branch) -> None:
    """Only the latest summary is sent. Earlier ones stay, for the forks that begin there."""
    through = branch.length if through is None else through
    if not 0 < through <= branch.length:
        raise HistoryError(f"cannot compact {branch.name!r} there: it has {branch.length} turns")
    for turn in branch.annotated("summary"):
        if turn.number > through or summary is None:
            branch.annotate(replace(turn, summary=None))
    if summary is not None:
        [turn] = branch.read(through - 1, through)
        branch.annotate(replace(turn, summary=summary))
