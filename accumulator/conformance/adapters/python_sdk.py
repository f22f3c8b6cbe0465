"""The adapter for Anthropic's Python SDK. With `--beta` it drives `client.beta.messages`."""

import json
import sys
from functools import cache

import anthropic

QUESTION = {"role": "user", "content": "Hello"}


@cache
def messages_at(base_url):
    client = anthropic.Anthropic(base_url=base_url, api_key="unused", max_retries=0)
    return client.beta.messages if "--beta" in sys.argv else client.messages


for line in sys.stdin:
    messages = messages_at(json.loads(line)["base_url"])
    try:
        with messages.stream(model="claude-sonnet-4-6", max_tokens=64, messages=[QUESTION]) as s:
            # to_dict() leaves out what was never set; model_dump() would add nulls.
            answer = {"message": s.get_final_message().to_dict(mode="json", warnings=False)}
    except Exception as error:
        answer = {"error": repr(error)}
    print(json.dumps(answer), flush=True)
