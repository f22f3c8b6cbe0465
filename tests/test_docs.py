"""Every example in the README and the docs runs, and prints what the page says it does."""

import doctest
import io
import os
import re
import shutil
import subprocess
import sys
import types
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path

import pytest

from accumulator.serve import ReplayServer, Reply
from tests.support import ROOT, WEATHER, message

PAGES = [*ROOT.glob("*.md"), ROOT / "fixtures/README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(
    r"^```(?P<language>python|console)\n(?P<code>.*?)^```\n(?:\n?```text\n(?P<output>.*?)^```)?",
    re.MULTILINE | re.DOTALL,
)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*\n)", re.MULTILINE)


def answer(request):
    if "tool_result" in str(request.body["messages"][-1]):
        return Reply(message({"type": "text", "text": "Yes, take a coat."}))
    return Reply(WEATHER.read_bytes())


def assert_shows(expected, actual):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(expected, actual, flags), f"It printed:\n{actual}"


@cache
def prose_of(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))


@cache
def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    for folder in "docs", "fixtures":
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
    with ReplayServer(answer) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.base_url)
        yield


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples(page, readers_folder, monkeypatch):
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for example in EXAMPLE.finditer(page.read_text("utf-8")):
        if example["language"] == "python":
            with redirect_stdout(io.StringIO()) as printed:
                exec(example["code"], vars(module))
            if example["output"]:
                assert_shows(example["output"], printed.getvalue())
        else:
            script = "exec 2>&1\n" + "".join(COMMAND.findall(example["code"]))
            run = subprocess.run(["bash", "-c", script], input=b"", capture_output=True)
            assert_shows(COMMAND.sub("", example["code"]), run.stdout.decode())
            assert run.returncode == 0, example["code"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)", prose_of(page)):
        name, _, anchor = target.partition("#")
        linked = page.parent / name if name else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors_of(linked), target
