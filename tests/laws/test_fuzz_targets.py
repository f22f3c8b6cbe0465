"""The fuzzer's targets, on its seeds and their prefixes. This needs no fuzzer."""

import pytest

from tests.long.targets import TARGETS, seeds


@pytest.mark.parametrize("name", TARGETS)
def test_the_promises_hold_for_the_seeds(name):
    for seed in seeds()[name]:
        for length in range(len(seed), 0, -97):
            TARGETS[name](seed[:length])
