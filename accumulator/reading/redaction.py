"""Hide keys from reports and recordings, even when a server repeats them.

`wire/keys.py` says what counts as one.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any
from urllib.parse import quote

from accumulator.fold.errors import StreamError
from accumulator.fold.values import encode_json
from accumulator.reading import accumulate
from accumulator.wire import to_sse
from accumulator.wire.document import parse_document
from accumulator.wire.keys import (
    REDACTED,
    keys_in_headers,
    keys_in_settings,
    keys_in_url,
    stands_out,
    without_keys,
)


class Redactor:
    """Hides the keys of one request: those in its body, headers and URL, and those `known`."""

    def __init__(
        self,
        request: Mapping[str, Any],
        headers: Mapping[str, Any],
        known: Iterable[str] = (),
        *,
        url: str = "",
    ) -> None:
        found = [*keys_in_headers(headers.items()), *keys_in_url(url), *keys_in_settings(request)]
        keys = {*known, *(key for key in found if key != request.get("model"))} - {""}
        self._keys = sorted(keys, key=len, reverse=True)
        spellings = [one for key in filter(stands_out, self._keys) for one in _spellings(key)]
        self._pattern = re.compile("|".join(map(re.escape, spellings)) or "(?!)")

    def message(self, text: str) -> str:
        """An error's text, in which even a short key is hidden where it stands alone."""
        text = self.value(text)
        for key in self._keys:
            text = re.sub(rf"(?<![\w-]){re.escape(key)}(?![\w-])", REDACTED, text)
        return text

    def request(self, request: Mapping[str, Any]) -> Any:
        return self.value(without_keys(request))

    def response(self, status: int | None, content: bytes) -> bytes:
        return self.stream(content) if status == 200 else _as_text(self.message, content)

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._pattern.sub(REDACTED, value)
        if isinstance(value, (list, tuple)):
            return list(map(self.value, value))
        if isinstance(value, Mapping):
            return {self.value(key): self.value(member) for key, member in value.items()}
        return value

    def stream(self, stream: bytes) -> bytes:
        """The same events on the same lines, so that a fault keeps its kind and its place."""
        if not self._keys:
            return stream
        lines = stream.splitlines(keepends=True)
        events = dict(_events(lines))
        hidden = {number: self.value(event) for number, event in events.items()}
        self._hide_across(hidden.values())
        for number, event in hidden.items():
            match event:
                case {"error": {"message": str(text)}}:
                    event["error"]["message"] = self.message(text)
            if event != events[number]:
                line = lines[number]
                head, tail = line[: line.index(b"{")], line[line.rindex(b"}") + 1 :]
                lines[number] = head + encode_json(event) + tail
        return self._checked(_as_text(self.value, b"".join(lines)))  # Comments, and broken JSON.

    def _hide_across(self, events: Iterable[dict[str, Any]]) -> None:
        """Hide each key that is spread over the deltas of a block, even of a cut one."""
        strings = defaultdict(list)  # The holders of the pieces of each.
        for event in events:
            holder: Any = event.get("delta") or event.get("content_block")
            for key, piece in holder.items() if isinstance(holder, dict) else ():
                if isinstance(piece, str) and key != "type":
                    strings[str(event.get("index")), key].append(holder)
        for (_, key), holders in strings.items():
            whole = "".join(holder[key] for holder in holders)
            characters = list(whole)
            for found in self._pattern.finditer(whole):
                characters[found.start() : found.end()] = [REDACTED] + [""] * (len(found[0]) - 1)
            rest = iter(characters)
            for holder in holders:
                holder[key] = "".join(islice(rest, len(holder[key])))

    def _checked(self, stream: bytes) -> bytes:
        """Where events span lines, a key may be left: then, the fold in one event."""
        body: Any
        try:
            body, ending = accumulate(stream), [{"type": "message_stop"}]
        except StreamError as error:
            body, ending = error.partial, []
        if (hidden := self.value(body)) == body:
            return stream
        return to_sse([{"type": "message_start", "message": hidden}, *ending])


def _as_text(hide: Callable[[str], str], data: bytes) -> bytes:
    return hide(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def _spellings(key: str) -> Iterable[str]:
    """As it is, as it stands in a URL, and as it stands inside JSON, such as a tool's input."""
    escaped, quoted = json.dumps(key)[1:-1], quote(key, safe="", errors="replace")
    return dict.fromkeys([quoted, escaped.replace("/", "\\/"), escaped, key])


def _events(lines: Iterable[bytes]) -> Iterator[tuple[int, dict[str, Any]]]:
    """The JSON object on each line that has one, by the line's number."""
    for number, line in enumerate(lines):
        if (start := line.find(b"{")) >= 0:
            with suppress(ValueError):
                yield number, parse_document(line[start:])
