"""A stand-in for Anthropic, so that the harness can be seen at work without a key."""

from accumulator.conformance.cases import load_case
from accumulator.equivalence.builtin import builtin_requests
from accumulator.equivalence.catalog import Catalog
from accumulator.serve import ReplayServer, Reply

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


def rehearsal_server() -> ReplayServer:
    """Answers each built-in request with a bundled fixture of its kind."""
    catalog = Catalog()
    for name, request in builtin_requests().items():
        case = load_case(_FIXTURES[name])
        catalog.add(name, Reply(case.stream, body=case.message), request=request)
    return ReplayServer(lambda request: catalog.choose(request)[1])
