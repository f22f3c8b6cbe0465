"""A second opinion: the official SDK's beta accumulator, reading the same bytes by HTTP."""

import anthropic
import httpx2
from hypothesis import given
from hypothesis import strategies as st

from accumulator import accumulate
from accumulator.testing import legal_streams
from accumulator.testing.legal import overlappings
from accumulator.wire import to_sse
from tests.laws.settings import examples
from tests.support import exact


class Replay(httpx2.BaseTransport):
    chunks = ()

    def handle_request(self, request):
        headers = {"content-type": "text/event-stream"}
        return httpx2.Response(200, headers=headers, content=iter(self.chunks))


REPLAY = Replay()
CLIENT = anthropic.Anthropic(api_key="none", http_client=httpx2.Client(transport=REPLAY))


def assert_sdk_agrees(chunks):
    REPLAY.chunks = chunks
    with CLIENT.beta.messages.stream(model="model-a", max_tokens=1, messages=[]) as stream:
        theirs = stream.get_final_message().to_dict(mode="json", warnings=False)
    ours = accumulate(chunks)
    # The SDK writes these two nulls where the stream had nothing. Nothing else is excused.
    ours.setdefault("stop_details", None)
    for block in ours["content"]:
        if block["type"] == "compaction":
            block.setdefault("encrypted_content", None)
    assert exact(ours) == exact(theirs)


@examples(80)
@given(legal_streams(anthropic_only=True))
def test_the_sdk_agrees_on_what_anthropic_sends(stream):
    assert_sdk_agrees(stream.chunks)


@examples(30)
@given(legal_streams(anthropic_only=True), st.data())
def test_the_sdk_agrees_on_overlapping_blocks(stream, more):
    first, *middle, ending, last = (event for event in stream.events if event["type"] != "ping")
    assert_sdk_agrees([to_sse([first, *more.draw(overlappings(middle)), ending, last])])
