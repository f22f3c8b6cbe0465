"""A stream, step by step: `trace` records what the fold did, and the others show that record."""
