"""What both kinds of conversation share: their options, checked, and the start of a call."""

import asyncio
from collections.abc import Callable, Iterable
from inspect import iscoroutinefunction
from typing import Any, ClassVar

from anthropic import NotGiven, Omit, Timeout, not_given

from accumulator.conversation.asking import Options
from accumulator.conversation.content import prompt_turn
from accumulator.conversation.endpoint import Endpoint
from accumulator.conversation.loop import Loop
from accumulator.conversation.tools import Toolbox
from accumulator.fold.shapes import JSONObject
from accumulator.history import AsyncHistory, History

Content = str | Iterable[Any]  # Text, or the blocks of a user message.

# In a request these would be wrong, and a stray `approve` would let every call run.
_NOT_OF_A_REQUEST = {"messages", "tools", *Options.__annotations__}


class BaseConversation:
    _is_async: ClassVar[bool]

    def __init__(
        self,
        client: Any,
        history: History | AsyncHistory,
        name: str,
        *,
        model: str,
        max_tokens: int,
        tools: Iterable[Any] = (),
        approve: Callable[[JSONObject], object] | None = None,
        stream: bool = True,
        max_rounds: int = 25,
        max_retries: int = 2,
        retry_delay: float = 0.5,
        retry_server_calls: bool = False,
        timeout: float | Timeout | NotGiven | None = not_given,
        token_budget: int | None = None,
        **request: Any,
    ) -> None:
        endpoint, toolbox = Endpoint(client), Toolbox(tools)
        if not isinstance(history, (History, AsyncHistory)):
            raise TypeError(f"a conversation needs a History, not {type(history).__name__}")
        if max_rounds < 1 or max_retries < 0 or retry_delay < 0:
            raise ValueError("max_rounds must be positive, and the retry options not negative")
        if self._is_async:
            if not endpoint.is_async:
                raise TypeError("AsyncConversation needs an async client, such as AsyncAnthropic")
            history = AsyncHistory(history) if isinstance(history, History) else history
        elif endpoint.is_async or isinstance(history, AsyncHistory):
            raise TypeError("an async client or an AsyncHistory needs AsyncConversation")
        elif any(iscoroutinefunction(tool.call) for tool in toolbox.runnable.values()):
            raise TypeError("an async tool needs AsyncConversation")
        self._options = Options(
            endpoint,
            history,
            name,
            toolbox,
            approve,
            max_rounds,
            max_retries,
            retry_delay,
            retry_server_calls,
            token_budget,
        )
        self._keywords = _checked(request) | {
            "model": model,
            "max_tokens": max_tokens,
            "tools": toolbox.definitions or not_given,
            "stream": stream,
            "timeout": timeout,
        }
        self._current: Any = None  # The driver of the latest call.
        self._closing = asyncio.Lock()

    def _plan(
        self, content: Content | None, request: JSONObject, *, is_shown: bool = False
    ) -> Loop:
        given = (self._keywords | _checked(request)).items()
        keywords = {key: value for key, value in given if not isinstance(value, (NotGiven, Omit))}
        prompt = None if content is None else prompt_turn(content)
        return Loop(self._options, keywords, prompt, is_shown=is_shown)


def _checked(request: JSONObject) -> JSONObject:
    if wrong := request.keys() & _NOT_OF_A_REQUEST:
        raise TypeError(f"{min(wrong)} cannot be given here: it belongs to the whole conversation")
    return request
