"""Keys stay out of reports and recordings, even when a server repeats them."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from accumulator.fold.errors import StreamError
from accumulator.fold.values import encode_json
from accumulator.reading import accumulate
from accumulator.wire import to_sse
from accumulator.wire.document import parse_document

REDACTED = "[redacted]"

_SECRET_NAME = re.compile(r"(?i)auth(?!or(?!i[sz]))|key$|token$|secret|password|cookie|credential")
_PROMPT = ("messages", "system", "tools", "output_config")  # There a "key" is the user's data.
_SHORTEST_IN_CONTENT = 8  # A stand-in key such as "x" or "test" would match the protocol itself.


class Redactor:
    """Hides the secrets of one request: those `known`, and any in its headers and settings."""

    def __init__(
        self, request: Mapping[str, Any], headers: Mapping[str, Any], known: Iterable[Any] = ()
    ) -> None:
        values = [*known, *_secrets(headers), *_secrets(_settings(request))]
        texts = [value.strip() for value in values if isinstance(value, str) and value.strip()]
        secrets = {*texts, *(text.split()[-1] for text in texts)}  # Without a "Bearer" too.
        self._secrets = sorted(secrets, key=len, reverse=True)
        long = [secret for secret in self._secrets if len(secret) >= _SHORTEST_IN_CONTENT]
        self._spellings = [spelling for secret in long for spelling in _spellings(secret)]
        self._pattern = re.compile("|".join(map(re.escape, self._spellings)) or "(?!)")

    def message(self, text: str) -> str:
        """An error's text, in which even a short secret is hidden where it stands alone."""
        text = self.value(text)
        for secret in self._secrets:
            text = re.sub(rf"(?<![\w-]){re.escape(secret)}(?![\w-])", REDACTED, text)
        return text

    def request(self, request: Mapping[str, Any]) -> Any:
        return self.value({**request, **_blanked(_settings(request))})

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
        if not self._spellings:
            return stream
        lines = stream.splitlines(keepends=True)
        events = dict(_events(lines))
        hidden = {number: self.value(event) for number, event in events.items()}
        self._hide_across(hidden.values())
        for number, event in hidden.items():
            if event != events[number]:
                line = lines[number]
                head, tail = line[: line.index(b"{")], line[line.rindex(b"}") + 1 :]
                lines[number] = head + encode_json(event) + tail
        text = b"".join(lines).decode(errors="surrogateescape")  # Comments, and broken JSON.
        return self._checked(self.value(text).encode(errors="surrogateescape"))

    def _hide_across(self, events: Iterable[dict[str, Any]]) -> None:
        """Hide each secret that is spread over the deltas of a block, even of a cut one."""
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
        """Where events span lines, a secret may be left: then, the fold in one event."""
        body: Any
        try:
            body, ending = accumulate(stream), [{"type": "message_stop"}]
        except StreamError as error:
            body, ending = error.partial, []
        if (hidden := self.value(body)) == body:
            return stream
        return to_sse([{"type": "message_start", "message": hidden}, *ending])


def _spellings(secret: str) -> Iterable[str]:
    """As it is, and as it stands inside JSON, such as a tool's input."""
    escaped = json.dumps(secret)[1:-1]
    return dict.fromkeys([escaped.replace("/", "\\/"), escaped, secret])


def _events(lines: Iterable[bytes]) -> Iterator[tuple[int, dict[str, Any]]]:
    """The JSON object on each line that has one, by the line's number."""
    for number, line in enumerate(lines):
        if (start := line.find(b"{")) >= 0:
            with suppress(ValueError):
                yield number, parse_document(line[start:])


def _settings(request: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in request.items() if key not in _PROMPT}


def _is_secret(name: str, value: Any) -> bool:
    return isinstance(value, str) and bool(_SECRET_NAME.search(name))


def _secrets(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _secrets(item)
    elif isinstance(value, Mapping):
        for name, member in value.items():
            yield from [member] if _is_secret(name, member) else _secrets(member)


def _blanked(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_blanked, value))
    if isinstance(value, Mapping):
        return {k: REDACTED if _is_secret(k, v) else _blanked(v) for k, v in value.items()}
    return value
