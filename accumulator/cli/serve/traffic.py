"""What `serve --upstream` makes of an exchange: a line in the log, and a HAR file. No key is in
either."""

import json
from base64 import b64encode
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from http.client import responses
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

from accumulator import Finding, check
from accumulator.cli.common import say, say_json, tell
from accumulator.cli.serve.log import request_fields, request_line
from accumulator.fold.values import encode_json
from accumulator.reading.redaction import Redactor
from accumulator.serve.relay import Exchange
from accumulator.wire.keys import REDACTED, is_public, keys_in_headers

_LEFT_OUT = "the request is no JSON object, so it could not be searched for keys and is left out"


def report(exchange: Exchange, upstream: str, folder: Path | None, as_json: bool) -> None:
    request, redactor = exchange.request, _redactor(exchange, upstream)
    status = exchange.head.status if exchange.head else None
    content = redactor.response(status, exchange.content())
    is_stream = status == 200 and request.prefix is not None and request.is_streamed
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


def _redactor(exchange: Exchange, upstream: str) -> Redactor:
    request, headers = exchange.request, exchange.head.headers if exchange.head else ()
    cookies = keys_in_headers(header for header in headers if header[0] == "set-cookie")
    # The endpoint itself holds no key, though it may name a model or a project at length.
    path = request.path if request.prefix is None else f"/{request.prefix}"
    url = f"{upstream}{path}?{request.query}"
    return Redactor(request.json or {}, request.headers, cookies, url=url)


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
    posted = {"mimeType": request.headers.get("content-type", "")}
    if request.json is None:
        posted |= {"text": "", "comment": _LEFT_OUT}
    else:
        hidden = redactor.request(request.json)
        posted |= _text(request.content if hidden == request.json else encode_json(hidden))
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
            "postData": posted,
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
        {"name": name, "value": redactor.value(value) if is_public(name) else REDACTED}
        for name, value in headers
    ]


def _text(data: bytes) -> dict[str, str]:
    try:
        return {"text": data.decode()}
    except UnicodeError:
        return {"text": b64encode(data).decode(), "encoding": "base64"}
