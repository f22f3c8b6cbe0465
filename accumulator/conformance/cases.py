"""Conformance cases on disk: `NAME.sse` is a stream, and `NAME.json` says what it must give."""

import json
import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import ClassVar, Literal

import msgspec

from accumulator.fold.shapes import JSONObject
from accumulator.wire.document import parse_document

Level = Literal["required", "advisory"]
Ending = Literal["complete", "incomplete", "failed", "invalid"]
Afterwards = Literal["ends", "drops", "stays-open"]
Checks = Literal["response", "request", "arrival"]  # The last two are for gateways.

# A wheel holds the cases inside the package; a checkout holds them beside it.
_PACKAGE = Path(__file__).parent.parent
BUNDLED = (_PACKAGE if (_PACKAGE / "fixtures").is_dir() else _PACKAGE.parent) / "fixtures"


class CaseError(ValueError):
    """A case cannot be read. The message names the file and the cause."""


@dataclass(frozen=True)
class Accepted:
    """One answer that passes: this body, or any error where `message` is None."""

    message: JSONObject | None
    why: str = ""


@dataclass(frozen=True, kw_only=True)
class Case:
    """A stream, and what an accumulator must make of it."""

    checks: ClassVar[Checks] = "response"

    name: str  # The path below its directory, without a suffix: "text/two-blocks".
    sse: str
    about: str = ""
    rule: str = ""
    level: Level = "required"
    evidence: str = ""
    ending: Ending = "complete"
    message: JSONObject | None = None  # The body, if the ending is complete.
    also_accept: tuple[Accepted, ...] = ()
    beta: str = ""  # The `anthropic-beta` header without which the API sends no such stream.
    splits: tuple[int, ...] = ()  # The offsets of the bytes at which a new read begins.
    connection: Afterwards = "ends"  # What it does after the last byte.

    @property
    def subject(self) -> str:
        """The folder of the case, or "" if it has none."""
        return self.name.rpartition("/")[0]

    @property
    def stream(self) -> bytes:
        return self.sse.encode()

    @property
    def chunks(self) -> list[bytes]:
        """The stream, divided at its `splits`."""
        stream = self.stream
        return [stream[start:end] for start, end in pairwise([0, *self.splits, len(stream)])]

    @property
    def needs_http(self) -> bool:
        """Whether its point is in how the bytes arrive, which `sse` alone cannot show."""
        return bool(self.splits) or self.connection != "ends"

    @property
    def accepted(self) -> tuple[Accepted, ...]:
        """Every answer that passes, the reference answer first."""
        return (Accepted(self.message), *self.also_accept)


class _Alternative(msgspec.Struct, forbid_unknown_fields=True):
    why: str = ""
    error: bool = False
    message: JSONObject | None = None

    def __post_init__(self) -> None:
        if self.error == (self.message is not None):
            raise ValueError('Expected either a `message` or `"error": true`')


class _CaseFile(msgspec.Struct, forbid_unknown_fields=True):
    about: str = ""
    rule: str = ""
    level: Level = "required"
    evidence: str = ""
    ending: Ending = "complete"
    message: JSONObject | None = None
    also_accept: tuple[_Alternative, ...] = ()
    beta: str = ""
    splits: tuple[int, ...] = ()
    connection: Afterwards = "ends"

    def __post_init__(self) -> None:
        if (self.ending == "complete") != (self.message is not None):
            raise ValueError('Expected either a `message` or an `ending` other than "complete"')
        if not re.fullmatch(r"[\w.,-]*", self.beta, re.ASCII):
            raise ValueError("Expected names with commas between them for `beta`")
        if any(start >= end for start, end in pairwise([0, *self.splits])):
            raise ValueError("Expected `splits` to rise from 1")


def load_cases(*directories: str | Path) -> list[Case]:
    """The cases below these directories, each in order of name; by default, the bundled ones."""
    cases: dict[str, Case] = {}
    for directory in map(Path, directories or (BUNDLED,)):
        for name in _names(directory):
            if name in cases:
                raise CaseError(f"{directory / name}.sse: an earlier case has the name {name!r}")
            cases[name] = load_case(name, directory)
    return list(cases.values())


def load_case(name: str, directory: str | Path = BUNDLED) -> Case:
    """The case of this name, such as "text/two-blocks"."""
    stream_path, answer_path = _paths(name, directory)
    try:
        stream = stream_path.read_bytes()  # Not `read_text`, which would change line ends.
        written = _parse(answer_path.read_bytes())
    except OSError as error:
        raise CaseError(f"{error.filename}: {error.strerror}") from error
    except ValueError as error:
        raise CaseError(f"{answer_path}: {error}") from error
    try:
        sse = stream.decode()
    except UnicodeError as error:
        raise CaseError(f"{stream_path}: a stream must be saved as UTF-8: {error}") from error
    fields = msgspec.structs.asdict(written)
    fields["also_accept"] = tuple(
        Accepted(other.message, other.why) for other in written.also_accept
    )
    return Case(name=name, sse=sse, **fields)


def save_case(case: Case, directory: str | Path) -> Path:
    """Write the two files of a case below `directory`, and return the path of its stream."""
    others = [
        {"why": other.why}
        | ({"error": True} if other.message is None else {"message": other.message})
        for other in case.also_accept
    ]
    fields = {field: getattr(case, field) for field in _CaseFile.__struct_fields__}
    fields["also_accept"] = others
    unsaid: tuple[object, ...] = None, "", [], (), "ends"
    written = {field: value for field, value in fields.items() if value not in unsaid}
    text = json.dumps(written, indent=2, ensure_ascii=False) + "\n"
    stream_path, answer_path = _paths(case.name, directory)
    stream_path.parent.mkdir(parents=True, exist_ok=True)
    stream_path.write_bytes(case.stream)
    answer_path.write_bytes(text.encode(errors="backslashreplace"))  # Half a pair is escaped.
    return stream_path


def _parse(data: bytes) -> _CaseFile:
    document = parse_document(data)
    if isinstance(document, dict) and document.get("type") == "message":
        raise ValueError('this is a bare body; a case holds it as {"message": body}')
    return msgspec.convert(document, _CaseFile)


def _paths(name: str, directory: str | Path) -> tuple[Path, Path]:
    return Path(directory, f"{name}.sse"), Path(directory, f"{name}.json")


def _names(directory: Path) -> list[str]:
    if not directory.is_dir():
        raise CaseError(f"{directory}: there is no such directory")
    streams = directory.rglob("*.sse")
    names = sorted(path.relative_to(directory).with_suffix("").as_posix() for path in streams)
    if not names:
        raise CaseError(f"{directory}: holds no case, which is a NAME.sse beside a NAME.json")
    return names
