"""From stored turns and the caller's keywords to a call of the SDK."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from accumulator.fold.shapes import JSONObject
from accumulator.history import Replay

# No error code says so. These are the words of the API, of Bedrock and of llama.cpp.
_TOO_LONG = re.compile(
    r"(prompt|input) is too long|exceed context limit|exceeds the available context", re.IGNORECASE
)


def context_of(keywords: JSONObject) -> JSONObject:
    """What thinking is bound to, beside the messages. To a history, None would mean "unknown"."""
    return {"system": keywords.get("system") or "", "tools": keywords.get("tools") or []}


def request_for(keywords: JSONObject, past: Replay) -> JSONObject:
    request = keywords | {"messages": past.messages}
    if past.container:
        given = request.setdefault("container", past.container)
        if isinstance(given, Mapping):  # It names skills.
            request["container"] = {"id": past.container, **given}
    return request


def for_later_round(keywords: JSONObject) -> JSONObject:
    """Asked for in every request, a summary or a forced call would never let the turn end."""
    keywords = {key: keywords[key] for key in keywords if key != "compaction"}
    if choice := forced_choice(keywords):
        choice.pop("name", None)
        keywords["tool_choice"] = choice | {"type": "auto"}
    return keywords


def forced_choice(request: JSONObject) -> JSONObject | None:
    choice = dict(request.get("tool_choice") or {})
    return choice if choice.get("type") in ("any", "tool") else None


def resumption_of(body: JSONObject) -> JSONObject | None:
    """The request's `resumption` that continues this reply, if the server has offered one."""
    offer = (body.get("stop_details") or {}).get("resumption") or {}
    is_offered = offer.get("type") == "available"
    return {"type": "enabled", "token": offer.get("token")} if is_offered else None


def says_too_long(error: Exception) -> bool:
    return _TOO_LONG.search(str(error)) is not None


class Endpoint:
    """The client's stable or beta Messages API. They differ only in the keywords that they take."""

    def __init__(self, client: Any) -> None:
        is_whole = hasattr(client, "with_options")  # Or else it is `client.beta`.
        self._client = client if is_whole else getattr(client, "_client", client)
        if not hasattr(self._client, "messages"):
            raise TypeError(
                f"a conversation needs a client of the SDK, not {type(client).__name__}"
            )
        self.is_async = inspect.iscoroutinefunction(self._client.messages.count_tokens)

    def open(self, request: JSONObject, retries_taken: int) -> Any:
        """A context manager for the raw response. The SDK has the retries that it has left."""
        client = self._client
        if retries_taken:
            client = client.with_options(max_retries=max(client.max_retries - retries_taken, 0))
        messages = self._messages(client, request)
        known = _keywords(type(messages).create)
        keywords = {key: request[key] for key in request if key in known}
        if unknown := {key: request[key] for key in request if key not in known}:
            keywords["extra_body"] = {**unknown, **(request.get("extra_body") or {})}
        return messages.with_streaming_response.create(**keywords)

    def counter(self, request: JSONObject) -> Callable[[], Any]:
        """The SDK's `count_tokens`, with the part of the request that it takes."""
        messages = self._messages(self._client, request)
        known = _keywords(type(messages).count_tokens) - {"extra_body"}
        return partial(messages.count_tokens, **{k: request[k] for k in request if k in known})

    def _messages(self, client: Any, request: JSONObject) -> Any:
        others = request.keys() - _keywords(type(client.messages).create)
        if others and others & _keywords(type(client.beta.messages).create):
            return client.beta.messages
        return client.messages


@cache
def _keywords(method: Any) -> frozenset[str]:
    return frozenset(inspect.signature(method).parameters)
