"""Hypothesis strategies for testing any program that reads Messages streams.

    @given(legal_streams())
    def test_my_fold(stream):
        assert my_fold(stream.chunks) == stream.body

A stream is made from its body, so what is expected never comes from the fold.
"""

from accumulator.extras import needs_extra

with needs_extra("testing"):
    from accumulator.testing.blocks import BETA_BLOCK_TYPES, STABLE_BLOCK_TYPES
    from accumulator.testing.faults import DEVIATIONS, FAULTS, deviant_streams, faulty_streams
    from accumulator.testing.framing import Stream, chunkings
    from accumulator.testing.legal import legal_streams
    from accumulator.testing.messages import bodies

__all__ = [
    "BETA_BLOCK_TYPES",
    "DEVIATIONS",
    "FAULTS",
    "STABLE_BLOCK_TYPES",
    "Stream",
    "bodies",
    "chunkings",
    "deviant_streams",
    "faulty_streams",
    "legal_streams",
]
