"""Lets `accumulator conform` test a step: `python adapter.py step6`."""

import json
import sys
from importlib import import_module

accumulate = import_module(sys.argv[1]).accumulate

for line in sys.stdin:
    try:
        answer = {"message": accumulate(json.loads(line)["sse"])}
    except Exception as error:
        answer = {"error": repr(error)}
    print(json.dumps(answer), flush=True)
