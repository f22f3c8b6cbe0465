"""What `serve --upstream` makes of an exchange: a line in the log, and a HAR file. No key is in
either."""

import json
import re
from base64 import b64encode
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from http.client import responses
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from accumulator import Finding, check
from accumulator.cli.common import say, say_json, tell
from accumulator.cli.serve.log import request_fields, request_line
from accumulator.equivalence.redaction import REDACTED, Redactor
from accumulator.fold.values import encode_json
from accumulator.serve.relay import Exchange

# A gateway may take its key in a header of any name, so only these keep their values.
_PUBLIC_HEADER = re.compile(
    r"(?!.*(?:key|secret))(?:accept|accept-encoding|content-(?:type|length|encoding)|user-agent"
    r"|anthropic-(?:version|beta|ratelimit-.*)|x-stainless-.*|(?:x-)?request-id|retry-after(?:-ms)?"
    r"|x-should-retry|date|server|cache-control)"
)
_KEY_LIKE = re.compile(r"[^\s;=,/]{16,}")


def report(exchange: Exchange, upstream: str, folder: Path | None, as_json: bool) -> None:
    request, body = exchange.request, {}
    with suppress(ValueError):
        body = request.body
    redactor = Redactor(body, request.headers, _other_secrets(exchange, upstream))
    status = exchange.head.status if exchange.head else None
    content = redactor.stream(exchange.content())
    is_stream = status == 200 and request.prefix is not None and body and request.is_streamed
    findings = check(content) if is_stream else []
    file = None
    if folder and request.prefix is not None:  # Other endpoints may be about keys.
        file = _save(folder, exchange, _entry(exchange, upstream, redactor, content))
    if as_json:
        outcome = {
            "status": status,
            "trouble": exchange.trouble or None,
            "findings": [finding._asdict() for finding in findings],
            "file": file and str(file),
        }
        say_json(request_fields(request, redactor) | outcome, one_line=True)
        return
    parts = [status, exchange.trouble, is_stream and not findings and "ok", file]
    line = f"{request_line(request, redactor)} -> {', '.join(map(str, filter(None, parts)))}"
    say("\n".join([line, *map(_describe, findings)]))


def _other_secrets(exchange: Exchange, upstream: str) -> list[str]:
    """Those that no header's name gives away: single cookies, and keys in a URL."""
    request = exchange.request
    cookies = [request.headers.get("cookie", "")]
    cookies += [
        value.partition(";")[0]
        for name, value in (exchange.head.headers if exchange.head else ())
        if name == "set-cookie"
    ]
    values = [cookie.partition("=")[2] for line in cookies for cookie in line.split(";")]
    values += [value for _, value in parse_qsl(request.query)]
    return _KEY_LIKE.findall(" ".join([*values, urlsplit(upstream).path]))


def _describe(finding: Finding) -> str:
    place = f"event {finding.event_number}: " if finding.event_number else ""
    return f"  {place}{finding.code}: {finding.detail}"


def _save(folder: Path, exchange: Exchange, entry: dict[str, Any]) -> Path | None:
    """A file appears whole or not at all, under a name that sorts by the time of its request."""
    har = {"log": {"version": "1.2", "creator": _creator(), "entries": [entry]}}
    stem, repeats = f"{exchange.started:%Y%m%dT%H%M%S.%f}Z", 0
    path = folder / f"{stem}.har"
    while path.exists():  # Some clocks are coarse.
        repeats += 1
        path = folder / f"{stem}_{repeats:03}.har"
    draft = path.with_name(f".{path.name}.part")
    try:
        draft.touch(0o600)  # It holds a conversation.
        draft.write_text(json.dumps(har, indent=1), "ascii")
        return draft.rename(path)
    except OSError as error:  # The client is still worth serving.
        tell(f"Error: {path} was not saved: {error.strerror}")
        with suppress(OSError):
            draft.unlink()
        return None


@cache
def _creator() -> dict[str, str]:
    return {"name": "accumulator", "version": version("message-accumulator")}


def _entry(exchange: Exchange, upstream: str, redactor: Redactor, content: bytes) -> dict[str, Any]:
    """An entry of HAR 1.2. As in a browser's, a request that got no answer has the status 0."""
    request, (status, headers) = exchange.request, exchange.head or (0, [])
    query = [(key, value if key == "beta" else REDACTED) for key, value in parse_qsl(request.query)]
    url = redactor.value(upstream + request.path) + f"?{urlencode(query)}" * bool(query)
    try:
        hidden = redactor.request(request.body)
        sent = request.raw if hidden == request.body else encode_json(hidden)
    except ValueError:
        sent = redactor.stream(request.raw)
    wait, whole = round(exchange.seconds_to_head * 1000), round(exchange.seconds * 1000)
    both = {"httpVersion": "HTTP/1.1", "cookies": [], "headersSize": -1}
    return {
        "startedDateTime": exchange.started.isoformat(timespec="milliseconds"),
        "time": whole,
        "request": both
        | {
            "method": request.method,
            "url": url,
            "headers": _headers(request.headers.items(), redactor),
            "queryString": [{"name": name, "value": value} for name, value in query],
            "postData": {"mimeType": request.headers.get("content-type", "")} | _text(sent),
            "bodySize": len(request.raw),
        },
        "response": both
        | {
            "status": status,
            "statusText": responses.get(status, ""),
            "headers": _headers(headers, redactor),
            "content": {"size": len(content), "mimeType": exchange.header("content-type")}
            | _text(content),
            "redirectURL": "",
            "bodySize": len(exchange.received),
        },
        "cache": {},
        "timings": {"send": 0, "wait": wait, "receive": whole - wait},
        "comment": exchange.trouble,
    }


def _headers(headers: Iterable[tuple[str, str]], redactor: Redactor) -> list[dict[str, str]]:
    return [
        {
            "name": name,
            "value": redactor.value(value) if _PUBLIC_HEADER.fullmatch(name) else REDACTED,
        }
        for name, value in headers
    ]


def _text(data: bytes) -> dict[str, str]:
    try:
        return {"text": data.decode()}
    except UnicodeError:
        return {"text": b64encode(data).decode(), "encoding": "base64"}
