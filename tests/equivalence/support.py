from accumulator.serve import Reply
from accumulator.wire.to_events import to_events
from tests.support import invoke, message

ASK = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}


def said(words, **fields):
    return {"type": "text", "text": words} | fields


def called(tool_input, id="toolu_1", kind="tool_use"):
    return {"type": kind, "id": id, "name": "find", "input": tool_input}


def thought(signature):
    return {"type": "thinking", "thinking": "Hm", "signature": signature}


def two_faced(body, streamed):
    """A reply whose stream folds into `streamed`, and whose unstreamed body is `body`."""
    return Reply(to_events(streamed), body=body)


def run_against(server, *arguments):
    common = "--base-url", server.base_url, "--model", "m", "--only", "text"
    return invoke("equivalence", *common, *arguments)


HELLO = message(said("Hello"))
