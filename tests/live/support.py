"""What a receiver of chunks does with them, and streams to try it on."""

from copy import deepcopy

from accumulator import StreamError
from accumulator.live import chunks
from tests.support import block, call, delta, end, exact, start, stop, text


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
            if chunk.type == "block" and chunk.block["type"] == "tool_use":  # It was left open.
                fields = chunk.block
            call = {key: fields[key] for key in ("id", "name", "input", "raw") if key in fields}
            content[chunk.index] = fields.get("block", call)
        elif chunk.type == "withdrawn":
            content.pop(chunk.index, None)
            content = {at - (at > chunk.index): block for at, block in content.items()}
    return exact(content)


def as_shown(body, invalid_inputs):
    """What the chunks should have shown of this body, by place in its content."""
    content = {}
    for at, one in enumerate(body["content"]):
        shown = one
        if one["type"] in ("text", "thinking"):
            shown = {key: one[key] for key in (one["type"], "citations") if one.get(key)}
        elif one["type"] == "tool_use":
            last = {"raw": invalid_inputs[at]} if at in invalid_inputs else {"input": one["input"]}
            shown = {"id": one["id"], "name": one["name"]} | last
        if shown:
            content[at] = shown
    return exact(content)


def unruly_stream(draw):
    """Blocks that overlap, share an index, lose their stops or are withdrawn."""
    blocks = []
    for number in range(draw.randint(1, 4)):
        at, id = draw.choice([number, number, draw.randrange(4)]), f"toolu_{number}"
        cited = [block(at, "text", text="a"), delta(at, "citations_delta", citation={"n": 1})]
        *events, _ = draw.choice(
            [
                text(at, "a\ud83d", "\ude00", "b"),
                [*cited, delta(at, "new_delta", text="b"), stop(at)],
                call(at, id=id),
                call(at, '{"a":', '"b"}', id=id),
                call(at, '{"a":1,', id=id),
                call(at, "{}", id=id, kind="server_tool_use"),
                [block(at, "new"), delta(at, "input_json_delta", partial_json=""), stop(at)],
            ]
        )
        stops = [[stop(at)]] * 4 + [[], [stop(at)] * 2, [stop(at, incomplete=True)]]
        blocks.append(events + draw.choice(stops))
    events = [start()]
    while blocks := [rest for rest in blocks if rest]:
        events.append(draw.choice([blocks[0], draw.choice(blocks)]).pop(0))
    ending = end(draw.choice(["tool_use", "max_tokens"]))
    return events + draw.choice([ending, ending, ending[:1], ending[1:], [*ending, stop([])]])
