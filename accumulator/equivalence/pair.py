"""One request with its answers, and the folder in which they are recorded."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accumulator.equivalence.comparison import Comparison, checked_body, compare
from accumulator.equivalence.masks import blocks
from accumulator.fold.errors import FailedStream, InvalidStream
from accumulator.fold.grammar import CALL_TYPES
from accumulator.wire.document import parse_document

REQUEST, STREAM, BODY, EARLIER = "request.json", "stream.sse", "body.json", "earlier-body.json"


@dataclass(frozen=True)
class Pair:
    request: dict[str, Any]  # As sent, but for `stream`.
    earlier: dict[str, Any]
    body: dict[str, Any]
    stream: bytes

    def compare(self) -> Comparison:
        result = compare(self.stream, self.body, earlier=self.earlier)
        if self.stream.lstrip().startswith((b"{", b"[")):
            if isinstance(result.fault, FailedStream):  # An error in place of a stream.
                result.fault = FailedStream(result.fault.error)  # It has no event and no line.
            elif not result.fault:
                detail = "the server answered a streamed request with JSON, not server-sent events"
                result.fault, result.notes = InvalidStream("not_streamed", detail), []
        result.at_temperature_zero = self.request.get("temperature") == 0
        if result.differences and not result.at_temperature_zero:
            result.notes.append("Without temperature 0, a difference in content may be chance.")
        result.notes += self._unused_features()
        return result

    def _unused_features(self) -> Iterator[str]:
        """So that "equal" is not taken to cover what the model never did."""
        kinds = {str(block.get("type")) for block in blocks(self.body)}
        if self.request.get("tools") and kinds.isdisjoint(CALL_TYPES):
            yield "The model called no tool, so this shows nothing about tool calls."
        thinking = self.request.get("thinking")
        may_think = isinstance(thinking, dict) and thinking.get("type") != "disabled"
        if may_think and kinds.isdisjoint(("thinking", "redacted_thinking")):
            yield "The model did not think, so this shows nothing about thinking."

    def save(self, folder: Path) -> None:
        """Write a new folder. One that exists is not touched."""
        folder.mkdir(parents=True)
        for name, value in (REQUEST, self.request), (EARLIER, self.earlier), (BODY, self.body):
            text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
            (folder / name).write_bytes(text.encode(errors="backslashreplace"))  # Half a pair.
        (folder / STREAM).write_bytes(self.stream)

    @classmethod
    def load(cls, folder: Path) -> "Pair":
        """Raises a ValueError that names the file that cannot be read."""
        return cls(
            _read(folder / REQUEST, checked_request),
            _read(folder / EARLIER, checked_body),
            _read(folder / BODY, checked_body),
            (folder / STREAM).read_bytes(),
        )


def recorded_folders(directory: Path) -> dict[str, Path]:
    """The recorded pairs at or below a directory, by name."""
    folders = sorted(p.parent for p in directory.rglob(REQUEST) if p.with_name(STREAM).is_file())
    return {
        "/".join(folder.relative_to(directory).parts) or directory.resolve().name: folder
        for folder in folders
    }


def checked_request(value: Any) -> dict[str, Any]:
    """`value`, if it could be a request. Otherwise raises a ValueError."""
    if not isinstance(value, dict) or "messages" not in value:
        raise ValueError('the input is not a request: it is no JSON object with "messages"')
    return value


def _read(path: Path, checked: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
    try:
        return checked(parse_document(path.read_bytes()))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
