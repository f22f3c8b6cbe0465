"""`accumulator diff`"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any, NoReturn

import click

from accumulator import accumulate
from accumulator.captures import SavedResponse
from accumulator.cli.choosing import chosen, opened, without_secrets
from accumulator.cli.common import (
    Failure,
    json_option,
    message_option,
    parsed_json,
    read_bytes,
    say,
    say_json,
    stream_failure,
)
from accumulator.equivalence import Comparison, compare, report
from accumulator.equivalence.comparison import checked_body
from accumulator.equivalence.pair import Pair, recorded_folders


@click.command("diff")
@click.argument("stream")
@click.argument("body", required=False)
@message_option
@json_option
def command(stream: str, body: str | None, message: int | None, as_json: bool) -> None:
    """Compare what STREAM folds into with the unstreamed BODY.

    Types count, and only what a server draws anew each time is masked: ids, signatures
    and the like. Exits 1 if they differ, and 3 to 5 if the stream gives no body.

    In place of both, give a cassette or HAR file, to compare the answers to each request
    that it holds both ways; or a directory that `equivalence --record` wrote, to judge its
    pairs again.

    \b
    Example:
      accumulator diff reply.sse reply.json
    """
    if body is None:
        is_folder = Path(stream).is_dir()
        _end(_of_folder(Path(stream)) if is_folder else _of_capture(stream, message), as_json)
    if stream == body == "-":
        raise click.UsageError("only one of STREAM and BODY can be standard input")
    if stream.endswith(".json") and body.endswith(".sse"):
        raise click.UsageError("the stream comes first, then the body")
    body_data = read_bytes(body)
    streams, bodies = opened(read_bytes(stream), message), opened(body_data)
    if not (isinstance(streams, bytes) or isinstance(bodies, bytes)) and len(bodies) > 1:
        _end(_of_pairs(stream, chosen(streams, message) if message else streams, bodies), as_json)
    result = compare(
        streams if isinstance(streams, bytes) else [without_secrets(*chosen(streams, message))],
        parsed_json(body, body_data, checked_body)
        if isinstance(bodies, bytes)
        else _body(*chosen(bodies, None)),
    )
    if as_json:
        say_json(result.to_json())
    if result.fault:
        raise stream_failure(result.fault)
    if not as_json:
        say("\n".join(report.describe(stream, result)))
    sys.exit(report.exit_code({stream: result}))


def _of_folder(directory: Path) -> dict[str, Comparison]:
    try:
        results = {
            name: Pair.load(folder).compare()
            for name, folder in recorded_folders(directory).items()
        }
    except ValueError as error:
        raise Failure(str(error)) from error
    if not results:
        raise Failure(f"{directory}: holds no pair that `equivalence --record` wrote")
    return results


def _of_capture(file: str, message: int | None) -> dict[str, Comparison]:
    responses = opened(read_bytes(file))
    if isinstance(responses, bytes):
        raise click.UsageError(
            "give a STREAM and a BODY, a cassette or HAR file, or a directory of recorded pairs"
        )
    return _of_pairs(file, chosen(responses, message) if message else responses, responses)


def _of_pairs(
    file: str, streams: list[SavedResponse], bodies: list[SavedResponse]
) -> dict[str, Comparison]:
    """Each stream, against the last two unstreamed answers to the same request."""
    answers, results = defaultdict(list), {}
    for saved in bodies:
        if saved.request and not _is_streamed(saved):
            answers[_question(saved)].append(saved)
    for saved in streams:
        if saved.request and _is_streamed(saved) and (found := answers.get(_question(saved))):
            earlier = _body(found[-2]) if len(found) > 1 else None
            result = compare([without_secrets(saved)], _body(found[-1]), earlier=earlier)
            result.at_temperature_zero = saved.request.get("temperature") == 0
            if result.differences and not result.at_temperature_zero:
                result.notes.append("Without temperature 0, a difference in content may be chance.")
            results[f"{saved.place} against {found[-1].place}"] = result
    if not results:
        raise Failure(f"{file}: no request was sent both streamed and unstreamed")
    return results


def _is_streamed(saved: SavedResponse) -> bool:
    """Bedrock's requests do not say."""
    return bool((saved.request or {}).get("stream", not saved.content.lstrip().startswith(b"{")))


def _question(saved: SavedResponse) -> str:
    request = (saved.request or {}) | {"stream": None}
    return json.dumps([saved.model_in_path, request], sort_keys=True)


def _body(saved: SavedResponse) -> Any:
    return accumulate([without_secrets(saved)])


def _end(results: dict[str, Comparison], as_json: bool) -> NoReturn:
    if as_json:
        say_json(report.to_json(results))
    else:
        for name, result in results.items():
            say("\n".join(report.describe(name, result)))
        say(report.summary(results))
    sys.exit(report.exit_code(results))
