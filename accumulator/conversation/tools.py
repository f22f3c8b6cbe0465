"""The SDK's tool objects: what is sent for them, which calls may run, and what comes of a run."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from anthropic.lib.tools import BetaAsyncRunnableToolset, BetaRunnableToolset, ToolError
from anthropic.types.beta import BetaToolUseBlock

from accumulator.conversation.actions import Actions, Call
from accumulator.conversation.content import result_content
from accumulator.fold.shapes import JSONObject
from accumulator.history import missing_result
from accumulator.history.position import Position
from accumulator.tool_results import invalid_input, tool_result

log = logging.getLogger("accumulator.conversation")

_MAX_ERROR_LENGTH = 4096  # An exception may quote a whole page.


class Toolbox:
    """Plain dicts are only passed on. The SDK's objects are passed on, and run."""

    def __init__(self, tools: Iterable[Any]) -> None:
        self.definitions: list[Any] = []
        self._functions: dict[str, Any] = {}
        self._toolsets: dict[str, Any] = {}  # Such as the browser's: many calls, one object.
        for tool in tools:
            if isinstance(tool, (BetaRunnableToolset, BetaAsyncRunnableToolset)):
                _register(self._toolsets, tool.toolset_name, tool)
            elif hasattr(tool, "call") and hasattr(tool, "to_dict"):
                _register(self._functions, tool.name, tool)
            elif not isinstance(tool, Mapping):
                raise TypeError(f"{tool!r:.80} is not a tool: decorate a function with @beta_tool")
            self.definitions.append(tool if isinstance(tool, Mapping) else tool.to_dict())

    @property
    def runnable(self) -> dict[str, Any]:
        return self._toolsets | self._functions

    def objection(self, call: JSONObject, at: Position) -> JSONObject | None:
        """The error result of a call that must not run, or None if it may."""
        call_id, toolset = call["id"], call.get("toolset_name")
        if at.uses_of_ids[call_id] != 1:
            return error_result(call, "Not run: the call has no id of its own.")
        has_begun, is_invalid = call_id in at.reply.begun, invalid_input(call) is not None
        if has_begun or is_invalid or at.stop_reason != "tool_use":
            return missing_result(call, at.reply)
        if not (toolset in self._toolsets if toolset else call["name"] in self._functions):
            names = ", ".join(self.runnable) or "none"
            name = toolset or call["name"]
            return error_result(call, f"No tool {name!r:.200} can be run here. These can: {names}.")
        # The model plans a toolset's calls as a sequence: click a field, and then type.
        if toolset and any(
            r.get("toolset_name") == toolset and r.get("is_error") for r in at.results
        ):
            return error_result(call, "Not executed: an earlier action in this turn failed.")
        return None

    def run(self, call: JSONObject) -> Actions[JSONObject]:
        """The SDK validates the input, and only then calls the function."""
        try:
            if toolset := call.get("toolset_name"):
                block = BetaToolUseBlock.construct(**call)
                result = yield Call(self._toolsets[toolset].tool_result, block)
                return {**result, **_result(call, result.get("content") or None)}
            value = yield Call(self._functions[call["name"]].call, call["input"])
            return _result(call, value)
        except ToolError as error:
            return error_result(call, error.content)
        except Exception as error:
            log.warning("the tool %r failed", call["name"], exc_info=True)
            return error_result(call, repr(error)[:_MAX_ERROR_LENGTH])


def error_result(call: JSONObject, content: Any) -> JSONObject:
    return _result(call, content) | {"is_error": True}


def _result(call: JSONObject, value: Any) -> JSONObject:
    try:
        return tool_result(call, result_content(value))
    except Exception as error:  # The model must not conclude that nothing has happened.
        reason = f"The tool ran, but its result cannot be sent: {error!r:.500}"
        return tool_result(call, reason, is_error=True)


def _register(tools: dict[str, Any], name: str, tool: Any) -> None:
    if name in tools:
        raise ValueError(f"two tools have the name {name!r}")
    tools[name] = tool
