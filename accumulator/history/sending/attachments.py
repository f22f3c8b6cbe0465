"""Images and documents: what each must be, and which give way when a request holds too many."""

import re
from base64 import b64encode
from collections.abc import Callable
from copy import copy
from functools import cache
from importlib import import_module
from io import BytesIO
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes

import msgspec

from accumulator.history.sending import rules, wording
from accumulator.history.sending.findings import Findings, Part, Place, text_part
from accumulator.history.sending.rules import Rule
from accumulator.history.sending.schema import SOURCES

PDF, PLAIN_TEXT = "application/pdf", "text/plain"


class _Format(NamedTuple):
    opening: re.Pattern[bytes]
    ending: bytes  # A file without this may have been cut short.
    plugin: str  # Pillow's name for it.


_FORMATS = {
    "image/jpeg": _Format(re.compile(rb"\xff\xd8\xff"), b"\xff\xd9", "Jpeg"),
    "image/png": _Format(re.compile(rb"\x89PNG\r\n\x1a\n"), b"IEND", "Png"),
    "image/gif": _Format(re.compile(rb"GIF8[79]a"), b";", "Gif"),
    "image/webp": _Format(re.compile(rb"(?s)RIFF....WEBP"), b"", "WebP"),
}
_DATA_URL = re.compile(r"\s*data:([^,;]*)([^,]*),", re.IGNORECASE)
_TO_STANDARD = str.maketrans("-_", "+/", " \t\r\n=")


class _Unusable(Exception):
    """Its arguments are the rule, the path in the source, and the facts of the reason."""


def mended(block: Part, max_image_bytes: int, findings: Findings) -> Part:
    """The image or document, relabelled if need be; or else a note in its place."""
    try:
        _Source(block, findings).mend(max_image_bytes)
    except _Unusable as unusable:
        rule, path, *facts = unusable.args
        reason, at = rule.reason.format(*facts), block.place("source", *path)
        detail = f"left out the {block['type']}: {reason}"
        findings.mend(rule, at, detail, *facts, change=rules.BAD_DATA.change)
        return note(block, reason)
    return block


def note(block: Part, reason: str) -> Part:
    """What tells the model that a block was left out. It keeps its words and its cache mark."""
    lines = [wording.left_out(block["type"], reason), block.get("title"), block.get("context")]
    made = text_part("\n".join(one for one in lines if one and isinstance(one, str)), block.at)
    if isinstance(mark := block.get("cache_control"), dict):
        made["cache_control"] = mark
    return made


class _Source:
    def __init__(self, block: Part, findings: Findings) -> None:
        self._block, self._findings = block, findings
        self._source = block["source"] = dict(block["source"])

    def mend(self, max_image_bytes: int) -> None:
        source, kinds = self._source, SOURCES[self._block["type"]]
        if not isinstance(source.get("type"), str):
            kind = next((kind for kind, keys in kinds.items() if keys[0] in source), None)
            if kind is None:
                raise _Unusable(rules.REQUIRED_KEY, (), "the source", "type")
            self._mend(rules.REQUIRED_KEY, (), f"gave a source the type {kind}", "a source", "type")
            source["type"] = kind
        if (keys := kinds.get(source["type"])) is None:
            return  # It may be newer than our table.
        for key in [key for key in source if key not in ("type", *keys)]:
            self._mend(rules.EXTRA_KEY, (key,), f"left {key!r} out of a source", "a source", key)
            del source[key]
        key = keys[0]
        if key not in source:
            raise _Unusable(rules.REQUIRED_KEY, (), "the source", key)
        if key == "content" and isinstance(source[key], list):
            return
        if not isinstance(value := source[key], str):
            raise _Unusable(rules.TYPE, (key,), repr(key), "a string")
        if not value:
            raise _Unusable(rules.BAD_DATA, (key,), "it is empty")
        if source["type"] == "text":
            self._check_size(value, rules.SAFE_REQUEST_BYTES)
            self._label(PLAIN_TEXT, (PLAIN_TEXT,))
        elif source["type"] == "base64" or (key == "url" and _DATA_URL.match(value)):
            self._mend_data(key, max_image_bytes)

    def _mend_data(self, key: str, max_image_bytes: int) -> None:
        block, source = self._block, self._source
        is_image, is_url = block["type"] == "image", key == "url"
        data, raw = self._decoded(key)
        labels = tuple(_FORMATS) if is_image else (PDF,)
        found, text = _media_type(raw), None
        if found in _FORMATS:
            self._check_size(data, max_image_bytes, key)
            block.side = _longer_side(raw, found, key)
        elif found or ((text := _text_of(raw)) and (not is_image or "<svg" in text)):
            self._check_size(data, rules.SAFE_REQUEST_BYTES, key)
        elif is_url or source.get("media_type") in (*labels, None):
            wanted = "JPEG, PNG, GIF or WebP image" if is_image else "PDF"
            raise _Unusable(rules.BAD_DATA, (key,), f"its data is no {wanted}")
        else:
            raise _Unusable(rules.MEDIA_TYPE, ("media_type",), " or ".join(labels))
        if is_url:
            block["source"] = self._source = source = {"type": "base64", "media_type": found}
        source["data"] = data
        self._label(found or PLAIN_TEXT, labels, is_listed=is_url)
        if not found:
            source.update(type="text", data=text)
        if found in _FORMATS and not is_image and (block.get("title") or block.get("context")):
            # An image has no place for these words, but a document may hold an image.
            block["source"] = {"type": "content", "content": [{"type": "image", "source": source}]}
        elif is_image != (found in _FORMATS):
            for other in block.keys() - {"source", "cache_control"}:
                del block[other]
            block["type"] = "document" if is_image else "image"

    def _decoded(self, key: str) -> tuple[str, bytes]:
        """The data as base64 that the API takes, and as bytes."""
        data = self._source[key]
        if url := _DATA_URL.match(data):
            self._mend(rules.DATA_URL, (key,), "took the data out of its data: URL")
            data = data[url.end() :]
            if "base64" not in url[2].lower():
                data = b64encode(unquote_to_bytes(data)).decode()
        if (raw := _from_base64(data)) is None:
            data = data.translate(_TO_STANDARD)
            data += "=" * (-len(data) % 4)
            if (raw := _from_base64(data)) is None:
                raise _Unusable(rules.BAD_DATA, (key,), "its data is not base64")
            if raw:
                self._mend(rules.LOOSE_BASE64, (key,), "wrote the data as standard base64")
        if not raw:
            raise _Unusable(rules.BAD_DATA, (key,), "it is empty")
        return data, raw

    def _label(self, found: str, labels: tuple[str, ...], is_listed: bool = False) -> None:
        label, self._source["media_type"] = self._source.get("media_type"), found
        if is_listed or (label == found and found in labels):
            return
        detail = f"sent the {self._block['type']} as {found}"
        if label in labels:
            self._mend(rules.MISLABELLED, ("media_type",), detail, found, label)
        else:
            path = () if label is None else ("media_type",)
            self._mend(rules.MEDIA_TYPE, path, detail, " or ".join(labels))

    def _check_size(self, data: str, most: int, key: str = "data") -> None:
        if len(data) > most:
            raise _Unusable(rules.DATA_SIZE, (key,), len(data), most)

    def _mend(self, rule: Rule, path: tuple[str, ...], detail: str, *facts: object) -> None:
        self._findings.mend(rule, self._block.place("source", *path), detail, *facts)


def _from_base64(data: str) -> bytes | None:
    try:
        return msgspec.convert(data, bytes)  # Strict, and three times as fast as `base64`.
    except ValueError:
        return None


def _media_type(raw: bytes) -> str | None:
    image = next((name for name, form in _FORMATS.items() if form.opening.match(raw)), None)
    return image or (PDF if b"%PDF-" in raw[:1024] else None)


def _text_of(raw: bytes) -> str | None:
    try:
        return None if b"\0" in raw else raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return None


@cache
def _reader(plugin: str) -> Any:
    """Not `Image.open`, which warns of, or refuses, the very images that are to be measured."""
    return getattr(import_module(f"PIL.{plugin}ImagePlugin"), f"{plugin}ImageFile")


def _longer_side(raw: bytes, media_type: str, key: str) -> int:
    form = _FORMATS[media_type]
    reader = _reader(form.plugin)
    try:
        image = reader(BytesIO(raw))
    except Exception:  # Pillow raises many kinds.
        raise _Unusable(rules.BAD_DATA, (key,), "its data is damaged") from None
    if (side := int(max(image.size))) > rules.MAX_SIDE:
        raise _Unusable(rules.IMAGE_SIDE, (key,), *image.size)
    if raw.rfind(form.ending) < 0:
        try:
            image.load()
        except Exception:
            raise _Unusable(rules.CUT_IMAGE, (key,)) from None
    return side


class Attached(NamedTuple):
    at: Place
    run: int  # Of the outbox.
    size: int
    is_image: bool
    is_large: bool  # Too large for a request of many images.


class Ledger:
    """The attachments that are being sent, oldest first.

    When a limit is passed, they give way until half of it is free. So the prompt cache is
    lost once in many turns. Those that the model has not yet seen go only if they must.
    """

    def __init__(self) -> None:
        self.attached: list[Attached] = []
        self._images = self._large = 0

    def copy(self) -> "Ledger":
        twin = copy(self)
        twin.attached = self.attached.copy()
        return twin

    def add(self, block: Part, run: int) -> None:
        data, is_image = block["source"].get("data"), block["type"] == "image"
        if is_image or isinstance(data, str):
            size = len(data) if isinstance(data, str) else 0
            is_large = getattr(block, "side", 0) > rules.MAX_SIDE_OF_MANY
            self.attached.append(Attached(block.at, run, size, is_image, is_large))
            self._images += is_image
            self._large += is_large

    def fits(self, size: int, room: int, max_images: int) -> bool:
        return size <= room and self._images <= (rules.MANY_IMAGES if self._large else max_images)

    def giving_way(
        self, size: int, room: int, max_images: int, last_reply: int, findings: Findings
    ) -> tuple[list[Attached], str]:
        """Those that must go for the first limit that is passed, and why.

        `last_reply` is the number of its turn. The model has seen what came before it.
        """

        def oldest(among: list[Attached], total: int, most: int, weight: _Weight) -> list[Attached]:
            going = []
            for one in among:
                if total <= (most if one.at[0] > last_reply else most // 2):
                    break
                going.append(one)
                total -= weight(one)
            return going

        if self.fits(size, room, max_images):
            return [], ""
        images = [one for one in self.attached if one.is_image]
        if self._large and len(images) > rules.MANY_IMAGES:
            large = [one for one in images if one.is_large]
            for one in large:
                findings.problem(rules.SIDE_OF_MANY, (*one.at, "source", "data"))
            going = oldest(images, len(images), rules.MANY_IMAGES, lambda _: 1)
            costs_the_same = (large[-1].at[0] > last_reply) <= (going[-1].at[0] > last_reply)
            if costs_the_same and len(large) <= len(going):
                going = large
            reason = rules.SIDE_OF_MANY.reason
        elif len(images) > max_images:
            findings.problem(rules.IMAGE_COUNT, images[max_images].at, max_images)
            going = oldest(images, len(images), max_images, lambda _: 1)
            reason = rules.IMAGE_COUNT.reason.format(max_images)
        else:
            heavy = [one for one in self.attached if one.size > _NOTE_BYTES]
            going = oldest(heavy, size, room, lambda one: one.size - _NOTE_BYTES)
            reason = rules.REQUEST_SIZE.reason
        gone = {one.at for one in going}
        self.attached = [one for one in self.attached if one.at not in gone]
        self._images -= sum(one.is_image for one in going)
        self._large -= sum(one.is_large for one in going)
        return going, reason


_Weight = Callable[[Attached], int]
_NOTE_BYTES = 100
