"""Imports point one way, and every public name and command is documented."""

import ast
import re
from importlib import import_module

import click
import pytest

from accumulator import MessageAccumulator
from accumulator.cli import main
from tests.support import ROOT

PACKAGE = ROOT / "accumulator"
PARTS = re.findall(r"(?m)^\| `(\w+)` \|", (ROOT / "docs/map.md").read_text("utf-8"))
DOCS = "".join(p.read_text("utf-8") for p in [*ROOT.glob("docs/*.md"), ROOT / "fixtures/README.md"])
PUBLIC = ["", "wire", "live", "history", "conversation", "testing", "serve", "equivalence"]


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


@pytest.mark.parametrize("part", [*PUBLIC, "conformance"])
def test_every_public_name_is_in_the_docs(part):
    names = import_module(f"accumulator.{part}".rstrip(".")).__all__
    assert [name for name in names if not re.search(rf"\b{name}\b", DOCS)] == []


@pytest.mark.parametrize("command", list(commands(main)), ids=lambda command: command.name)
def test_every_command_has_an_example_and_its_options_are_in_the_docs(command):
    assert "Example" in command.help
    options = [name for option in command.params for name in option.opts if name.startswith("--")]
    assert [name for name in options if name not in DOCS] == []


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
