"""The SDK's tool objects: what is sent for them, which calls may run, and what comes of a run."""

import logging
from collections.abc import Iterable, Mapping, Set
from typing import Any

from anthropic.lib.tools import BetaAsyncRunnableToolset, BetaRunnableToolset, ToolError
from anthropic.tools import ToolsetUsageError
from anthropic.types.beta import BetaToolUseBlock

from accumulator.conversation.actions import Raised, ToolRun
from accumulator.conversation.content import result_content
from accumulator.fold.shapes import JSONObject
from accumulator.fold.tool_input import invalid_input
from accumulator.history import Turn, missing_result
from accumulator.history.position import Position
from accumulator.history.turn import as_turn
from accumulator.live.tool_results import tool_result

log = logging.getLogger("accumulator.conversation")

_MAX_ERROR_LENGTH = 4096  # An exception may quote a whole page.
_RUNNING_STOPS = ("tool_use", "end_turn")
# The API's words for a call that follows a failed one of its toolset.
_HALTED = "Not executed: an earlier action in this turn failed."
_HALTED_BY_TOOLSET = {"computer": "Not executed: an earlier computer action in this turn failed."}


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

    def objection(self, call: JSONObject, at: Position, withdrawn: Set[str]) -> JSONObject | None:
        """The error result of a call that must not run, or None if it may."""
        call_id, name, toolset = call["id"], call["name"], call.get("toolset_name")
        if at.uses_of_ids[call_id] != 1:
            return error_result(call, "Not run: the call has no id of its own.")
        has_begun, is_invalid = call_id in at.reply.begun, invalid_input(call) is not None
        if has_begun or is_invalid or at.stop_reason not in _RUNNING_STOPS:
            return missing_result(call, at.reply)
        if not at.is_whole(call):
            return error_result(call, "Not run: its input may be cut off. Make the call again.")
        if self._is_whole_toolset(call):
            return error_result(call, f"Not run: {name!r} is a toolset, so call one of its tools.")
        if toolset not in self._toolsets and (
            toolset or name not in self._functions or name in withdrawn
        ):
            names = ", ".join(one for one in self.runnable if one not in withdrawn) or "none"
            name = toolset or name
            return error_result(call, f"No tool {name!r:.200} can be run here. These can: {names}.")
        if toolset and self._has_failed(toolset, at):
            return error_result(call, _HALTED_BY_TOOLSET.get(toolset, _HALTED))
        return None

    def _is_whole_toolset(self, call: JSONObject) -> bool:
        is_function = call["name"] in self._functions
        return call["name"] in self._toolsets and not (call.get("toolset_name") or is_function)

    def _has_failed(self, toolset: str, at: Position) -> bool:
        """The model plans a toolset's calls as a sequence: click a field, and then type."""
        failed = {result.get("tool_use_id") for result in at.results if result.get("is_error")}
        return any(
            (call.get("toolset_name") or call["name"]) == toolset
            for call in (at.calls if failed else ())
            if call["id"] in failed
        )

    def run(self, call: JSONObject) -> ToolRun:
        """The SDK validates the input, and only then calls the function."""
        if toolset := call.get("toolset_name"):
            action = ToolRun(
                self._toolsets[toolset].tool_result, BetaToolUseBlock.construct(**call)
            )
        else:
            action = ToolRun(self._functions[call["name"]].call, call["input"])
        action.as_turn = lambda outcome: result_turn(result_of(call, outcome))
        return action


def result_of(call: JSONObject, outcome: Any) -> JSONObject:
    """From what the tool returned, or `Raised`."""
    toolset = call.get("toolset_name")
    if not isinstance(outcome, Raised):
        if toolset:
            return {**outcome, **_result(call, outcome.get("content") or None)}
        return _result(call, outcome)
    if isinstance(error := outcome.error, ToolError):
        return error_result(call, error.content)
    if toolset and isinstance(error, ToolsetUsageError):  # No model can mend the program.
        raise error
    log.warning("the tool %r failed", call["name"], exc_info=error)
    return error_result(call, repr(error)[:_MAX_ERROR_LENGTH])


def result_turn(result: JSONObject) -> Turn:
    return as_turn({"role": "user", "content": [result]})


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
