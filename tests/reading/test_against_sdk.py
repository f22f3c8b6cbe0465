"""On real traffic the fold agrees with the SDK's beta accumulator, but for the docs' list."""

import json
from collections import Counter

import anthropic
import httpx2

from accumulator import accumulate
from accumulator.wire import Decoder
from tests.support import exact, needs_shared, sse, whole_recorded_streams


def differences(ours, theirs, key=""):
    if isinstance(ours, dict) and isinstance(theirs, dict):
        yield from (f"adds {key}" for key in theirs.keys() - ours.keys())
        yield from (f"drops {key}" for key in ours.keys() - theirs.keys())
        for key in ours.keys() & theirs.keys():
            yield from differences(ours[key], theirs[key], key)
    elif isinstance(ours, list) and isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            yield from differences(*pair, key)
    elif exact(ours) != exact(theirs):
        yield f"changes {key}"


@needs_shared
def test_every_difference_from_the_sdk_is_a_listed_one():
    def answer(_):
        decoder = Decoder()
        events = [*decoder.feed(path.read_bytes()), *decoder.close()]
        return httpx2.Response(200, content=sse(events))

    http = httpx2.Client(transport=httpx2.MockTransport(answer))
    messages = anthropic.Anthropic(api_key="unused", http_client=http).beta.messages
    found = Counter()
    for path in whole_recorded_streams():
        with messages.stream(model="model-a", max_tokens=1, messages=[]) as stream:
            theirs = json.loads(stream.get_final_message().to_json(warnings=False))
        found.update(differences(accumulate(path), theirs))
    assert found == {
        "adds stop_details": 387,
        "adds stop_sequence": 2,
        "adds encrypted_content": 1,
        "adds lines_of_text": 1,  # Half of a value in a tool's input.
        # One stream from a gateway, whose message_delta has keys that the SDK does not copy.
        "drops context_management": 1,
        "drops cost": 1,
        "drops cost_details": 1,
        "drops is_byok": 1,
        "changes cache_creation": 1,
    }
