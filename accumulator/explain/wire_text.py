"""The text in which each event came. Only lines that the decoder read are taken, never headers."""

from json import JSONDecodeError

from accumulator.explain.record import END, UNREADABLE, Step
from accumulator.fold.values import standard_decoder
from accumulator.wire.document import to_text
from accumulator.wire.sse import is_field


def add_wire_text(steps: list[Step], data: bytes, data_format: str | None) -> None:
    if data_format not in ("sse", "lines"):
        return
    lines = to_text(data, "replace").replace("\r\n", "\n").replace("\r", "\n").split("\n")
    first = 0
    for step in steps:
        last = len(lines) if step.name == END else step.line or first
        if data_format == "sse":
            step.wire = "\n".join(filter(is_field, lines[first:last]))
        elif step.name == UNREADABLE:
            step.wire = "".join(lines[last - 1 : last])
        first = last
    if (step := steps[-1]).wire and step.event is None:
        step.wire_error = (
            len(step.wire) if step.name == END else _first_error(step.wire, data_format)
        )


def _first_error(wire: str, data_format: str) -> int | None:
    """Where the text ceases to be JSON."""
    start = wire.find("data:") + len("data:") if data_format == "sse" else 0
    try:
        standard_decoder.decode(wire[start:].replace("\ndata:", "\n     "))
    except JSONDecodeError as error:
        return start + error.pos
    except (ValueError, RecursionError):
        pass
    return None
