"""Runs that take minutes or hours: `make fuzz` and `make mutate`."""
