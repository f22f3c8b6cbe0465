"""vcrpy itself records the required cases from our server, in each of its styles."""

import gzip
from functools import partial

import pytest
import yaml

from accumulator import accumulate_all
from accumulator.conformance import load_cases
from accumulator.reading.log_reader import LogReader
from accumulator.serve import ReplayServer, Reply
from tests.captures.support import ASK
from tests.support import exact

vcr = pytest.importorskip("vcr")
httpx2 = pytest.importorskip("httpx2")

pytestmark = pytest.mark.slow

CASES = [case for case in load_cases() if case.level == "required"]


class Style:
    """A serializer, as projects register one."""

    deserialize = staticmethod(yaml.safe_load)

    def __init__(self, **options):
        self.serialize = partial(yaml.dump, **{"Dumper": yaml.CDumper} | options)


STYLES = {
    "yaml": None,
    "json": None,
    "literal": Style(default_style="|", allow_unicode=True),
    "folded": Style(default_style=">", allow_unicode=True),
    "single": Style(default_style="'", allow_unicode=True, width=40),
    "double": Style(default_style='"'),
    "flow": Style(default_flow_style=True),
    "like_json": Style(default_flow_style=True, default_style='"'),
    "canonical": Style(canonical=True),
    "python": Style(Dumper=yaml.Dumper, sort_keys=False),
    "binary": None,
}


def gzipped(response):
    return response | {"body": {"string": gzip.compress(response["body"]["string"])}}


@pytest.mark.parametrize("style", STYLES)
def test_a_recorded_cassette_folds_as_the_served_streams_do(style, tmp_path):
    recorder = vcr.VCR(record_mode="all", serializer="yaml" if style == "binary" else style)
    if STYLES[style]:
        recorder.register_serializer(style, STYLES[style])
    options = {"before_record_response": gzipped} if style == "binary" else {}
    path = tmp_path / "cassette"
    with (
        ReplayServer([Reply(case.stream) for case in CASES]) as server,
        recorder.use_cassette(str(path), **options),
        httpx2.Client(base_url=server.base_url, trust_env=False) as client,
    ):
        for case in CASES:
            client.post(f"/v1/messages?{case.name}", json=ASK | {"stream": True})

    outcomes = list(LogReader().outcomes(path))
    assert len(outcomes) == len(CASES) > 100
    for case, outcome in zip(CASES, outcomes, strict=True):
        assert outcome.origin.content == case.stream, case.name
        assert exact(None if outcome.fault else outcome.message) == exact(case.message), case.name
    assert next(accumulate_all(path)) == CASES[0].message
