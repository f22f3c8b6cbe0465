"""Where each recorder puts the parts of an exchange."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from typing import Any, NamedTuple

from accumulator.captures.compression import from_base64
from accumulator.fold.values import encode_json, parse_json

BODY_KEYS = "parsed_body", "base64_string", "raw_gzip", "string", "body", "_body", "content"
_IN_BASE64 = "base64_string", "raw_gzip"
_HEX = re.compile(r"[0-9a-f]*")


class Half(NamedTuple):
    """A request or a response, as its recorder wrote it."""

    fields: dict[str, Any]
    holder: dict[str, Any]  # Of its body.
    key: str

    @property
    def url(self) -> str:
        return str(self.fields.get("uri") or self.fields.get("url") or "")

    @property
    def status(self) -> int | None:
        fields = self.fields
        status = fields.get("code", fields.get("status_code", fields.get("status")))
        if isinstance(status, dict):
            status = status.get("code", status.get("status_code"))
        found = re.match(r"-?\d{1,3}", str(status))  # Playwright writes -1 for no answer.
        return max(int(found[0]), 0) if found else None

    def headers(self) -> Iterator[tuple[str, str]]:
        """With names in lower case. A HAR file's own list of cookies is among them."""
        given = self.fields.get("headers")
        pairs = list(given.items()) if isinstance(given, dict) else _named(given)
        pairs += [("cookie", f"={value}") for _, value in _named(self.fields.get("cookies"))]
        for name, values in pairs:
            for value in values if isinstance(values, list) else [values]:
                yield str(name).lower(), _as_bytes(value).decode(errors="replace")

    def body(self) -> bytes:
        """Raises a ValueError if it is not encoded as it says."""
        value = self.holder.get(self.key)
        if self.key == "parsed_body":
            return encode_json(value)
        if not isinstance(value, str):
            return _as_bytes(value)
        if self.key == "text":
            return _har_body(value, self.holder)
        return from_base64(value) if self.key in _IN_BASE64 else _as_bytes(value)


def halves(document: Any) -> Iterator[tuple[str, Half, Half]] | None:
    """The place, request and response of each exchange. None if the layout is not known."""
    match document:
        case {"log": {"entries": list(entries)}}:
            return ((f"log.entries[{n}]", *_of_har(_fields(e))) for n, e in enumerate(entries))
        case {"interactions": list(interactions)}:  # vcrpy and go-vcr.
            key = "interactions"
        case {"http_interactions": list(interactions)}:  # Ruby's VCR, and its ports.
            key = "http_interactions"
        case {"requests": list(requests), "responses": list(responses)}:  # LangChain's vcrpy.
            key, pairs = "responses", zip_longest(requests, responses)
            interactions = [{"request": asked, "response": answer} for asked, answer in pairs]
        case _:
            return None
    return (
        (f"{key}[{n}]", _of_cassette(one.get("request")), _of_cassette(one.get("response")))
        for n, one in enumerate(map(_fields, interactions))
    )


def _of_cassette(half: Any) -> Half:
    fields = _fields(half)
    for holder in _fields(fields.get("body")), fields:
        for key in BODY_KEYS:
            if holder.get(key):
                return Half(fields, holder, key)
    return Half(fields, {}, "")


def _of_har(entry: dict[str, Any]) -> tuple[Half, Half]:
    request, response = _fields(entry.get("request")), _fields(entry.get("response"))
    content = _fields(response.get("content"))
    if not content.get("text") and isinstance(events := entry.get("_eventSourceMessages"), list):
        texts = (  # Chrome may keep the events of a stream, and not its text.
            f"event: {event.get('eventName')}\ndata: {event['data']}\n\n"
            for event in map(_fields, events)
            if event.get("data")
        )
        content = {"text": "".join(texts)}
    return Half(request, _fields(request.get("postData")), "text"), Half(response, content, "text")


def _har_body(text: str, content: dict[str, Any]) -> bytes:
    is_base64 = content.get("encoding") == "base64"
    if text.startswith('["'):  # Polly keeps the chunks apart: in base64, or before 6.0 in hex.
        with suppress(ValueError, TypeError):
            chunks = parse_json(text)
            is_hex = not is_base64 and all(map(_HEX.fullmatch, chunks))
            return b"".join(map(bytes.fromhex if is_hex else from_base64, chunks))
    if content.get("_isBinary"):
        return bytes.fromhex(text)
    if is_base64:
        return from_base64(text)
    if not text.isascii() and "charset" not in str(content.get("mimeType")):
        return _read_as_latin(text, content) or _as_bytes(text)
    return _as_bytes(text)


def _read_as_latin(text: str, content: dict[str, Any]) -> bytes | None:
    """Given no charset, mitmproxy and Chrome make a character of each byte of an event stream."""
    if "event-stream" not in str(content.get("mimeType")):
        return None
    with suppress(UnicodeError):
        data = b"".join(c.encode("latin-1" if c <= "\xff" else "cp1252") for c in text)
        data.decode()
        return data
    return None


def _as_bytes(value: Any) -> bytes:
    """vcrpy may also save a body as the Python file, iterator or bytearray that held it."""
    if isinstance(value, dict):
        return _as_bytes(value.get("state") or value.get("args"))
    if isinstance(value, list):
        return b"".join(map(_as_bytes, value))
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    return value if isinstance(value, bytes) else b""


def _named(items: Any) -> list[tuple[Any, Any]]:
    named = map(_fields, items) if isinstance(items, list) else ()
    return [(one.get("name"), one.get("value")) for one in named]


def _fields(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
