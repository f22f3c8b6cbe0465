"""Keys stay out of reports and recordings, even when a server repeats them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from accumulator.fold.errors import StreamError
from accumulator.fold.values import encode_json
from accumulator.reading import accumulate
from accumulator.wire import to_sse

REDACTED = "[redacted]"

_SECRET_NAME = re.compile(r"(?i)auth|key$|token$|secret|password|cookie|credential")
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
        self._long_secrets = [s for s in self._secrets if len(s) >= _SHORTEST_IN_CONTENT]

    def message(self, text: str) -> str:
        """An error's text, in which even a short secret is hidden where it stands alone."""
        for secret in self._secrets:
            pattern = re.escape(secret)
            if len(secret) < _SHORTEST_IN_CONTENT:
                pattern = rf"(?<![\w-]){pattern}(?![\w-])"
            text = re.sub(pattern, REDACTED, text)
        return text

    def request(self, request: Mapping[str, Any]) -> Any:
        return self.value({**request, **_blanked(_settings(request))})

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            for secret in self._long_secrets:
                value = value.replace(secret, REDACTED)
        elif isinstance(value, (list, tuple)):
            return list(map(self.value, value))
        elif isinstance(value, Mapping):
            return {self.value(key): self.value(member) for key, member in value.items()}
        return value

    def stream(self, stream: bytes) -> bytes:
        """The same bytes, unless a secret is spread over deltas: then, their fold in one event."""
        for secret in self._long_secrets:
            stream = stream.replace(encode_json(secret)[1:-1], REDACTED.encode())
        body: Any
        try:
            body, ending = accumulate(stream), [{"type": "message_stop"}]
        except StreamError as error:
            body, ending = error.partial, []
        if (hidden := self.value(body)) == body:
            return stream
        return to_sse([{"type": "message_start", "message": hidden}, *ending])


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
