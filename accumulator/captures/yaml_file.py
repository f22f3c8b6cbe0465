"""A YAML file as plain values, built from the parser's events.

PyYAML's own loaders will not do. The safe one refuses the Python tags that cassettes hold, turns
text into dates, follows aliases without end, and overflows the C stack on deep nesting. Here a
tag is never run: what it marks stays a plain mapping, list or string.
"""

import re
from collections.abc import Container, Sequence
from functools import cached_property
from typing import Any

import msgspec
import yaml

from accumulator.captures.compression import Allowance, from_base64
from accumulator.fold.errors import IncompleteStream, InvalidStream, StreamError
from accumulator.fold.values import too_deep

_Loader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TYPED = {f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float")}
_BINARY = "tag:yaml.org,2002:binary", "!binary"  # The second is Ruby's.
_LONGEST_NUMBER = 5000
_NODE_BYTES = 50  # So that the allowance holds for tiny values too.
_ESCAPE = re.compile(r"\\.")


class _Open(msgspec.Struct):
    """A mapping or list whose end has not come."""

    value: Any
    start: Any = None  # Its event.
    size: int = _NODE_BYTES
    key: str | None = None  # The one that waits for its value.


class YAMLFile:
    """`documents` holds the values. The lines are known of those under one of `placed_keys`."""

    def __init__(
        self, text: str, placed_keys: Container[str], max_depth: int, allowance: Allowance
    ) -> None:
        self.documents: list[Any] = []
        self._text, self._placed_keys = text, placed_keys
        self._events: dict[tuple[int, str], Any] = {}  # By their mapping's id, and their key.
        self._loader, self._line = _Loader(text.encode(errors="replace")), 0
        try:
            self._build(max_depth, allowance)
        except (yaml.YAMLError, ValueError) as error:
            raise self._unreadable(error) from None
        except StreamError as error:
            error.line = self._line
            raise

    def _build(self, max_depth: int, allowance: Allowance) -> None:
        stack, anchored = [_Open(self.documents)], dict[str, tuple[Any, int]]()
        while event := self._loader.get_event():
            kind, self._line = type(event), event.start_mark.line + 1
            if kind is yaml.ScalarEvent:
                is_key = stack[-1].key is None and type(stack[-1].value) is dict
                value = event.value if is_key else self._scalar(event)
                size = len(event.value) + _NODE_BYTES
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                stack.append(_Open({} if kind is yaml.MappingStartEvent else [], event))
                if len(stack) > max_depth:
                    raise too_deep()
                continue
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                value, event, size, _ = msgspec.structs.astuple(stack.pop())
            elif kind is yaml.AliasEvent:
                if event.anchor not in anchored:
                    raise ValueError("an alias stands for nothing, or for what holds it")
                value, size = anchored[event.anchor]
                allowance.spend(size)
            else:
                continue
            if event.anchor:
                anchored[event.anchor] = value, size
            stack[-1].size += size
            self._put(stack[-1], value, event)

    def _scalar(self, event: Any) -> Any:
        text, tag = event.value, event.tag
        if tag in _BINARY:
            return from_base64(text)
        if len(text) > _LONGEST_NUMBER:
            return text
        if tag in (None, "!"):
            tag = self._loader.resolve(yaml.ScalarNode, text, event.implicit)
        if tag not in _TYPED:
            return text
        try:
            return self._loader.yaml_constructors[tag](self._loader, yaml.ScalarNode(tag, text))
        except (ValueError, LookupError, OverflowError):
            raise ValueError("a value is not what its tag says") from None

    def _put(self, holder: _Open, value: Any, event: Any) -> None:
        if type(holder.value) is list:
            holder.value.append(value)
        elif (key := holder.key) is None:
            # aiohttp's names of headers are tagged lists of one string.
            holder.key = str(value[0] if type(value) is list and value else value)
        else:
            if key in self._placed_keys:
                self._events[id(holder.value), key] = event
            if key == "<<" and type(value) is dict:
                holder.value = value | holder.value
            elif type(value) is list and type(holder.value.get(key)) is list and holder.start:
                holder.value[key] = holder.value[key] + value  # Two cassettes, joined by `cat`.
            else:
                holder.value[key] = value
            holder.key = None

    def _unreadable(self, error: Exception) -> StreamError:
        """The error's own text is not used, since it may quote a line that holds a key."""
        problem = getattr(error, "problem", None) or getattr(error, "reason", None) or error
        mark = getattr(error, "problem_mark", None)
        fault: StreamError
        if "nesting" in str(problem):  # The parser looks ahead, and has a limit of its own.
            fault = too_deep()
        elif mark and not "".join(self._lines[mark.line + 1 :]).strip():
            fault = IncompleteStream("the cassette is cut short")
        else:
            fault = InvalidStream("not_a_stream", f"the cassette's YAML is damaged: {problem}")
        fault.line = min(mark.line + 1, len(self._lines)) if mark else self._line
        return fault

    @cached_property
    def _lines(self) -> list[str]:
        return self._text.replace("\r\n", "\n").replace("\r", "\n").split("\n")

    def lines_of(self, holder: object, key: str) -> Sequence[int]:
        """The file's line for each line of this value, or its first where it has no lines."""
        if not (event := self._events.get((id(holder), key))):
            return ()
        first, last = event.start_mark.line + 1, event.end_mark.line + 1
        if type(event) is not yaml.ScalarEvent or event.tag in _BINARY:
            return [first]
        if event.style == "|":
            return range(first + 1, max(last, first + 2))
        starts = [first + (event.style == ">")]
        for number, line in enumerate(self._lines[first - 1 : last], first):
            if not line.strip():  # In the folded styles, that is how a line end is written.
                starts.append(number + 1)
            elif event.style == '"':
                starts += [number] * _ESCAPE.findall(line).count(r"\n")
        return starts
