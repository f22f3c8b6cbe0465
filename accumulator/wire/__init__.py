"""Bytes in, events out. The decoders do no I/O, so a relay can feed them by itself.

`Decoder` recognises the format; the others read one format each.
"""

from accumulator.wire.base import MAX_EVENT_BYTES
from accumulator.wire.bedrock import BedrockDecoder
from accumulator.wire.decoder import Decoder
from accumulator.wire.encode import to_sse
from accumulator.wire.json_events import JSONArrayDecoder, JSONLinesDecoder
from accumulator.wire.sse import SSEDecoder

__all__ = [
    "MAX_EVENT_BYTES",
    "BedrockDecoder",
    "Decoder",
    "JSONArrayDecoder",
    "JSONLinesDecoder",
    "SSEDecoder",
    "to_sse",
]
