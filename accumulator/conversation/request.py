"""From stored turns and the caller's keywords to a call of the SDK."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

from accumulator.fold.shapes import JSONObject
from accumulator.history import Replay, Turn
from accumulator.history.position import continued_reply, stops_since_prompt


def system_and_tools(keywords: JSONObject) -> JSONObject:
    """What thinking is bound to, beside the messages. To a history, None would mean "unknown"."""
    return {"system": keywords.get("system") or "", "tools": keywords.get("tools") or []}


def request_for(keywords: JSONObject, turns: Sequence[Turn], past: Replay) -> JSONObject:
    """The request that follows these turns, of which those since the prompt are enough."""
    request = keywords | {"messages": past.messages}
    # Asked for in every request, a summary or a forced call would never let the turn end.
    if stops := set(stops_since_prompt(turns)):
        request.pop("compaction", None)
    if stops - {"compaction"} and (choice := forced_choice(request)):
        request["tool_choice"] = _without(choice, "name") | {"type": "auto"}
    if resumption := resumption_after(turns):
        request["resumption"] = resumption
    if past.container:
        given = request.setdefault("container", past.container)
        if isinstance(given, Mapping):  # It names skills.
            request["container"] = {"id": past.container, **given}
    return _for_summary(request) if request.get("compaction") else request


def forced_choice(request: JSONObject) -> JSONObject | None:
    choice = dict(request.get("tool_choice") or {})
    return choice if choice.get("type") in ("any", "tool") else None


def resumption_after(turns: Sequence[Turn]) -> JSONObject | None:
    """The `resumption` that continues the last reply. After a pause, it is a token or is off."""
    reply = continued_reply(turns)
    body = reply.message if reply else {}
    offer = (body.get("stop_details") or {}).get("resumption") or {}
    if offer.get("type") == "available":
        return {"type": "enabled", "token": offer.get("token")}
    return {"type": "disabled"} if offer and body["stop_reason"] == "pause_turn" else None


def _for_summary(request: JSONObject) -> JSONObject:
    """No reply follows a summary, and the API refuses whatever could only shape one."""
    request = _without_format(_without(request, "context_management", "stop_sequences"))
    if isinstance(fallbacks := request.get("fallbacks"), (list, tuple)):
        request["fallbacks"] = [_without_format(fallback) for fallback in fallbacks]
    return _without(request, "tool_choice") if forced_choice(request) else request


def _without_format(options: JSONObject) -> JSONObject:
    config = options.get("output_config")
    return options | {"output_config": _without(config, "format")} if config else options


def _without(options: JSONObject, *keys: str) -> JSONObject:
    return {key: value for key, value in options.items() if key not in keys}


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
