"""Check that a server's stream folds into its unstreamed body.

`compare` judges a stream and a body that are at hand. `check_equivalence` gets them from a
server first: the same request twice unstreamed, to see whether the server agrees with
itself, and then once streamed.
"""

from accumulator.equivalence.builtin import builtin_requests
from accumulator.equivalence.client import connect
from accumulator.equivalence.comparison import Comparison, compare
from accumulator.equivalence.difference import ABSENT, Difference, differences
from accumulator.equivalence.harness import ServerError, check_equivalence

__all__ = [
    "ABSENT",
    "Comparison",
    "Difference",
    "ServerError",
    "builtin_requests",
    "check_equivalence",
    "compare",
    "connect",
    "differences",
]
