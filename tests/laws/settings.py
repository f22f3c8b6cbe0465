"""The laws run on a few fixed examples. `LAW_EXAMPLES=5000` draws that many fresh ones instead."""

import os

from hypothesis import HealthCheck, settings

_LONG_RUN = int(os.environ.get("LAW_EXAMPLES", "0"))


def examples(count):
    return settings(
        max_examples=_LONG_RUN or count,
        derandomize=not _LONG_RUN,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),  # They judge by the clock.
    )
