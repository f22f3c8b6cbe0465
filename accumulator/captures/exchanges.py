"""A cassette or a HAR file, as the calls of the Messages API that it holds."""

import re
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import msgspec

from accumulator.captures import SavedResponse
from accumulator.captures.compression import Allowance, unpacked
from accumulator.captures.layouts import BODY_KEYS, Half, halves
from accumulator.fold.errors import IncompleteStream, InvalidStream, StreamError
from accumulator.fold.grammar import kind_of
from accumulator.fold.values import MAX_DEPTH, parse_json, too_deep
from accumulator.wire import Decoder
from accumulator.wire.base import ignore, is_cut_short
from accumulator.wire.document import to_text
from accumulator.wire.keys import keys_in_headers, keys_in_url, stands_out
from accumulator.wire.others import not_a_stream, other_api

if TYPE_CHECKING:
    from accumulator.captures.yaml_file import YAMLFile

_OTHER_METHODS = "GET", "HEAD", "OPTIONS", "PUT", "PATCH", "DELETE", "CONNECT"
_CLOUD_PATH = re.compile(
    r"/invoke(-with-response-stream)?$|(?<!count-tokens):(streamR|r)awPredict$"
)
_MODEL_IN_PATH = re.compile(r"/models?/(.*)[/:]")
_LEVELS_AROUND = 20  # Those of the cassette itself, and of a request around a tool's input.
_FIRST_EVENTS = 10

# A browser's other headers, and Bedrock's paths, hold long words that a message may rightly repeat.
_SECRET_HEADER = re.compile(r"auth(?!ority)|key|token|secret|password|credential|cookie")
_PATH = re.compile(r"(?<=\w)/[^?]*")
_STAND_IN = re.compile(r"(?i)redact|placeholder|filtered|^[<\[*{]")


class Exchanges(msgspec.Struct):
    calls: list[SavedResponse]  # Those that got an HTTP error or no answer too.
    others: int  # How many went to other endpoints.

    @property
    def responses(self) -> list[SavedResponse]:
        """Those that hold a message, or should."""
        return [call for call in self.calls if call.number]

    @property
    def why_empty(self) -> str:
        calls = (f"{call.place} got {_answer(call.status)}" for call in self.calls[:5])
        others = [f"{self.others} of its exchanges went to other endpoints"] * bool(self.others)
        return f"the file holds no message: {'; '.join([*calls, *others])}"


def _answer(status: int | None) -> str:
    return f"HTTP {status}" if status else "no answer"


def read_exchanges(data: bytes, max_depth: int, allowance: Allowance) -> Exchanges:
    """Raises a `StreamError` if the file cannot be read, or has nothing to do with this API."""
    documents, yaml = _documents(data, max(max_depth, MAX_DEPTH) + _LEVELS_AROUND, allowance)
    layouts = list(filter(None, map(halves, documents)))
    if not layouts:
        raise not_a_stream("neither a HAR file nor a cassette of vcrpy, Ruby's VCR or go-vcr")
    found, number, api, is_near = Exchanges([], 0), 0, None, False
    all_secrets: dict[str, None] = {}
    for place, request, response in (exchange for layout in layouts for exchange in layout):
        path = request.url.partition("?")[0].rstrip("/")
        is_near |= "/v1/messages" in path
        secrets = _secrets(request, response)
        all_secrets |= dict.fromkeys(secrets)
        if str(request.fields.get("method")).upper() in _OTHER_METHODS:
            found.others += 1
            continue
        call = _saved(place, request, response, allowance)
        if not (_asks_for_message(path, call.request) or _begins_message(call.content)):
            found.others += 1
            api = api or other_api(f"{path}\n{call.content[:2000].decode(errors='replace')}")
            continue
        if call.status is None or 200 <= call.status < 300 or (call.content and not call.status):
            call.number = number = number + 1
            if not (call.content or call.fault):
                call.fault = IncompleteStream("the file holds no body for this response")
        call.model_in_path = "".join(_MODEL_IN_PATH.findall(unquote(path)))
        call.lines = yaml.lines_of(response.holder, response.key) if yaml else ()
        call.secrets, call.secrets_of_file = secrets, all_secrets.keys()  # A view, which grows.
        found.calls.append(call)
    if not (found.calls or is_near):
        what = api or f"{found.others} exchanges, none of them with the Messages API"
        raise not_a_stream(f"a capture of {what}")
    return found


def _documents(
    data: bytes, max_depth: int, allowance: Allowance
) -> "tuple[list[Any], YAMLFile | None]":
    text = to_text(data, "surrogateescape")
    if re.match(r'\s*\{\s*"', text):
        try:
            return [parse_json(text)], None
        except ValueError as error:
            if is_cut_short(text.encode(errors="replace")):
                raise IncompleteStream("the file's JSON is cut short") from None
            if '": !' not in text:  # A tag shows YAML, in the style that looks like JSON.
                raise not_a_stream(f"a capture whose JSON is damaged: {error}") from None
    from accumulator.captures.yaml_file import YAMLFile

    yaml = YAMLFile(text, BODY_KEYS, max_depth, allowance)
    return yaml.documents, yaml


def _saved(place: str, request: Half, response: Half, allowance: Allowance) -> SavedResponse:
    saved = SavedResponse(0, place, b"", status=response.status)
    with suppress(ValueError, StreamError):  # The response is worth having without it.
        asked = parse_json(_content(request, allowance))
        saved.request = asked if isinstance(asked, dict) else None
    try:
        saved.content = _content(response, allowance)
    except StreamError as error:
        saved.fault = error
    except ValueError:
        saved.fault = InvalidStream("not_a_stream", "the body is not in the encoding that it names")
    if response.key == "parsed_body" and saved.status is None:  # YAML may end at any line.
        saved.fault = IncompleteStream("the cassette is cut short")
    allowance.spend(0)  # What is too large is the whole file, not this exchange.
    return saved


def _content(half: Half, allowance: Allowance) -> bytes:
    try:
        encoding = dict(half.headers()).get("content-encoding", "")
        return unpacked(half.body(), encoding.lower(), allowance)
    except RecursionError:  # Aliases can nest more deeply than the file does.
        raise too_deep() from None


def _asks_for_message(path: str, request: dict[str, Any] | None) -> bool:
    """Other APIs have such paths too, so the body must fit as well."""
    if request is None:
        return path.endswith("/v1/messages")
    if "messages" not in request or "count-tokens" in path:
        return False
    if _CLOUD_PATH.search(unquote(path)):
        return "anthropic_version" in request
    return path.endswith("/messages")


def _begins_message(content: bytes) -> bool:
    """A gateway may have any path, and a cassette may hide it."""
    decoder = Decoder(on_fault=ignore)
    with suppress(StreamError):
        for event in islice(decoder.read(content), _FIRST_EVENTS):
            if kind_of(event) == "message_start":
                return isinstance(event.get("message"), dict)
            if kind_of(event) == "message":
                return "stop_reason" in event
    return False


def _secrets(request: Half, response: Half) -> tuple[str, ...]:
    headers = [(name, value) for name, value in request.headers() if _SECRET_HEADER.search(name)]
    headers += [(name, value) for name, value in response.headers() if name == "set-cookie"]
    found = {*keys_in_headers(headers), *keys_in_url(_PATH.sub("", request.url, count=1))}
    return tuple(key for key in found if stands_out(key) and not _STAND_IN.search(key))
