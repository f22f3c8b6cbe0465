"""Named replies and recorded pairs, and the choice among them that a replay server makes."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any, NamedTuple

from accumulator.reading.redaction import Redactor
from accumulator.serve.reply import Reply
from accumulator.serve.request import Request

_NOT_OF_THE_QUESTION = ("stream", "temperature", "model")


class _Answer(NamedTuple):
    name: str
    model: Any
    is_streamed: bool


class Catalog:
    def __init__(self) -> None:
        self._replies: dict[str, Reply] = {}
        self._recorded: dict[str, list[_Answer]] = defaultdict(list)  # By their question.
        self._repeats: dict[str, Iterator[int]] = defaultdict(count)
        self._in_turn: list[str] = []
        self._turns = count()

    @property
    def names(self) -> list[str]:
        return list(self._replies)

    def add(
        self,
        name: str,
        reply: Reply,
        *,
        takes_turns: bool = True,
        request: Mapping[str, Any] | None = None,
    ) -> None:
        """`takes_turns` offers it to requests that pick none; `request` is what it answered."""
        name = unused_name(name, self._replies)
        self._replies[name] = reply
        if takes_turns:
            self._in_turn.append(name)
        if request is not None:
            answer = _Answer(name, request.get("model"), request.get("stream") is True)
            self._recorded[_question(request)].append(answer)

    def choose(self, request: Request) -> tuple[str, Reply]:
        """By the base URL, else by the model, else as recorded, else the next in turn."""
        model = str(request.body.get("model"))
        name = (
            request.prefix
            or (model if model in self._replies else None)
            or (self._recorded and self._as_recorded(request.body))
            or self._in_turn[next(self._turns) % len(self._in_turn)]
        )
        if name not in self._replies:
            return name, Reply.error(404, f"no reply is named {name!r}; --list shows the names")
        return name, self._replies[name]

    def _as_recorded(self, request: Mapping[str, Any]) -> str | None:
        """The nearest recording. Those of the very same request, such as a retry, take turns."""
        answers = self._recorded.get(_question(request), [])
        of_model = [one for one in answers if one.model == request.get("model")]
        is_streamed = request.get("stream") is True
        if same := [one.name for one in of_model if one.is_streamed == is_streamed]:
            return same[next(self._repeats[same[0]]) % len(same)]
        return next((one.name for one in of_model or answers), None)


def unused_name(name: str, taken: Mapping[str, object]) -> str:
    """`name`, or else the first of `name-2`, `name-3` and so on that is free."""
    names = (f"{name}-{number}" if number > 1 else name for number in count(1))
    return next(free for free in names if free not in taken)


def _question(request: Mapping[str, Any]) -> str:
    asked = {key: value for key, value in request.items() if key not in _NOT_OF_THE_QUESTION}
    return json.dumps(Redactor(asked, {}).request(asked), sort_keys=True)  # As it is recorded.
