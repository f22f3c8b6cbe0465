"""The rules that one message shows by itself: its shape, and that of each block."""

import json
from collections.abc import Callable, Collection
from typing import Any

from accumulator.fold.grammar import CALL_TYPES
from accumulator.fold.shapes import JSONObject
from accumulator.fold.values import SURROGATE
from accumulator.history.sending import attachments, rules, schema, wording
from accumulator.history.sending.findings import Findings, Part, Place, part, text_part
from accumulator.history.sending.schema import BLOCKS, THINKING, is_whitespace
from accumulator.history.turn import ROLES
from accumulator.wire.display import to_pointer

_TYPE_NAMES = {dict: "an object", list: "an array", str: "a string", bool: "a boolean"}
_OTHER_ROLES = {"ai": "assistant", "bot": "assistant", "model": "assistant", "developer": "system"}
_OTHER_CONTENT_KEYS = ("parts", "text", "message")
_KEYS_OF_WORDS = ("text", "value", "title", "context", "uri", "content", "resource")
_VOID_THINKING = {"type": "thinking"}  # In place of one whose text can no longer be as signed.


class BlockMender:
    """Gives `Part`s that the API takes, and never changes what it is given."""

    def __init__(
        self,
        findings: Findings,
        max_image_bytes: int = rules.MAX_IMAGE_BYTES,
        omitted: Collection[str] = (),
        takes_unsigned: bool = False,
    ) -> None:
        self._findings, self._max_image_bytes = findings, max_image_bytes
        self._omitted, self._takes_unsigned = omitted, takes_unsigned

    def message(self, given: Any, number: int) -> Part:
        """With a role and a list of blocks, which may be empty."""
        mend, at = self._findings.mend, (number,)
        if not isinstance(given, dict):
            mend(rules.TYPE, at, "made a user message of a value", "a message", "an object")
            given = {"role": "user", "content": _as_text(given)}
        message = part(encodable(given, at, self._findings), at)
        if (role := message.get("role")) not in ROLES:
            place = message.place("role") if "role" in message else at
            message["role"] = _OTHER_ROLES.get(str(role).lower(), "user")
            if str(role).lower() in ROLES:
                message["role"] = str(role).lower()
            mend(rules.ROLE, place, f"sent the role {role!r:.40} as {message['role']!r}")
            role = message["role"]
        for key in list(message) if len(message) > 2 or "content" not in message else ():
            if key in _OTHER_CONTENT_KEYS and message[key] and not message.get("content"):
                detail = f"sent {key!r} as the content"
                mend(rules.EXTRA_KEY, message.place(key), detail, "a message", key)
                message["content"] = message.pop(key)
            elif key not in ("role", "content", *(schema.SYSTEM_KEYS if role == "system" else ())):
                self._drop_key(message, key, "a message")
        content, place = message.get("content"), message.place("content")
        if content and isinstance(content, list):
            blocks = self._blocks(content, place, role)
        elif content and isinstance(content, str):
            blocks = [text_part(content, place)]
        elif schema.is_directive(message):
            blocks = []
        elif "content" not in message:
            self._findings.problem(rules.REQUIRED_KEY, at, "a message", "content")
            blocks = []
        elif isinstance(content, (str, list)):
            self._findings.problem(rules.EMPTY_MESSAGE, place)
            blocks = []
        else:
            mend(rules.TYPE, place, "made a list of the content", "content", "a string or an array")
            blocks = self._blocks([] if content is None else [content], place, role)
        message["content"] = without_blank(blocks, self._findings)
        return message

    def system_prompt(self, blocks: list[Any]) -> list[Part]:
        mended = self._blocks(blocks, (0, "system"), "system")
        return without_blank(mended, self._findings, "the system prompt")

    def _blocks(self, values: list[Any], at: Place, role: str) -> list[Part]:
        blocks, has_gap = [], False
        for position, value in enumerate(values):
            block = self._block(value, (*at, position), role)
            if block is None:
                has_gap |= isinstance(value, dict) and str(value.get("type")) in THINKING
            elif has_gap and block["type"] in THINKING:  # It must be an unbroken run.
                detail = "left out thinking, since that before it was"
                self._findings.change(rules.STALE_THINKING.change, at[0], detail)
                self._findings.alter(at[0])
            else:
                blocks.append(block)
        return blocks

    def _block(self, value: Any, at: Place, role: str) -> Part | None:
        if not (isinstance(value, dict) and isinstance(kind := value.get("type"), str)):
            wanted = "an object with a type"
            self._findings.mend(rules.TYPE, at, "sent a value as text", "a block", wanted)
            text = _as_text(value.get("text", value) if isinstance(value, dict) else value)
            return text_part(text, at) if text else None
        if value is _VOID_THINKING:
            return None
        block, shape = part(value, at), BLOCKS.get(kind)
        if self._omitted and to_pointer(at[1:]) in self._omitted:
            detail = f"left out the {kind} block at {to_pointer(at[1:])}: {wording.REFUSED}"
            self._findings.change("omitted", at[0], detail)
            return None if kind in THINKING else attachments.note(block, wording.REFUSED)
        if shape is None and not schema.is_never_sent(kind):
            return block
        if shape is None or role not in shape.roles:
            return self._misplaced(block, role)
        if kind in THINKING and self._takes_unsigned and not schema.is_signed(block):
            return block
        if kind in schema.ATTACHMENTS and "source" not in block and "data" in block:
            detail = "moved the data into a source"  # MCP has it beside the type.
            self._findings.mend(rules.REQUIRED_KEY, at, detail, f"the {kind}", "source")
            label = block.pop("mimeType", None) or block.pop("media_type", None)
            block["source"] = {"type": "base64", "media_type": label, "data": block.pop("data")}
        if not self._has_required_keys(block, shape):
            return self._stand_in(block, "it was malformed", role)
        if kind == "tool_result":
            self._result_content(block)
        for key, member in tuple(block.items()):
            if type(member) not in shape.keys.get(key, ()):
                self._drop_key(block, key, f"a {kind} block", shape.keys.get(key))
        own_rules = _OWN_RULES.get(kind)
        return own_rules(self, block, role) if own_rules else block

    def _drop_key(
        self, holder: Part, key: str, name: str, kinds: schema.Kinds | None = None
    ) -> None:
        del holder[key]
        at, detail = holder.place(key), f"left {key!r} out of {name}"
        if kinds:
            self._findings.mend(rules.TYPE, at, detail, repr(key), _or(kinds), change="refused_key")
        else:
            self._findings.mend(rules.EXTRA_KEY, at, detail, name, key)

    def _has_required_keys(self, block: Part, shape: schema.Shape) -> bool:
        """A key that can be made up is."""
        kind = block["type"]
        for key in shape.required:
            value = block.get(key)
            if type(value) in shape.keys[key] and (value != "" or key not in schema.NEVER_EMPTY):
                continue
            at = block.place(key) if key in block else block.at
            if key in block and value != "":
                self._findings.problem(rules.TYPE, at, repr(key), _or(shape.keys[key]))
            elif key == "signature":
                self._findings.problem(rules.UNSIGNED, at)
            else:
                self._findings.problem(rules.REQUIRED_KEY, at, f"a {kind} block", key)
            if kind in CALL_TYPES and key == "input":
                self._findings.change("tool_input", at[0], "made an object of a call's input")
                block[key] = {"INVALID_JSON": _as_text(value)} if value else {}
            elif kind in CALL_TYPES and key == "id" and not value:
                self._findings.change("tool_id", at[0], "gave an id to a call that had none")
                block[key] = "call"
            else:
                code = rules.UNSIGNED.change if kind in THINKING else rules.REQUIRED_KEY.change
                self._findings.change(code, at[0], f"left out a {kind} block that has no {key}")
                return False
        return True

    def _misplaced(self, block: Part, role: str) -> Part | None:
        kind = block["type"]
        at, name = block.at, f"a message of the {role}"
        if kind not in BLOCKS:
            at, name = block.place("type"), "a request"
        url = block.get("image_url")
        if role == "user" and isinstance(url := url.get("url") if type(url) is dict else url, str):
            self._findings.mend(rules.PLACE, at, f"made an image of a {kind} block", name, kind)
            image = {"type": "image", "source": {"type": "url", "url": url}}
            return self._block(image, block.at, role)
        stand_in = self._stand_in(block, "it could not be sent here", role)
        detail = (
            f"put text in place of the {kind} block" if stand_in else f"left out the {kind} block"
        )
        self._findings.mend(rules.PLACE, at, detail, name, kind)
        return stand_in

    def _stand_in(self, block: Part, reason: str, role: str) -> Part | None:
        """Text in place of a block. What the model had only thought or begun needs none."""
        kind = block["type"]
        if role == "assistant" and kind not in (*schema.RESULT_PARTS, "tool_result", "output_text"):
            return None
        words = _words(block)
        if not (kind.endswith("text") or block.get("text")):
            words.insert(0, wording.left_out(kind, reason))
        return text_part("\n".join(words), block.at) if words else None

    def _text(self, block: Part, role: str) -> Part | None:
        if not block["text"]:
            self._findings.mend(rules.EMPTY_TEXT, block.place("text"), "left out an empty text")
            return None
        if block.get("citations") and role != "assistant":
            self._drop_key(block, "citations", "text that is not the assistant's")
        elif block.get("citations"):
            given, block["citations"] = block["citations"], []
            for position, value in enumerate(given):
                at = block.place("citations", position)
                if not isinstance(value, dict):
                    self._findings.mend(rules.TYPE, at, "left it out", "a citation", "an object")
                    continue
                block["citations"].append(citation := part(value, at))
                if schema.RESPONSE_ONLY_CITATION_KEY in citation:
                    self._drop_key(citation, schema.RESPONSE_ONLY_CITATION_KEY, "a citation")
            if not block["citations"]:
                del block["citations"]
        return block

    def _call(self, block: Part, role: str) -> Part:
        if len(block["name"]) > rules.MAX_NAME:
            self._findings.mend(rules.LONG_NAME, block.place("name"), "cut a call's name short")
            block["name"] = block["name"][: rules.MAX_NAME]
        return block

    def _compaction(self, block: Part, role: str) -> Part | None:
        if block.get("content") != "":
            return block
        detail = "left out a compaction block whose summary is empty"
        self._findings.mend(rules.EMPTY_SUMMARY, block.place("content"), detail)
        return None

    def _attachment(self, block: Part, role: str) -> Part:
        block = attachments.mended(block, self._max_image_bytes, self._findings)
        return self._passages(block, role)

    def _passages(self, block: Part, role: str) -> Part:
        """A search result, and a document of the user's own making, hold blocks."""
        if (holder := schema.holder(block)) is None:
            return block
        at = block.place("content") if holder is block else block.place("source", "content")
        was_empty = not holder["content"]
        holder["content"] = self._blocks(holder["content"], at, role)
        if holder["content"]:
            return block
        if was_empty:
            self._findings.problem(rules.BAD_DATA, at, "it is empty")
        self._findings.change(rules.BAD_DATA.change, at[0], f"left out an empty {block['type']}")
        return attachments.note(block, "it is empty")

    def _result_content(self, result: Part) -> None:
        content, at = result.get("content"), result.place("content")
        if content is None or isinstance(content, str):
            return
        if not isinstance(content, list):
            self._findings.problem(rules.TYPE, at, "'content'", "a string or an array")
        elif unfit := [(n, one) for n, one in enumerate(content) if not schema.fits_in_result(one)]:
            for position, value in unfit:
                if isinstance(value, dict) and isinstance(value.get("type"), str):
                    self._findings.problem(rules.PLACE, (*at, position), "a result", value["type"])
                else:
                    self._findings.problem(rules.TYPE, (*at, position), "a block", "an object")
        else:
            blocks = self._blocks(content, at, "user")
            result["content"] = without_blank(blocks, self._findings, "a result")
            return
        detail = "wrote a result as JSON text, since no result may hold it as it was"
        self._findings.change("tool_result", at[0], detail)
        result["content"] = _as_text(content)

    def _result(self, result: Part, role: str) -> Part:
        mend = self._findings.mend
        if result.get("is_error") and not result.get("content"):
            at = result.place("content") if "content" in result else result.at
            mend(rules.EMPTY_ERROR, at, "gave a message to an error result that had none")
            result["content"] = wording.FAILED_SILENTLY
        if "status" in result and "is_error" in result:
            mend(rules.STATUS, result.place("status"), "kept one of status and is_error")
            del result["status" if result["is_error"] else "is_error"]
        for inner in schema.objects(result.get("content")):
            if (mark := inner.get("cache_control")) is not None:
                assert isinstance(inner, Part)
                detail = "moved a cache mark from inside a result onto it"
                mend(rules.MARK_PLACE, inner.place("cache_control"), detail, "inside a result")
                del inner["cache_control"]
                if isinstance(mark, dict):
                    result["cache_control"] = result.get("cache_control") or mark
        return result


_OWN_RULES: dict[str, Callable[[BlockMender, Part, str], Part | None]] = {
    "text": BlockMender._text,
    "image": BlockMender._attachment,
    "document": BlockMender._attachment,
    "search_result": BlockMender._passages,
    "tool_result": BlockMender._result,
    "compaction": BlockMender._compaction,
    **dict.fromkeys(CALL_TYPES, BlockMender._call),
}


def without_blank(blocks: list[Part], findings: Findings, name: str = "") -> list[Part]:
    """Whitespace is accepted beside any other block, but not alone."""
    if not all(map(is_whitespace, blocks)):
        return blocks
    rule = rules.BLANK_PART if name else rules.BLANK_MESSAGE
    for block in blocks:
        findings.mend(rule, block.place("text"), "left out text that holds no words", name)
    return []


def fit_to_be_last(message: Part, findings: Findings) -> None:
    """The model goes on from a last, assistant message, but not from thinking or whitespace."""
    blocks, is_in_thinking = message["content"], False
    while blocks:
        last = blocks[-1]
        # Thinking blocks that stand side by side stay or go together.
        is_in_thinking = last["type"] in (THINKING if is_in_thinking else ("thinking",))
        if is_in_thinking:
            findings.mend(rules.ENDING, last.at, "left out the thinking at the end", "thinking")
        elif last["type"] == "text" and last["text"][-1].isspace():
            at = last.place("text")
            findings.mend(rules.ENDING, at, "left out the whitespace at the end", "whitespace")
            last["text"] = last["text"].rstrip()
            if last["text"]:
                break
        else:
            break
        blocks.pop()


def encodable(value: Any, at: Place, findings: Findings) -> Any:
    """UTF-8 has no form for half of a surrogate pair, so no request can carry one."""
    members = [value]
    for member in members:  # ASCII is told at a glance, so an image's data is not read.
        if type(member) is dict:
            members += (*member, *member.values())
        elif type(member) is list:
            members += member
        elif type(member) is str and not member.isascii() and SURROGATE.search(member):
            detail = "sent U+FFFD for half of a surrogate pair"
            findings.change(rules.SURROGATE.change, at[0], detail)
            return _without_halves(value, at, findings)
    return value


def _without_halves(value: Any, at: Place, findings: Findings) -> Any:
    if isinstance(value, str) and SURROGATE.search(value):
        findings.problem(rules.SURROGATE, at)
        return SURROGATE.sub("\ufffd", value)
    if isinstance(value, list):
        return [_without_halves(one, (*at, n), findings) for n, one in enumerate(value)]
    if not isinstance(value, dict):
        return value
    mended: JSONObject = {}
    for key, member in value.items():
        key = _without_halves(key, at, findings)
        mended[key] = _without_halves(member, (*at, key), findings)
    if mended != value and len(at) == 3 and str(value.get("type")) in THINKING:
        return _VOID_THINKING
    return mended


def _words(block: JSONObject) -> list[str]:
    """The text that a block of any shape holds."""
    words = []
    for key in _KEYS_OF_WORDS:
        value = block.get(key)
        for one in value if isinstance(value, list) else [value]:
            words += _words(one) if isinstance(one, dict) and key != "text" else [_as_text(one)]
    return list(filter(None, words))


def _or(kinds: schema.Kinds) -> str:
    return " or ".join(_TYPE_NAMES.get(kind, "null") for kind in kinds)


def _as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)
