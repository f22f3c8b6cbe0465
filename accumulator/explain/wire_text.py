"""The text in which each event came. Nothing above the data, such as headers, is ever taken."""

from accumulator.explain.record import END, UNREADABLE, Step
from accumulator.wire.document import to_text

_LONGEST = 2000


def add_wire_text(steps: list[Step], data: bytes, data_format: str | None) -> None:
    if data_format not in ("sse", "lines"):
        return
    text = to_text(data, "replace")
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    first = 0
    for step in steps:
        last = len(lines) if step.name == END else step.line or first
        if data_format == "sse":
            fields = (line for line in lines[first:last] if line.startswith(("event:", "data:")))
            step.wire = "\n".join(fields)
        elif step.name == UNREADABLE:
            step.wire = "".join(lines[last - 1 : last])
        if len(step.wire) > _LONGEST:
            step.wire = step.wire[:_LONGEST] + "…"
        first = last
