"""The accumulators that have a ready adapter, and the environment that each one runs in."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from importlib.metadata import distributions, version
from pathlib import Path

import click

from accumulator.conformance.adapter import Launch

ADAPTERS = Path(__file__).with_name("adapters")
REFERENCE = "accumulator"

# A peer sees no other variable of the user's, and so none of their keys, proxies or tracing.
_PASSED_ON = ("PATH", "LANG", "LD_LIBRARY_PATH", "SYSTEMROOT", "TEMP", "TMPDIR")
_NO_TELEMETRY = {"DO_NOT_TRACK": "1", "OTEL_SDK_DISABLED": "true", "PYTHON_DOTENV_DISABLED": "1"}
LITELLM_OFFLINE = {"LITELLM_MODE": "PRODUCTION"} | {
    f"LITELLM_LOCAL_{table}": "True"  # Or it downloads each of these when it is imported.
    for table in (
        "ANTHROPIC_BETA_HEADERS",
        "AUTOROUTER_PRESETS",
        "BLOG_POSTS",
        "MODEL_COST_MAP",
        "POLICY_TEMPLATES",
    )
}


class PeerUnavailable(Exception):
    """A peer cannot be run or installed. The message says what to do about it."""


@dataclass(frozen=True)
class Peer:
    """`packages` maps each name to the version to install; peers with the same share a folder."""

    title: str
    script: str
    packages: dict[str, str]
    arguments: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        home = os.environ.get("ACCUMULATOR_PEERS") or Path(click.get_app_dir(REFERENCE), "peers")
        return Path(home).absolute() / Path(self.script).stem.removesuffix("_echo")

    @property
    def _is_node(self) -> bool:
        return self.script.endswith(".mjs")

    @property
    def _python(self) -> Path:
        return self.folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

    def versions(self) -> dict[str, str]:
        """What is installed, which is nothing unless all of the packages are."""
        if not self.packages:
            return {"message-accumulator": version("message-accumulator")}
        found = {name: self._version(name) for name in self.packages}
        return found if all(found.values()) else {}

    def _version(self, package: str) -> str:
        if self._is_node:
            manifest = self.folder / "node_modules" / package / "package.json"
            return json.loads(manifest.read_bytes())["version"] if manifest.exists() else ""
        sites = [*self.folder.glob("lib/*/site-packages"), self.folder / "Lib/site-packages"]
        found = distributions(name=package.partition("[")[0], path=list(map(str, sites)))
        return next((distribution.version for distribution in found), "")

    def is_current(self) -> bool:
        return not self.packages or self.versions() == self.packages

    def install(self) -> None:
        """Install the listed versions into `folder`."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if self._is_node:
            quietly = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
            wanted = [f"{name}@{number}" for name, number in self.packages.items()]
            steps = [[_program("npm"), "install", "--prefix", str(self.folder), *quietly, *wanted]]
        else:
            wanted = [f"{name}=={number}" for name, number in self.packages.items()]
            steps = [
                [sys.executable, "-m", "venv", "--clear", str(self.folder)],
                [str(self._python), "-m", "pip", "install", "--quiet", *wanted],
            ]
        for step in steps:
            done = subprocess.run(step, capture_output=True, text=True, errors="replace")
            if done.returncode:
                said = (done.stdout + done.stderr).strip()
                raise PeerUnavailable(f"{self.title} could not be installed:\n{said}")

    def launch(self) -> Launch:
        script = ADAPTERS / self.script
        if not self.packages:
            return own_launch([sys.executable, str(script)])
        if self._is_node:
            # Node looks for packages beside a script, but in the working directory for --eval.
            source = script.read_text(encoding="utf-8")
            command = [_node(), "--input-type=module", "--eval", source, "--"]
        else:
            command = [str(self._python), str(script)]
        env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        env |= dict.fromkeys(("HOME", "USERPROFILE"), str(self.folder))  # No saved credentials.
        return Launch([*command, *self.arguments], env | _NO_TELEMETRY | self.env, self.folder)


def own_launch(command: str | list[str]) -> Launch:
    """The user's own adapter gets their environment, less what would reach the real API."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("ANTHROPIC_")}
    direct = ",".join(filter(None, ["127.0.0.1", env.get("no_proxy") or env.get("NO_PROXY")]))
    return Launch(command, env | {"NO_PROXY": direct, "no_proxy": direct, "PYTHONUNBUFFERED": "1"})


def _program(name: str) -> str:
    if not (path := shutil.which(name)):
        raise PeerUnavailable(f"this peer needs Node.js 20 or later, but `{name}` is not on PATH")
    return path


def _node() -> str:
    """The real program: a version manager's stand-in for it would need the user's HOME."""
    asked = [_program("node"), "--print", "process.execPath"]
    return subprocess.run(asked, capture_output=True, text=True).stdout.strip() or asked[0]


_PYTHON_SDK = "python_sdk.py", {"anthropic": "2.25.0"}
_TYPESCRIPT_SDK = "typescript_sdk.mjs", {"@anthropic-ai/sdk": "1.25.0"}

PEERS = {
    REFERENCE: Peer("This library", "reference.py", {}),
    "python-sdk": Peer("Python SDK", *_PYTHON_SDK),
    "python-sdk-beta": Peer("Python SDK, beta", *_PYTHON_SDK, arguments=("--beta",)),
    "typescript-sdk": Peer("TypeScript SDK", *_TYPESCRIPT_SDK),
    "typescript-sdk-beta": Peer("TypeScript SDK, beta", *_TYPESCRIPT_SDK, arguments=("--beta",)),
    "langchain": Peer(
        "LangChain",
        "langchain_echo.py",
        {"langchain-anthropic": "1.9.3", "langchain-core": "1.9.8"},
        env={"LANGSMITH_TRACING": "false"},
    ),
    "litellm": Peer("LiteLLM", "litellm_echo.py", {"litellm": "1.115.1"}, env=LITELLM_OFFLINE),
    "pydantic-ai": Peer(
        "Pydantic AI",
        "pydantic_ai_echo.py",
        {"pydantic-ai-slim": "2.85.0", "anthropic": "2.25.0"},
    ),
    "vercel-ai": Peer(
        "Vercel AI SDK", "vercel_ai_echo.mjs", {"ai": "7.1.21", "@ai-sdk/anthropic": "4.0.129"}
    ),
    "langchain-js": Peer(
        "LangChain.js",
        "langchain_js_echo.mjs",
        {"@langchain/anthropic": "1.6.6", "@langchain/core": "1.5.1"},
        env={"LANGSMITH_TRACING": "false"},
    ),
    "llm": Peer("llm", "llm_echo.py", {"llm-anthropic": "0.30", "llm": "0.36"}),
    "pi-ai": Peer("pi-ai", "pi_ai_echo.mjs", {"@mariozechner/pi-ai": "0.73.1"}),
    "chatlas": Peer("chatlas", "chatlas_echo.py", {"chatlas": "0.23.0", "anthropic": "2.25.0"}),
    "llama-index": Peer(
        "LlamaIndex",
        "llama_index_echo.py",
        {"llama-index-llms-anthropic": "0.12.3", "llama-index-core": "0.14.26"}
        | {"anthropic": "0.125.0"},  # It allows later ones, but fails with them.
    ),
    "strands": Peer(
        "Strands Agents", "strands_echo.py", {"strands-agents": "1.72.0", "anthropic": "2.25.0"}
    ),
}
