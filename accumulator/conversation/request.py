"""From the caller's keywords and the latest turns to all of a request but its messages."""

from collections.abc import Sequence

from accumulator.fold.grammar import PAUSING_STOP_REASONS
from accumulator.fold.shapes import JSONObject
from accumulator.history import Turn
from accumulator.history.position import continued_reply, is_stalled, stops_since_prompt

NO_RESUMPTION = {"type": "disabled"}


def head_for(keywords: JSONObject, turns: Sequence[Turn]) -> JSONObject:
    head = keywords.copy()
    # Asked for in every request, a forced call would never let the turn end.
    if (choice := forced_choice(head)) and stops_since_prompt(turns) - {"compaction"}:
        head["tool_choice"] = _without(choice, "name") | {"type": "auto"}
    if resumption := resumption_after(turns):
        head["resumption"] = resumption
    if head.get("compaction") and _must_be_continued(continued_reply(turns)):
        del head["compaction"]
    return _for_summary(head) if head.get("compaction") else head


def _must_be_continued(reply: Turn | None) -> bool:
    """The API summarizes no turn that is paused, and a summary needs no other."""
    is_paused = reply and reply.message.get("stop_reason") in PAUSING_STOP_REASONS
    return bool(reply and is_paused and not is_stalled(reply))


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
    return NO_RESUMPTION if offer and body["stop_reason"] == "pause_turn" else None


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
