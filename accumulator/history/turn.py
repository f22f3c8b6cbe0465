"""A turn: one message exactly as it was said, and what is known about how it came to be."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime, timezone
from typing import Any, Literal, cast

import msgspec
from msgspec.structs import force_setattr, replace

from accumulator.fold.errors import InvalidStream
from accumulator.fold.shapes import JSONObject
from accumulator.fold.values import MAX_DEPTH, checked_copy, encode_json, parse_json

Status = Literal["complete", "interrupted", "running"]

FORMAT = 2  # Of the tables and of exported lines, which docs/history-format.md describes.

MAX_NAME_LENGTH = 500
_NOT_IN_NAME = re.compile("[\0\ud800-\udfff]")  # PostgreSQL's text cannot hold these.

ROLES = ("user", "assistant", "system")

# The fold allows a tool's input `MAX_DEPTH` levels; a request puts a few more around it.
TURN_DEPTH = MAX_DEPTH + 10

# The fields of a turn that may change once it is stored. Forks share a turn, but not these.
ANNOTATIONS = ("begun", "omitted", "summary")

CONTAINER = "/container"  # As an omission: the container is dead from this turn on.


class Fingerprint(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A digest of each part of a request. None means that the part is not known."""

    messages: str | None = None
    system: str | None = None
    tools: str | None = None
    quote: str | None = None  # Of the interrupted reply that the request ended by quoting.
    loaded: str | None = None  # Of the deferred tools that the messages referred to.


class Turn(msgspec.Struct, frozen=True, gc=False, omit_defaults=True, forbid_unknown_fields=True):
    """A request turn or a whole response body, with the notes kept beside it."""

    message: JSONObject
    status: Status = cast(Status, "")  # By default, what the message shows.
    number: int = 0  # Counted from 1 in its conversation; 0 until it is stored.
    created_at: str = ""  # ISO 8601, in UTC.
    prefix: Fingerprint | None = None  # Of the request that this turn answered.
    invalid_inputs: dict[int, str] = {}  # Raw text of cut or invalid tool input, by position.
    error: str | None = None  # Why the turn was interrupted.
    discarded: bool = False  # A failed attempt, which is never sent.
    begun: tuple[str, ...] = ()  # The ids of the calls that have been started.
    omitted: tuple[str, ...] = ()  # What the API has refused, as JSON Pointers into the message.
    summary: str | None = None  # It is sent in place of this turn and all before it.

    def __post_init__(self) -> None:
        if not self.status:  # A body without a stop reason is a snapshot, such as a `partial`.
            is_whole = self.message.get("stop_reason", True)
            force_setattr(self, "status", "complete" if is_whole else "interrupted")

    def to_json(self) -> str:
        """The turn as one line of JSON, with nothing left out."""
        return encode_json(as_object(self)).decode()

    @classmethod
    def from_json(cls, text: str | bytes | Mapping[str, Any]) -> "Turn":
        """The turn that `to_json` gave this for. It may have been parsed, as by a JSON column."""
        try:
            fields = text if isinstance(text, Mapping) else parse_json(text)
        except InvalidStream as error:
            raise ValueError(error.detail) from None
        turn = msgspec.convert(fields, cls, str_keys=True)
        return replace(turn, message=_with_blocks(plain(turn.message)))

    @property
    def role(self) -> str:
        """A gateway may leave the role out of a response."""
        if "stop_reason" in self.message:
            return "assistant"
        role: str = self.message.get("role", "")
        return role if role in ROLES else "assistant"

    @property
    def blocks(self) -> list[JSONObject]:
        return as_blocks(self.message.get("content"))


def notes_of(turn: Turn) -> JSONObject:
    """What is known of a turn beside its message, number and time, less what is as usual."""
    notes: JSONObject = msgspec.to_builtins(
        replace(turn, message={}, number=0, created_at=""), str_keys=True
    )
    del notes["message"]
    if turn.status == "complete":
        del notes["status"]
    return notes


def as_object(turn: Turn) -> JSONObject:
    place = {"number": turn.number, "status": turn.status, "created_at": turn.created_at}
    return place | notes_of(turn) | {"message": turn.message}


def now() -> str:
    """To the microsecond, so that it tells apart turns that are otherwise the same."""
    return datetime.now(timezone.utc).isoformat(timespec="microseconds").replace("+00:00", "Z")


def as_blocks(content: Any) -> list[JSONObject]:
    """Content as a list of blocks. A string is short for one text block."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def as_turn(value: Any) -> Turn:
    """A turn that shares nothing with this `Turn`, request turn or body."""
    if isinstance(value, Turn):
        status = "interrupted" if value.status == "running" else value.status
        return replace(value, message=_with_blocks(plain(value.message)), status=status)
    message = plain(value)
    if not isinstance(message, dict):
        raise ValueError(f"a turn must be an object with a role and content, not {message!r:.60}")
    if "stop_reason" not in message:
        if message.get("role") not in ROLES:
            found = message.get("role")
            raise ValueError(f"a turn's role must be user, assistant or system, not {found!r:.60}")
        if message.get("content") is None and message["role"] != "system":
            raise ValueError("a turn must have content")
    return Turn(_with_blocks(message))


def as_turns(values: Iterable[Any], *, copy: bool = True) -> list[Turn]:
    """Without `copy`, a `Turn` is taken as it is."""
    turns = []
    for number, value in enumerate(values, 1):
        try:
            turns.append(as_turn(value) if copy or not isinstance(value, Turn) else value)
        except ValueError as error:
            raise ValueError(f"turn {number}: {error}") from None
    return turns


def checked_name(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a conversation's name must be a string, not {type(name).__name__}")
    if not 0 < len(name) <= MAX_NAME_LENGTH or _NOT_IN_NAME.search(name):
        raise ValueError(
            f"a conversation's name must have 1 to {MAX_NAME_LENGTH} characters, without NUL or"
            f" half of a surrogate pair, unlike {name!r:.60}"
        )
    return name


def plain(value: Any) -> Any:
    """A copy as plain JSON values, with the SDK's objects as the dicts that they stand for."""
    try:
        return checked_copy(msgspec.to_builtins(value, enc_hook=_from_sdk), TURN_DEPTH)
    except InvalidStream as error:
        raise ValueError(error.detail) from None
    except RecursionError:
        raise ValueError(f"the value is nested more than {TURN_DEPTH} levels deep") from None


def _from_sdk(value: Any) -> Any:
    if hasattr(value, "model_fields_set"):
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
    if hasattr(value, "to_dict"):  # A tool.
        return value.to_dict()
    if hasattr(value, "keys"):
        return dict(value)
    raise ValueError(f"{value!r:.60} is not a JSON value")


def _with_blocks(message: JSONObject) -> JSONObject:
    blocks = as_blocks(message.get("content"))
    if not isinstance(blocks, list):
        raise ValueError(f"content must be a string or a list of blocks, not {blocks!r:.60}")
    for position, block in enumerate(blocks):
        if not (isinstance(block, dict) and isinstance(block.get("type"), str)):
            raise ValueError(f"block {position} must be an object with a type, not {block!r:.60}")
    return message
