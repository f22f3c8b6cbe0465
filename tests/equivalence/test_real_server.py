"""The harness against llama.cpp, whose five faults are listed beside its requests."""

import json

import pytest

from tests.local_server import LOCAL_SERVER, local_server  # noqa: F401
from tests.support import invoke


@pytest.mark.slow
def test_13_requests_are_equal_and_each_fault_is_placed(local_server, tmp_path):  # noqa: F811
    requests = "--request", LOCAL_SERVER / "requests"
    live = invoke(
        "equivalence", "--base-url", local_server, *requests, "--record", tmp_path, "--json"
    )
    report = json.loads(live.stdout)
    assert live.exit_code == 1
    assert report["counts"] == {"equal": 13, "differs": 5, "inconclusive": 0, "error": 0}

    results = {result["name"]: result for result in report["results"]}
    fault = results["emoji_first"]["fault"]
    assert (fault["code"], fault["event_number"]) == ("no_message_start", 1)

    def only_difference(name):
        [found] = results[name]["differences"]
        return found["pointer"], found.get("stream"), found["body"]

    text = "/content/0/text"
    assert only_difference("unicode_cut") == (text, "café", "café ")
    assert only_difference("stop_prefix_cut") == (text, "The capital of", "The capital of France")
    pointer, continuation, whole = only_difference("prefill")
    assert (pointer, whole) == (text, "The capital" + continuation)
    pointer, absent, block = only_difference("tool_cut_in_name")
    assert (pointer, absent, block["type"]) == ("/content/0", None, "text")

    assert json.loads(invoke("diff", tmp_path, "--json").stdout)["results"] == report["results"]
