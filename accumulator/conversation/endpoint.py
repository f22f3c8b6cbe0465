"""The calls of the SDK: to send a request, and to count its tokens."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from anthropic import APIConnectionError, APIRequest, AsyncCallNext, CallNext, Middleware
from httpx2 import ConnectError, ConnectTimeout, PoolTimeout

from accumulator.fold.shapes import JSONObject

_TURNED_AWAY = (429, 529)  # After any other status, the server may have done its work.


class Endpoint:
    """The client's stable or beta Messages API. The SDK's own middleware serves only the latter."""

    def __init__(self, client: Any) -> None:
        self._is_beta = not hasattr(client, "with_options")  # Then it is `client.beta`.
        self._client = getattr(client, "_client", client) if self._is_beta else client
        if not hasattr(self._client, "messages"):
            raise TypeError(
                f"a conversation needs a client of the SDK, not {type(client).__name__}"
            )
        self.is_async = inspect.iscoroutinefunction(self._client.messages.count_tokens)

    def open(self, request: JSONObject, retries_taken: int, *, at_most_once: bool) -> Any:
        """A context manager for the raw response. The SDK has the retries that it has left."""
        client = self._client.with_middleware(_AtMostOnce()) if at_most_once else self._client
        if retries_taken:
            client = client.with_options(max_retries=max(client.max_retries - retries_taken, 0))
        messages = self._messages(client, request)
        known = _keywords(type(messages).create)
        keywords = {key: request[key] for key in request if key in known}
        if unknown := {key: request[key] for key in request if key not in known}:
            keywords["extra_body"] = {**unknown, **(request.get("extra_body") or {})}
        return messages.with_streaming_response.create(**keywords)

    def counter(self, request: JSONObject) -> Callable[[], Any]:
        """The SDK's `count_tokens`, for a request that is `countable`."""
        messages = self._messages(self._client, request)
        known = _keywords(type(messages).count_tokens) - {"extra_body"}
        return partial(messages.count_tokens, **{k: request[k] for k in request if k in known})

    def _messages(self, client: Any, request: JSONObject) -> Any:
        others = request.keys() - _keywords(type(client.messages).create)
        if self._is_beta or (others and others & _keywords(type(client.beta.messages).create)):
            return client.beta.messages
        return client.messages


class Unanswered(Exception):
    """Carries the SDK's error past its retries. The request may have arrived."""

    def __init__(self, error: APIConnectionError) -> None:
        self.error = error


class _AtMostOnce(Middleware):
    """Lets the SDK send a request again only if it cannot have been carried out."""

    def handle(self, request: APIRequest, call_next: CallNext) -> Any:
        with _past_the_retries():
            return _final(call_next(request))

    async def handle_async(self, request: APIRequest, call_next: AsyncCallNext) -> Any:
        with _past_the_retries():
            return _final(await call_next(request))


def _final(response: Any) -> Any:
    if response.http_response.is_error and response.status_code not in _TURNED_AWAY:
        response.headers["x-should-retry"] = "false"
    return response


@contextmanager
def _past_the_retries() -> Iterator[None]:
    try:
        yield
    except APIConnectionError as error:
        if isinstance(error.__cause__, (ConnectError, ConnectTimeout, PoolTimeout)):
            raise
        raise Unanswered(error) from None  # The SDK would follow a cause.


@cache
def _keywords(method: Any) -> frozenset[str]:
    return frozenset(inspect.signature(method).parameters)
