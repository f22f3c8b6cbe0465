"""Previews of a tool's input while its JSON text is still arriving.

The parser never goes back over what it has read, and reports each growth of the value:

    {"city": "Tr      () is {}, and ("city",) is "Tr"
    omsø", "ho        ("city",) gains "omsø"
    urs": 2           nothing: 2 may be the beginning of 24
    4}                ("hours",) is 24

It promises, however the text is split:

1. A preview is an object. Its strings only grow, and its objects and arrays only gain
   members. (A repeated key replaces its earlier value, as it does in the strict parse.)
2. No half of a number, literal, key, escape or surrogate pair ever shows.
3. A preview never changes, whether it is read at once or later.
4. If the text is a JSON object, the last preview equals the strict parse.
5. At the first thing that cannot belong to a JSON object, the previews end.

Previews are for showing. What a tool runs on comes from the fold's strict parse.
"""

import re
from enum import Enum, auto
from io import StringIO
from typing import Any

from accumulator.fold.effects import ValuePath
from accumulator.fold.values import MAX_DEPTH, parse_json, standard_decoder, whole_characters
from accumulator.live.growth import Container, Growth

# As much of a string as can be decoded now. The first half of a pair waits for its second.
_HEX = "[0-9a-fA-F]"
_CUT_ESCAPE = rf"(?:\\u[dD][89abAB]{_HEX}{{2}})?(?:\\(?:u{_HEX}{{0,3}})?)?\Z"
_PLAIN = r'[^"\\\x00-\x1f]*'
_STRING = re.compile(rf'{_PLAIN}(?:(?:\\["\\/bfnrt]|(?!{_CUT_ESCAPE})\\u{_HEX}{{4}}){_PLAIN})*')
_IS_CUT_ESCAPE = re.compile(_CUT_ESCAPE).match
_WORD = re.compile(r"[-+.0-9a-zA-Z]*")  # A number, true, false or null, if it is anything.


class _Next(Enum):
    """What the text may go on with."""

    OBJECT = auto()
    KEY = auto()
    REST_OF_KEY = auto()
    COLON = auto()
    VALUE = auto()
    REST_OF_STRING = auto()
    REST_OF_WORD = auto()
    COMMA = auto()
    NOTHING = auto()


# As globals they are read several times as fast.
OBJECT, KEY, REST_OF_KEY, COLON, VALUE, REST_OF_STRING, REST_OF_WORD, COMMA, NOTHING = _Next


class PreviewParser:
    """Takes the fragments of one JSON object, and says what each of them added."""

    def __init__(self, max_depth: int = MAX_DEPTH) -> None:
        self.max_depth = max_depth
        self.is_broken = False
        self._next = OBJECT
        self._container = Container(None, is_object=False)  # Stands in until the first brace.
        self._token = StringIO()  # The key, string or word in hand.
        self._path: ValuePath | None = None  # Of the string in hand, once it shows.
        self._held = ""  # Half of an escape or a surrogate pair, which waits for the rest.
        self._growths: list[Growth] = []

    def feed(self, fragment: str) -> list[Growth]:
        """What this fragment added, in order. It never raises."""
        # Most fragments are from the middle of a string, and need no decoding.
        is_plain = '"' not in fragment and "\\" not in fragment and fragment.isprintable()
        if is_plain and self._path and fragment and not self._held:
            container, token = self._container, self._token
            token.write(fragment)
            count = len(container.values)
            return [Growth(self._path, fragment, True, container, count, token, token.tell())]
        growths = self._growths = []
        if self.is_broken:
            return growths
        text, self._held = whole_characters(self._held + fragment)
        at = 0
        try:
            while at < len(text):
                if self._next is REST_OF_STRING or self._next is REST_OF_KEY:
                    at = self._string(text, at)
                elif self._next is REST_OF_WORD:
                    at = self._word(text, at)
                elif text[at] in " \t\n\r":
                    at += 1
                else:
                    at = self._begin(text, at)
        except ValueError:
            self.is_broken, self._path = True, None
        return growths

    # Each of these reads on from `at`, and returns how far it came.

    def _begin(self, text: str, at: int) -> int:
        mark, expected, container = text[at], self._next, self._container
        if mark == '"' and (expected is KEY or expected is VALUE):
            self._next = REST_OF_KEY if expected is KEY else REST_OF_STRING
            self._token = StringIO()
            return self._string(text, at + 1)
        if mark == ":" and expected is COLON:
            self._next = VALUE
        elif mark == "," and expected is COMMA:
            self._next = _member_of(container)
        elif (mark in "{[" and expected is VALUE) or (mark == "{" and expected is OBJECT):
            self._open(is_object=mark == "{")
        elif mark == ("}" if container.is_object else "]") and (
            expected is COMMA or (expected is _member_of(container) and not container.values)
        ):
            self._close()
        elif expected is VALUE:
            self._next, self._token = REST_OF_WORD, StringIO()
            return self._word(text, at)
        else:
            raise ValueError(mark)
        return at + 1

    def _string(self, text: str, at: int) -> int:
        end = _STRING.match(text, at).end()  # type: ignore[union-attr]
        piece = text[at:end]
        if "\\" in piece:
            piece = standard_decoder.raw_decode(f'"{piece}"')[0]
        token, container = self._token, self._container
        token.write(piece)
        if self._next is REST_OF_STRING and (piece or not self._path):
            appends = self._path is not None
            path = self._path = self._path or container.next_path()
            self._growths.append(
                Growth(path, piece, appends, container, len(container.values), token, token.tell())
            )
        if end == len(text):
            return end
        if text[end] != '"':
            if not _IS_CUT_ESCAPE(text, end):
                raise ValueError(text[end])
            self._held = text[end:] + self._held
            return len(text)
        if self._next is REST_OF_KEY:
            container.keys.append(token.getvalue())
            self._next = COLON
        else:
            container.values.append(token.getvalue())
            self._next, self._path = COMMA, None
        return end + 1

    def _word(self, text: str, at: int) -> int:
        end = _WORD.match(text, at).end()  # type: ignore[union-attr]
        self._token.write(text[at:end])
        if end < len(text):  # Only what follows a number shows that it is whole.
            if text[end] not in " \t\n\r,]}":
                raise ValueError(text[end])
            container, value = self._container, parse_json(self._token.getvalue())
            path = container.next_path()
            container.values.append(value)
            self._growths.append(Growth(path, value, False, container, len(container.values)))
            self._next = COMMA
        return end

    def _open(self, *, is_object: bool) -> None:
        container = Container(None if self._next is OBJECT else self._container, is_object)
        if len(container.path) >= self.max_depth:
            raise ValueError("too deep")
        empty: Any = {} if is_object else []
        self._growths.append(Growth(container.path, empty, False, container, 0))
        self._container, self._next = container, _member_of(container)

    def _close(self) -> None:
        closed = self._container
        if closed.parent is None:
            self._next = NOTHING
        else:
            closed.parent.values.append(closed.holding(closed.values))
            self._container, self._next = closed.parent, COMMA


def _member_of(container: Container) -> _Next:
    """What a member of this container begins with."""
    return KEY if container.is_object else VALUE
