"""Builds docs/scoreboard.md and docs/peer-faults.md from real runs. It is no part of the wheel."""
