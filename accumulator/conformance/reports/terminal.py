"""The report for people: the failures, and then the totals."""

from collections.abc import Iterator

from rich.text import Text

from accumulator.conformance.causes import Group, by_cause
from accumulator.conformance.results import CATEGORIES, Result, Scorecard, counted

_COLOURS = {"pass": "green", "wrong": "red", "crash": "magenta", "skip": "dim"}
_OPTIONS = {"nulls": "--waive-nulls", "defaults": "--waive-defaults"}
_FEW_FAILURES, _SHOWN_CAUSES, _SHOWN_NAMES, _EXAMPLE_WIDTH = 3, 14, 6, 200


def terminal_report(
    card: Scorecard, *, verbose: bool = False, is_finished: bool = True
) -> Iterator[Text]:
    """Unless `verbose`, known failures are only counted, and many others are grouped by cause."""
    shows_all = verbose or len(card.results) == 1
    failures = [one for one in card.results if one.has_failed and (shows_all or not one.is_known)]
    if verbose or card.fuzzed or len(failures) <= _FEW_FAILURES:
        for result in sorted(failures, key=lambda result: result.fails_run):
            yield from _failure(result, card.repeat(result), verbose)
    else:
        yield from _causes(card, by_cause(failures))
    for result in card.results if shows_all else ():
        if result.status == "skip":
            yield Text(f"SKIP {result.case.name}: {result.verdict.reason}", "dim")
    yield from _totals(card, verbose)
    if is_finished:
        yield Text(f"  {card.conclusion}", "bold green" if card.has_passed else "bold red")
    else:
        yield Text("  INTERRUPTED", "bold yellow")


def _failure(result: Result, repeat: str, whole: bool) -> Iterator[Text]:
    level = result.case.level + ", known" * result.is_known
    yield Text.assemble(_label(result), " ", (result.case.name, "bold"), f" ({level})")
    yield from (Text(f"  {line}") for line in result.explanation(whole=whole))
    if option := _OPTIONS.get(result.category):
        yield Text(f"  {option} lets this pass.")
    yield Text(f"  Repeat: {repeat}", "dim")
    yield Text()


def _causes(card: Scorecard, groups: list[Group]) -> Iterator[Text]:
    """Two lines for each: the cause, and its clearest example."""
    for group in groups[:_SHOWN_CAUSES]:
        example, advisory = group.results[0], len(group.results) - group.required
        levels = {"required": group.required, "advisory": advisory}
        numbers = ", ".join(f"{number} {level}" for level, number in levels.items() if number)
        title = (_some(group.causes, 2, "; "), "bold")
        option = (
            f"; {_OPTIONS[example.category]} lets these pass"
            if example.category in _OPTIONS
            else ""
        )
        yield Text.assemble(_label(example), " ", title, f" ({numbers}{option})")
        line = Text(f"  {example.case.name}: {group.detail}")
        line.truncate(_EXAMPLE_WIDTH, overflow="ellipsis")
        yield line
    if others := groups[_SHOWN_CAUSES:]:
        required = sum(group.required > 0 for group in others)
        yield Text(
            f"and {counted(len(others), 'rarer cause')}, {required} of them in required cases"
        )
    yield Text("--verbose shows each failure, and --html FILE writes a page of them.", "dim")
    yield Text(f"Repeat: {card.repeat(groups[0].results[0])}", "dim")
    yield Text()


def _label(result: Result) -> tuple[str, str]:
    colour = _COLOURS.get(result.category, "yellow") if result.fails_run else "yellow"
    return result.category.upper(), f"bold {colour}"


def _totals(card: Scorecard, verbose: bool) -> Iterator[Text]:
    yield Text.assemble((card.name, "bold"), f" ({card.packages})" if card.versions else "")
    for level in "required", "advisory":
        if counts := card.counts(level):
            parts = [
                Text(f"{counts[category]} {label}", _COLOURS.get(category, "yellow"))
                for category, label in CATEGORIES.items()
                if counts[category]
            ]
            yield Text(f"  {level}: ") + Text(", ").join(parts)
    if card.graded_by == "gateway":
        scores = [f"{name} {passed}/{total}" for name, (passed, total) in card.scores().items()]
        yield Text(f"  required, by what is checked: {', '.join(scores) or 'none'}")
    yield from (Text(f"  {note}") for note in card.notes())
    if mended := [one.case.name for one in card.results if one.is_known and one.status == "pass"]:
        names = _some(mended, len(mended) if verbose else _SHOWN_NAMES)
        yield Text(f"  listed as known failures, but passing: {names}", "yellow")


def _some(names: list[str], most: int, separator: str = ", ") -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return separator.join(names[:most]) + more
