"""Events in, message out. No I/O, and no imports from the rest of the package.

Start with `rules.py`. The modules whose names begin with `_` hold its working state.
"""
