"""Test a gateway from both sides: we are its client, and a replay server is its upstream.

`checks.py` says what is sent, `grading.py` what must come of it, and `candidate.py` does the I/O.
"""

from accumulator.conformance.gateway.candidate import MODEL, Gateway, open_gateway
from accumulator.conformance.gateway.checks import gateway_checks

__all__ = ["MODEL", "Gateway", "gateway_checks", "open_gateway"]
