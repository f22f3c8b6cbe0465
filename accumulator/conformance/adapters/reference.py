"""The adapter for this library."""

import json
import sys

from accumulator import StreamError, accumulate

for line in sys.stdin:
    try:
        print(json.dumps({"message": accumulate(json.loads(line)["sse"])}), flush=True)
    except StreamError as error:
        print(json.dumps({"error": str(error)}), flush=True)
