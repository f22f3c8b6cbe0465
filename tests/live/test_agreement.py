"""On any stream, the chunks show the body that the fold gives, or fail as the fold does."""

import random

from accumulator import StreamError
from accumulator.reading.reader import Reader
from accumulator.sources import pieces
from tests.live.support import as_shown, grown, rebuilt, unruly_stream, until_failure
from tests.support import (
    ROOT,
    SHARED,
    exact,
    needs_shared,
    whole_recorded_streams,
)


def check_agreement(source):
    """Returns whether the stream was complete."""
    seen, failure = until_failure(source, server_previews=True)
    reader = Reader()
    try:
        for piece in pieces(source):
            reader.feed(piece)
        body = reader.finish()
    except StreamError as error:
        assert (str(failure), failure.partial) == (str(error), error.partial), source
        assert "done" not in [chunk.type for chunk in seen]
        return False
    assert exact(seen[-1].message) == exact(body), source
    assert rebuilt(seen) == as_shown(body, reader.accumulator.invalid_inputs), source
    if any(chunk.type == "block" and chunk.block["type"] == "tool_use" for chunk in seen):
        codes = {deviation.code for deviation in reader.deviations}
        assert codes & {"missing_block_stop", "index_reused"} or body["stop_reason"] == "max_tokens"
    previews = {}
    for chunk in seen:
        if chunk.type == "tool-call-start":
            previews[chunk.id] = None
        elif chunk.type == "tool-call-preview":
            previews[chunk.id] = grown(previews[chunk.id], chunk)
        elif chunk.type == "tool-call-ready" and previews[chunk.id] is not None:
            assert exact(previews[chunk.id]) == exact(chunk.input), source
    return True


@needs_shared
def test_every_real_recording():
    assert sum(map(check_agreement, whole_recorded_streams())) == 688


@needs_shared
def test_every_reported_stream():
    assert sum(map(check_agreement, SHARED.glob("reported/streams/*.sse")))


def test_every_fixture():
    shown_whole = (
        p for p in ROOT.glob("fixtures/*/*.sse") if b'"replayed":true' not in p.read_bytes()
    )
    assert sum(map(check_agreement, shown_whole))


def test_unruly_streams():
    draw = random.Random(1)
    assert sum(check_agreement(unruly_stream(draw)) for _ in range(1500)) > 500
