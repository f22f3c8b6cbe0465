"""Real traffic, and streams modelled on bug reports."""

import json

import pytest

from accumulator import FailedStream, InvalidStream, StreamError, accumulate, accumulate_all
from accumulator.reading.reader import Reader
from tests.support import (
    RECORDINGS,
    SHARED,
    chunked,
    exact,
    needs_shared,
    outcome,
    recorded,
    recording_rows,
    whole_recorded_streams,
)

pytestmark = needs_shared


def without_random_values(body):
    def masked(holder):
        drawn = {"id", "tool_use_id", "signature", "data"} & holder.keys()
        return holder | dict.fromkeys(drawn, "*")

    return masked(body) | {"content": [masked(block) for block in body["content"]]}


def test_every_pair_folds_to_its_recorded_body():
    pairs = recording_rows("pairs")
    assert len(pairs) == 116
    for pair in pairs:
        folded = accumulate(RECORDINGS / pair["stream"])
        body = json.loads((RECORDINGS / pair["body"]).read_bytes())
        assert exact(without_random_values(folded)) == exact(without_random_values(body)), pair


def test_every_single_message_folds_alike_in_chunks_of_any_size():
    paths = whole_recorded_streams()
    assert len(paths) == 688
    for number, path in enumerate(paths):
        body = accumulate(path)
        for size in 1 if number % 10 == 0 else 7, 61, 1000:
            assert accumulate(chunked(path.read_bytes(), size)) == body, (path, size)


def test_logs_fold_with_accumulate_all_and_the_spliced_retry_does_not():
    singles = set(whole_recorded_streams())
    rows = [row for row in recording_rows("manifest") if row["kind"] == "stream"]
    logs = [row for row in rows if RECORDINGS / row["file"] not in singles]
    assert len(logs) == 6
    for row in logs:
        path = RECORDINGS / row["file"]
        with pytest.raises(InvalidStream, match="accumulate_all"):
            accumulate(path)
        if "spliced" in path.name:
            with pytest.raises(InvalidStream):
                list(accumulate_all(path))
        else:
            assert len(list(accumulate_all(path))) == row["message_starts"]


def test_an_unstreamed_body_gives_itself():
    for path in recorded("body"):
        assert json.dumps(accumulate(path)) == json.dumps(json.loads(path.read_bytes())), path


def test_an_error_body_is_a_failed_stream():
    for path in recorded("error"):
        with pytest.raises(FailedStream) as caught:
            accumulate(path)
        assert caught.value.error == json.loads(path.read_bytes())["error"]


@pytest.mark.parametrize(
    "path", sorted(SHARED.glob("reported/streams/*.sse")), ids=lambda path: path.stem
)
def test_reported_stream(path):
    expected = json.loads(path.with_suffix(".json").read_bytes())
    assert outcome(chunked(path.read_bytes(), 1)) == outcome(path)
    reader = Reader()
    try:
        reader.feed(path.read_bytes())
        body = reader.finish()
    except StreamError as error:
        assert type(error).__name__ == f"{expected['outcome'].title()}Stream"
        blocks = error.partial["content"] if error.partial else []
        if "text" in expected:
            assert "".join(block.get("text", "") for block in blocks) == expected["text"]
    else:
        assert (expected["outcome"], exact(body)) == ("complete", exact(expected["message"]))
        invalid = {str(at): raw for at, raw in reader.accumulator.invalid_inputs.items()}
        assert invalid == expected.get("invalid_inputs", {})
