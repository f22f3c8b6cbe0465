"""The error with which the API would answer a request, by the rules of `check_request`."""

from accumulator.history import check_request
from accumulator.history.sending.counting import countable
from accumulator.history.sending.rules import REQUEST_SIZE
from accumulator.serve.reply import Reply
from accumulator.serve.request import Request

_UNCOUNTABLE = "count_tokens takes no server tool but the advisor, and no url or file source"


def api_error(request: Request) -> Reply | None:
    """For the first problem that is certain, with its place written as the API writes it."""
    if request.path.endswith("/count-tokens"):  # Bedrock wraps this request in one of its own.
        return None
    for problem in check_request(request.body):
        if problem.certain:
            status = 413 if problem.code == REQUEST_SIZE.code else 400
            return Reply.error(status, f"{problem.pointer[1:].replace('/', '.')}: {problem.reason}")
    if request.counts_tokens and countable(request.body) != request.body:
        return Reply.error(400, _UNCOUNTABLE)
    return None
