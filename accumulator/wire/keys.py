"""What counts as a key, wherever a request carries one. Reports and recordings hide these.

A name such as `x-api-key` gives a key away. But gateways also take theirs in the URL, or in a
header of any name, so each long word in those places is taken for a key too.
"""

import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

REDACTED = "[redacted]"

_KEY_NAME = re.compile(r"(?i)auth(?!or(?!i[sz]))|key$|token$|secret|password|credential")
_PUBLIC_HEADER = re.compile(
    r"(?i)accept|accept-encoding|content-(?:type|length|encoding)|host|user-agent|date|server"
    r"|cache-control|anthropic-(?:version|beta|ratelimit-.*)|x-(?:stainless|claude-code)-.*"
    r"|(?:x-)?request-id|retry-after(?:-ms)?|x-should-retry"
)
# The model reads these, and a "key" in them is the user's data.
_PROMPT = ("messages", "system", "output_config", "output_format", "input_schema", "input_examples")
_SCHEME = re.compile(r"(?i)^(?:bearer|basic|token) +")
_LONG_WORD = re.compile(r"""[^\s,;="']{16,}""")
_URL = re.compile(r"https?://(?:(?P<login>[^/?# ]*)@)?[^/? ]*(?P<path>[^?# ]*)\??(?P<query>[^# ]*)")


def is_public(header: str) -> bool:
    """Whether the value of this header may be shown."""
    return bool(_PUBLIC_HEADER.fullmatch(header)) and not _KEY_NAME.search(header)


def stands_out(key: str) -> bool:
    """A stand-in such as "x" or "anything" cannot be told from the text of a message."""
    return len(key) >= 8 and not re.fullmatch("[a-z]{,15}", key)


def keys_in_headers(headers: Iterable[tuple[str, Any]]) -> Iterator[str]:
    for name, value in headers:
        if not isinstance(value, str) or is_public(name):
            continue
        if name.lower() in ("cookie", "set-cookie"):
            cookies = value.split(";")[: 1 if name.lower() == "set-cookie" else None]
            yield from filter(stands_out, (one.partition("=")[2].strip('" ') for one in cookies))
        elif _URL.match(value):
            yield from _keys_in_link(value)
        else:
            yield from _named(name, value)
            yield from _LONG_WORD.findall(value)


def keys_in_url(url: str) -> Iterator[str]:
    if not (parts := _URL.match(url)):
        return
    if login := parts["login"]:  # It travels as Basic authentication.
        user, _, password = map(unquote, login.partition(":"))
        yield from (password or user, b64encode(f"{user}:{password}".encode()).decode())
    values = parts["path"].split("/")
    for name, _, value in (one.partition("=") for one in parts["query"].split("&")):
        yield from _named(name, unquote(value))
        values.append(value or name)
    yield from _LONG_WORD.findall(unquote(" ".join(values)))


def keys_in_settings(value: Any, name: str = "") -> Iterator[str]:
    """Those in the body of a request, such as an MCP server's token or URL."""
    if isinstance(value, str):
        yield from _named(name, value) or _keys_in_link(value)
    elif isinstance(value, list):
        for item in value:
            yield from keys_in_settings(item)
    elif isinstance(value, Mapping) and name.endswith("headers"):
        yield from keys_in_headers(value.items())
    elif isinstance(value, Mapping):
        for key in value.keys() - _PROMPT:
            yield from keys_in_settings(value[key], key)


def without_keys(value: Any, name: str = "") -> Any:
    """The body of a request, with even its shortest keys gone from where they were sent."""
    if isinstance(value, list):
        return list(map(without_keys, value))
    if isinstance(value, Mapping):
        return {k: one if k in _PROMPT else without_keys(one, k) for k, one in value.items()}
    for key in keys_in_settings(value, name):
        value = value.replace(key, REDACTED)
    return value


def _named(name: str, value: str) -> list[str]:
    key = _SCHEME.sub("", value.strip())
    return [key] if key and _KEY_NAME.search(name) else []


def _keys_in_link(url: str) -> Iterator[str]:
    """A link to another site often holds a long name, which a reply may rightly repeat."""
    path = parts["path"] if (parts := _URL.match(url)) else ""
    return (key for key in keys_in_url(url) if key not in path or re.search(r"\d", key))
