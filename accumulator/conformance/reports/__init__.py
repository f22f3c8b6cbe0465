"""The forms of a report. Each is a function from runs to text."""
