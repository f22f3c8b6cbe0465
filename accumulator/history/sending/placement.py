"""Where a system message may stand: after the user has spoken, and before the assistant does."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

from accumulator.fold.shapes import JSONObject
from accumulator.history.sending.notices import NO_REPLY
from accumulator.history.sending.schema import SERVER_RESULTS


def is_directive(message: JSONObject) -> bool:
    """Whether this system message only sets options, and so may stand anywhere."""
    is_system = message.get("role") == "system"
    return is_system and not message.get("content") and bool(message.get("output_config"))


def admits_system(message: JSONObject) -> bool:
    """Whether a system message may follow this one."""
    if message.get("role") != "assistant":
        return True
    content = message.get("content")
    last: Any = content[-1] if isinstance(content, list) and content else None
    return isinstance(last, dict) and str(last.get("type")) in SERVER_RESULTS


class Placement:
    """Passes messages on in an order that the API takes, without going back on any."""

    def __init__(self) -> None:
        self._held: list[JSONObject] = []
        self._admits_system = False
        self._follows_system = False

    def placed(
        self, messages: list[JSONObject], report: Callable[[int, str, str], None]
    ) -> list[JSONObject]:
        """Those that have something to send. `report` also gets a place in `messages`."""
        if not (self._held or self._follows_system) and all(
            message["content"] and message["role"] != "system" for message in messages
        ):
            self._admits_system = admits_system(messages[-1]) if messages else self._admits_system
            return messages
        placed = []
        for index, message in enumerate(messages):
            if not message["content"]:
                if is_directive(message):
                    placed.append(message)
            elif message["role"] == "assistant":
                placed.append(message)
                self._follows_system, self._admits_system = False, admits_system(message)
            elif message["role"] == "user":
                if self._follows_system:
                    report(index, "system_place", "put a stand-in reply after a system message")
                    placed.append({"role": "assistant", "content": NO_REPLY})
                placed.append(message)
                self._follows_system, self._admits_system = bool(self._held), True
                if self._held:
                    placed += self._held
                    self._held = []
            elif self._admits_system:
                placed.append(message)
                self._follows_system = True
            else:
                report(index, "system_place", "held a system message until the user has spoken")
                self._held.append(deepcopy(message))
        return placed
