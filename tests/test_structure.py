"""Imports point one way, and every public name and command is documented."""

import ast
import re
from collections import Counter
from importlib import import_module

import click
import pytest

from accumulator import MessageAccumulator
from accumulator.cli import main
from tests.support import ROOT

PACKAGE = ROOT / "accumulator"
PARTS = re.findall(r"(?m)^\| `(\w+)` \|", (ROOT / "docs/map.md").read_text("utf-8"))
# Where each part is documented.
PAGES = {
    "": ["fold", "live", "check", "laws"],
    "wire": ["fold"],
    "live": ["live"],
    "history": ["history", "history-reference", "requests"],
    "conversation": ["conversation"],
    "testing": ["laws"],
    "serve": ["serve"],
    "equivalence": ["equivalence"],
    "conformance": ["conformance-reference", "../fixtures/README"],
}


def code_in_prose(pages):
    """What stands in backticks outside the examples, where a name is told of and not just used."""
    prose = re.sub(r"(?ms)^```.*?^```", "", "".join(page.read_text("utf-8") for page in pages))
    return re.findall(r"`([^`]+)`", prose)


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            module = getattr(node, "module", None)
            for name in (f"{module}.{one.name}" if module else one.name for one in node.names):
                yield from re.findall(r"^accumulator\.(\w+)", name)


def commands(group):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        yield command
        if isinstance(command, click.Group):
            yield from commands(command)


def test_the_map_lists_every_part():
    paths = [*PACKAGE.glob("[a-z]*.py"), *(path.parent for path in PACKAGE.glob("*/__init__.py"))]
    assert sorted(PARTS) == sorted(path.stem for path in paths)


@pytest.mark.parametrize("part", PARTS)
def test_a_part_imports_only_from_those_above_it(part):
    below = set(PARTS[PARTS.index(part) + 1 :])
    for path in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]:
        assert not below.intersection(imported_parts(path)), path


@pytest.mark.parametrize("part", PAGES)
def test_every_public_name_is_told_of_on_the_pages_of_its_part(part):
    names = import_module(f"accumulator.{part}".rstrip(".")).__all__
    spans = code_in_prose(ROOT / f"docs/{page}.md" for page in PAGES[part])
    subjects = {re.match(r"(?:await )?(?:\w+\.)*(\w*)", span)[1] for span in spans}
    assert [name for name in names if name not in subjects] == []


@pytest.mark.parametrize("command", list(commands(main)), ids=lambda command: command.name)
def test_every_command_has_an_example_and_its_options_are_told_of_where_it_is(command):
    assert "Example" in command.help
    pages = [*ROOT.glob("docs/*.md"), ROOT / "fixtures/README.md"]
    shown = rf"accumulator (history )?{command.name}\b|`(history )?{command.name}[ `]"
    spans = code_in_prose(page for page in pages if re.search(shown, page.read_text("utf-8")))
    told = set(re.findall(r"--[\w-]+", " ".join(spans)))
    options = [name for option in command.params for name in option.opts if name.startswith("--")]
    assert [name for name in options if name not in told] == []


def test_the_fold_keeps_its_state_to_itself():
    page = (ROOT / "docs/fold.md").read_text("utf-8").partition("## Event by event")[2]
    table = page.partition("| Member |")[2].partition("\n\n")[0]
    first_cells = "".join(re.findall(r"(?m)^\|([^|]*)\|", table))
    members = dir(MessageAccumulator())
    public = {name for name in members if not name.startswith("_")}
    assert public == set(re.findall(r"`(\w+)", first_cells))
    for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("fold/*.py")):
        assert not re.search(r"fold(\.| import )_", path.read_text("utf-8")), path
        for node in ast.walk(ast.parse(path.read_bytes())):
            is_private = isinstance(node, ast.Attribute) and node.attr in set(members) - public
            if is_private and not node.attr.startswith("__"):
                assert ast.unparse(node.value) == "self", f"{path}:{node.lineno}"


def test_no_two_public_classes_share_a_name():
    sources = (path.read_text("utf-8") for path in PACKAGE.rglob("*.py"))
    names = Counter(name for text in sources for name in re.findall(r"(?m)^class ([A-Z]\w*)", text))
    assert [name for name, count in names.items() if count > 1] == []
