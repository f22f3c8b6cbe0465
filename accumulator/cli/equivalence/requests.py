"""The requests to send: those in the user's files, or the built-in ones and their answers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from accumulator.cli.common import Failure, read_json
from accumulator.conformance.cases import load_case
from accumulator.equivalence.builtin import builtin_requests
from accumulator.equivalence.pair import REQUEST, checked_request, recorded_folders
from accumulator.serve import ReplayServer, Reply
from accumulator.serve.catalog import Catalog, unused_name

Requests = dict[str, dict[str, Any]]

# A fixture's body is written apart from its stream, so the two are a true pair.
_FIXTURES = {
    "text": "text/hello",
    "unicode": "unicode/multibyte",
    "stop-sequence": "stop-reasons/stop-sequence",
    "token-cut": "stop-reasons/max-tokens",
    "tool": "tools/one-call",
    "parallel-tools": "tools/parallel",
    "eager-input": "tools/split-in-an-escape",
    "thinking": "thinking/signed",
}


def requests_in(paths: tuple[str, ...], model: str | None, default_model: str | None) -> Requests:
    if not paths:
        if not (model := model or default_model):
            raise Failure("name the server's model with --model")
        return builtin_requests(model)
    requests: Requests = {}
    for stem, file in (found for path in paths for found in _files(path)):
        request = read_json(file, checked_request)
        if named := model or request.get("model", default_model):
            request["model"] = named
        requests[unused_name(stem, requests)] = request
    return requests


def _files(path: str) -> Iterator[tuple[str, str]]:
    """The files of requests that a path stands for, each with its name."""
    if path == "-" or not Path(path).is_dir():
        yield "stdin" if path == "-" else _name(Path(path)), path
    elif recorded := recorded_folders(Path(path)):
        yield from ((name, str(folder / REQUEST)) for name, folder in recorded.items())
    elif files := sorted(Path(path).glob("*.json")):
        yield from ((_name(file), str(file)) for file in files)
    else:
        raise Failure(f"{path}: holds no .json file")


def _name(file: Path) -> str:
    return file.stem.strip(".") or "request"  # It names a folder below --record.


def only_named(requests: Requests, only: tuple[str, ...]) -> Requests:
    for name in only:
        if name not in requests:
            raise Failure(f"no request is named {name!r}; there are: {', '.join(requests)}")
    return {name: requests[name] for name in only or requests}


def rehearsal_server() -> ReplayServer:
    """Stands in for Anthropic, so that the harness can be seen at work without a key."""
    catalog = Catalog()
    for name, request in builtin_requests().items():
        case = load_case(_FIXTURES[name])
        catalog.add(name, Reply(case.stream, body=case.message), request=request)
    return ReplayServer(lambda request: catalog.choose(request)[1])
