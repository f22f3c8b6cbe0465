"""Run the benchmarks: `python -m bench [NAME ...]`. Each prints Markdown tables."""

import platform
import sys
from importlib import import_module

NAMES = ["fold", "live", "history", "requests", "conversation", "conformance", "captures", "growth"]

if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"there is no benchmark {unknown.pop()!r}; choose from {', '.join(NAMES)}")
print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
for name in sys.argv[1:] or NAMES:
    import_module(f"bench.{name}").main()
