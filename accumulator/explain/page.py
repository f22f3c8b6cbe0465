"""A trace as one page that needs nothing else. Its script applies edits; it knows no rules."""

import gzip
import json
from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from string import Template
from typing import Any

import msgspec

from accumulator.explain.record import Edit, Step, Trace
from accumulator.explain.sentences import RULES, SENTENCES
from accumulator.fold.values import encode_json
from accumulator.wire.display import json_text

_SCRIPTS = "values.js", "json_view.js", "timeline.js", "menus.js", "page.js"


def page(trace: Trace, title: str) -> str:
    """All that came from the stream is packed in base64, so none of it can be taken for HTML."""
    keys: dict[str, int] = {}
    steps = [_step(step, keys) for step in trace.steps]
    data = {
        "title": title,
        "ending": trace.ending,
        "rules": RULES,
        "sentences": SENTENCES,
        "printed": None if trace.message is None else json_text(trace.message) + "\n",
        "blocks": msgspec.to_builtins(trace.blocks),
        "steps": steps,
        "keys": list(keys),
    }
    style, script = _asset("page.css"), "\n".join(map(_asset, _SCRIPTS))
    return Template(_asset("page.html")).substitute(
        data=b64encode(gzip.compress(encode_json(data), compresslevel=6, mtime=0)).decode(),
        style=style,
        script=script,
        policy=f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}",
    )


def _step(step: Step, keys: dict[str, int]) -> dict[str, Any]:
    return {
        "isEvent": step.number is not None,
        "line": step.line,
        "name": step.name,
        "rule": step.rule,
        "block": step.block,
        "findings": [found._asdict() for found in step.findings],
        "wire": step.wire,
        "wireError": step.wire_error and len(step.wire[: step.wire_error].encode("utf-16-le")) // 2,
        "event": None if step.event is None else _exact(step.event),
        "changes": [_change(change, keys) for change in step.changes],
        "buffered": step.buffered,
        "previewChanges": [_change(change, keys) for change in step.preview_changes],
    }


def _change(change: Edit, keys: dict[str, int]) -> list[Any]:
    """A key may be long and in thousands of paths, so a path holds `[its place in keys]`."""
    path = [[keys.setdefault(at, len(keys))] if isinstance(at, str) else at for at in change.path]
    return [change.op, path, _exact(change.value)]


def _exact(value: Any, levels: int = 250) -> Any:
    """JavaScript would round large integers and move keys such as "1" to the front."""
    if isinstance(value, str):
        return value
    if not isinstance(value, (dict, list)):
        return {"literal": str(value) if type(value) is int else json.dumps(value)}
    if not levels:  # An event that was refused for its depth is shown too.
        return {"literal": "…"}
    if isinstance(value, list):
        return [_exact(member, levels - 1) for member in value]
    return {"members": [(key, _exact(member, levels - 1)) for key, member in value.items()]}


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
