"""What a receiver of chunks does with them."""

from copy import deepcopy

from accumulator import StreamError
from accumulator.live import chunks
from tests.support import exact


def grown(value, growth):
    """`value` after a growth or a preview chunk, applied by its path and piece alone."""
    holder = root = {"input": value}
    *steps, last = "input", *growth.path
    for step in steps:
        holder = holder[step]
    if growth.appends:
        holder[last] += growth.piece
    elif isinstance(holder, list):
        assert last == len(holder)
        holder.append(deepcopy(growth.piece))
    else:
        holder[last] = deepcopy(growth.piece)
    return root["input"]


def until_failure(source, **options):
    """The chunks of a stream, and the error that ended them, if any."""
    seen = []
    try:
        seen.extend(chunks(source, **options))
    except StreamError as error:
        return seen, error
    return seen, None


def rebuilt(seen):
    """The content that the chunks show, in the form of `as_shown`."""
    content = {}
    for chunk in seen:
        if chunk.type in ("text", "thinking"):
            block = content.setdefault(chunk.index, {})
            block[chunk.type] = block.get(chunk.type, "") + chunk.text
        elif chunk.type == "citation":
            content.setdefault(chunk.index, {}).setdefault("citations", []).append(chunk.citation)
        elif chunk.type in ("tool-call-ready", "tool-call-error", "block"):
            assert chunk.index not in content
            fields = chunk.to_dict()
            call = {key: fields[key] for key in ("id", "name", "input", "raw") if key in fields}
            content[chunk.index] = fields.get("block", call)
        elif chunk.type == "withdrawn":
            content.pop(chunk.index, None)
            content = {at - (at > chunk.index): block for at, block in content.items()}
    return exact(content)


def as_shown(body, invalid_inputs):
    """What the chunks should have shown of this body, by place in its content."""
    content = {}
    for at, block in enumerate(body["content"]):
        if block["type"] in ("text", "thinking"):
            block = {key: block[key] for key in (block["type"], "citations") if block.get(key)}
        elif block["type"] == "tool_use":
            end = {"raw": invalid_inputs[at]} if at in invalid_inputs else {"input": block["input"]}
            block = {"id": block["id"], "name": block["name"]} | end
        if block:
            content[at] = block
    return exact(content)
