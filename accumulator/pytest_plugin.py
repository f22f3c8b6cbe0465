"""The pytest plugin: the conformance suite as a fixture, and a replay server.

    def test_conforms(conformance):
        conformance.check(my_accumulator)

Pytest loads this for every project that has the package installed, so whatever takes time is
imported only once a test asks for it.
"""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from accumulator.conformance.cases import Case
    from accumulator.conformance.trial import Trial
    from accumulator.serve import ReplayServer

_WAIVED = "conformance waived"


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "conformance(*patterns, exclude=(), level=None, cases=(), no_beta=False):"
        " choose the cases that the `conformance` fixture runs",
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    # The name is one that no other project's own `conformance` fixture would ask for.
    if "_accumulator_case" in metafunc.fixturenames:
        from accumulator.conformance.trial import chosen_cases

        mark = metafunc.definition.get_closest_marker("conformance")
        cases = chosen_cases(*mark.args, **mark.kwargs) if mark else chosen_cases()
        metafunc.parametrize("_accumulator_case", cases, ids=[case.name for case in cases])


@pytest.fixture
def conformance(_accumulator_case: "Case", request: pytest.FixtureRequest) -> Iterator["Trial"]:
    """Runs the test once for each conformance case. Call its `check` with your accumulator."""
    from accumulator.conformance.trial import Trial

    yield (trial := Trial(_accumulator_case))
    request.node.user_properties += [(_WAIVED, name) for name in sorted(trial.waived)]


def pytest_terminal_summary(terminalreporter: Any) -> None:
    waived = Counter(
        value
        for reports in terminalreporter.stats.values()
        for report in reports
        if getattr(report, "when", None) == "teardown"
        for name, value in report.user_properties
        if name == _WAIVED
    )
    for name, tests in waived.items():
        terminalreporter.line(f"conformance: {name} waived in {tests} of the tests")


@pytest.fixture
def replay_server() -> Iterator["ReplayServer"]:
    """A Messages API on loopback: `add` replies, and point a client at its `base_url`."""
    from accumulator.serve import ReplayServer

    with ReplayServer() as server:
        yield server
