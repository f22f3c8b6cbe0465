"""Which response of a file a command works on: its only one, or the one that `--message` picks."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from accumulator.captures import SavedResponse
from accumulator.cli.common import Failure, read_bytes, stream_failure
from accumulator.fold.errors import FailedStream, InvalidStream, StreamError
from accumulator.fold.values import encode_json
from accumulator.reading.log_reader import outcome_of
from accumulator.reading.reader import Reader
from accumulator.reading.separator import Separator
from accumulator.sources import Source
from accumulator.wire.display import one_line

LimitOptions = Mapping[str, Any]

_DEFAULTS: LimitOptions = {}
_MOST_LISTED = 20


def picked(source: Source, message: int, limits: LimitOptions = _DEFAULTS) -> SavedResponse:
    """That response of any input."""
    return chosen(Separator(**limits).responses(source, message), message)[0]


def first_responses(source: Source, limits: LimitOptions) -> list[SavedResponse]:
    """Enough of them for a list of choices."""
    return Separator(**limits).responses(source, _MOST_LISTED + 1)


def opened(
    data: bytes, message: int | None = None, limits: LimitOptions = _DEFAULTS
) -> list[SavedResponse] | bytes:
    """The responses of a capture. Other input stays as it is, unless a message is to be picked."""
    if not message and data.startswith(b"event:"):
        return data
    separator = Separator(**limits)
    try:
        responses = separator.responses(data, message)
    except StreamError:
        if message or separator.is_capture:
            raise
        return data
    return responses if message or separator.is_capture else data


def one_response(file: str, message: int | None, limits: LimitOptions) -> SavedResponse | bytes:
    """For a command that shows its input."""
    found = opened(read_bytes(file), message, limits)
    if not isinstance(found, bytes):
        return chosen(found, message)[0]
    if not found.startswith(b"event:"):
        _refuse_other_json(found, limits)
    return found


def _refuse_other_json(data: bytes, limits: LimitOptions) -> None:
    """It may be a capture that we do not read, whose keys would be shown as if they were events."""
    reader = Reader(**limits)
    try:
        reader.read(data)
    except StreamError as error:
        is_json = reader.decoder.format in ("lines", "array")
        if is_json and error.partial is None and not isinstance(error, FailedStream):
            raise


def chosen(responses: list[SavedResponse], message: int | None) -> list[SavedResponse]:
    """A list of one, which is a source."""
    count = len(responses)
    if message is None and count > 1:
        raise several(
            InvalidStream("second_message", f"the file holds {count} messages"), responses
        )
    if message and message > count:
        raise Failure(
            "\n".join([f"there is no message {message}; the file holds", *_rows(responses)])
        )
    return [responses[(message or 1) - 1]]


def several(error: StreamError, responses: list[SavedResponse]) -> Failure:
    """The error about a second message, with the choices."""
    failure = stream_failure(error)
    advice = "`--message N` picks one" + ":" * bool(responses)
    return Failure("\n".join([failure.message, advice, *_rows(responses)]), failure.exit_code)


def _rows(responses: list[SavedResponse]) -> list[str]:
    rows = []
    for saved in responses[:_MOST_LISTED]:
        outcome = outcome_of(without_secrets(saved), Reader())
        body: Any = outcome.message or {}
        blocks = ", ".join(block["type"] for block in body.get("content") or ())
        ending = outcome.fault.code if outcome.fault else body.get("stop_reason")
        cells = saved.place, f"{body.get('id') or ''!s:.40}", f"[{blocks:.60}]", ending
        rows.append(one_line(f"{saved.number:4}  {'  '.join(map(str, filter(None, cells)))}"))
    if len(responses) > _MOST_LISTED:
        rows.append("      and so on")
    return rows


def without_secrets(saved: SavedResponse) -> SavedResponse:
    """For a page, a report or a store: a prompt or a reply may repeat a key of the file."""
    if not (saved.secrets_of_file or saved.request):
        return saved
    from accumulator.reading.redaction import Redactor

    keys = list(saved.secrets)
    if others := [key for key in saved.secrets_of_file if key not in saved.secrets]:
        # A file may hold thousands of cookies, and to seek each in every spelling would be slow.
        said = encode_json([saved.request, outcome_of(saved, Reader()).message]) + saved.content
        keys += (key for key in others if key.encode() in said)
    redactor = Redactor(saved.request or {}, {}, keys)
    request = saved.request and redactor.request(saved.request)
    return replace(saved, content=redactor.stream(saved.content), request=request)
