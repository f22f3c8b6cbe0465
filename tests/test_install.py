"""The package works when installed as users install it, away from the checkout."""

import json
import subprocess
import sys
from pathlib import Path
from urllib.request import Request, urlopen

import pytest

from tests.support import ROOT, WEATHER

UV = Path(sys.executable).with_name("uv")

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not UV.exists(), reason="needs uv")]


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    """Starts the installed command, with no extras, in an empty folder."""
    folder = tmp_path_factory.mktemp("installed")
    requirement = f"git+{ROOT.as_uri()}"
    if request.param == "wheel":
        subprocess.run([UV, "build", "-q", "--out-dir", folder, ROOT], check=True)
        [requirement] = folder.glob("*.whl")
    subprocess.run([UV, "venv", "-q", "--python", sys.executable], cwd=folder, check=True)
    install = [UV, "pip", "install", "-q", "--python", folder / ".venv", requirement]
    subprocess.run(install, check=True)

    def start(*arguments):
        command = [folder / ".venv/bin/accumulator", *arguments]
        return subprocess.Popen(
            command, cwd=folder, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )

    return start


def assert_prints(process, words, exit_code=0):
    output = process.communicate()[0]
    assert (process.returncode, words in output) == (exit_code, True), output


def test_fold_and_explain(installed):
    assert_prints(installed("fold", WEATHER), '"stop_reason": "tool_use"')
    assert_prints(installed("explain", WEATHER), "message_start")
    assert_prints(installed("explain", WEATHER, "--html", "-"), "</html>")


def test_history(installed):
    assert_prints(installed("history", "import", "chat.db", WEATHER, "--into", "trip"), "")
    assert_prints(installed("history", "show", "chat.db", "trip"), "weather")


def test_serve(installed):
    with installed("serve", "--port", "0", "--json", WEATHER) as server:
        try:
            url = json.loads(server.stdout.readline())["base_url"] + "/v1/messages"
            with urlopen(Request(url, b'{"model":"m","messages":[]}')) as response:
                assert json.load(response)["stop_reason"] == "tool_use"
        finally:
            server.terminate()


def test_conform(installed):
    assert_prints(installed("conform", "--peer", "accumulator"), "pass")


def test_a_missing_extra_names_its_install_command(installed):
    assert_prints(installed("conform", "--peer", "accumulator", "--fuzz"), "[testing]", 2)
    assert_prints(installed("history", "list", "postgresql://127.0.0.1:1/x"), "[postgres]", 2)
