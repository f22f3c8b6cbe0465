import json

import pytest

from accumulator import accumulate, to_sdk_message
from accumulator.history import check_history, check_request, repair_request
from accumulator.history.sending.schema import BLOCKS
from tests.history.support import (
    CITATION,
    IMAGE,
    assistant,
    found,
    result,
    search,
    thought,
    use,
    user,
    words,
)
from tests.support import RECORDINGS, SHARED, WEATHER, needs_shared, recording_rows

ASK = user("Where?")
MARK = {"cache_control": {"type": "ephemeral"}}
SYSTEM = {"role": "system", "content": "Be brief."}
OPTIONS = {"role": "system", "content": [], "output_config": {"effort": "low"}}
SUMMARY = {"type": "compaction", "content": "So far.", "signature": "c2ln"}


def places(messages):
    return [(one.pointer.removeprefix("/messages"), one.code) for one in check_history(messages)]


@needs_shared
def test_each_reported_history_is_judged_rightly():
    paths = sorted((SHARED / "reported/histories").glob("*.json"))
    assert paths
    for path in paths:
        case = json.loads(path.read_bytes())
        pointers = [problem.pointer for problem in check_history(case["messages"])]
        assert pointers == ([case["at"]] if case["error"] else []), path.name


@needs_shared
def test_no_complaint_about_turns_that_the_api_accepted():
    rows = recording_rows("echoes")
    assert len(rows) == 122
    for row in rows:
        echo = json.loads((RECORDINGS / row["echo"]).read_bytes())
        results = [result(block["id"]) for block in echo["content"] if block["type"] == "tool_use"]
        assert check_history([ASK, echo, user(*results)] if results else [ASK, echo]) == []
        assert check_history([ASK, echo, user(*results, words("Go on."))]) == []


ACCEPTED = {
    "consecutive user turns": [ASK, ASK],
    "results in two messages": [
        ASK,
        assistant(use("a"), use("b")),
        user(result("b")),
        user(result("a")),
    ],
    "text after results": [ASK, assistant(use()), user(result(), words("And?"))],
    "a result without content": [
        ASK,
        assistant(use()),
        user({"type": "tool_result", "tool_use_id": "toolu_1"}),
    ],
    "signed empty thinking": [ASK, assistant(thought(""), words("Here.")), ASK],
    "null citations": [ASK, assistant(words("Here.", citations=None)), ASK],
    "a paused turn last": [ASK, assistant(search())],
    "a paused turn that went on": [ASK, assistant(search()), assistant(found(), words("So.")), ASK],
    "a server call beside a client call": [ASK, assistant(search(), use()), user(result())],
    "its result in the next reply": [
        ASK,
        assistant(search(), use()),
        user(result()),
        assistant(found()),
        ASK,
    ],
    "an empty last assistant turn": [ASK, assistant()],
    "an unknown block": [ASK, assistant({"type": "hologram", "index": None}), ASK],
    "a system message": [ASK, {"role": "system", "content": "Be brief.", "clear_at": "never"}],
    "two system messages": [ASK, SYSTEM, SYSTEM, assistant(words("A")), ASK],
    "a system message after a search": [ASK, assistant(search(), found()), SYSTEM],
    "options anywhere": [OPTIONS, ASK, OPTIONS, ASK, assistant(words("A")), OPTIONS, ASK],
    "a summary first": [assistant(SUMMARY), ASK],
    "a failed compaction": [ASK, assistant({"type": "compaction", "content": None}), ASK],
    "a call that keeps running": [
        ASK,
        assistant(use()),
        user(result(status="running")),
        assistant(words("Waiting.")),
        user(result()),
    ],
    "whitespace beside text": [ASK, assistant(words("A"), words(" "), words("B")), ASK],
    "whitespace beside a call": [ASK, assistant(words("\n\n"), use()), user(result(), words(" "))],
    "whitespace beside an image": [user(IMAGE, words(" "))],
    "empty citations": [ASK, assistant(words("A", citations=[])), ASK],
    "four cache marks": [user(*[words("A", **MARK)] * 4)],
}


@pytest.mark.parametrize("name", ACCEPTED)
def test_accepted(name):
    assert places(ACCEPTED[name]) == []
    request = {"messages": ACCEPTED[name]}
    assert repair_request(request) == (request, [])


def answered(call, **fields):
    return [ASK, assistant(call), user(result(call["id"], **fields))]


REFUSED = {
    "no array": ({"role": "user"}, "", "wrong_type"),
    "no messages": ([], "", "no_messages"),
    "a string for a message": (["Hi"], "/0", "wrong_type"),
    "another API's role": ([{"role": "tool", "content": "x"}], "/0/role", "wrong_role"),
    "no role": ([{"content": "x"}], "/0", "wrong_role"),
    "no content": ([{"role": "user"}], "/0", "missing_key"),
    "null content": ([{"role": "user", "content": None}], "/0/content", "wrong_type"),
    "a key of the body": ([ASK, assistant(words("A")) | {"id": "m"}], "/1/id", "extra_key"),
    "a key that needs escapes": ([ASK | {"a/~": 1}], "/0/a~1~0", "extra_key"),
    "an empty turn": ([ASK, assistant(), ASK], "/1/content", "empty_content"),
    "an empty string": ([user("")], "/0/content", "empty_content"),
    "a blank string": ([user(" \n")], "/0/content", "blank_text"),
    "only whitespace": ([ASK, assistant(words("\n\n")), ASK], "/1/content/0/text", "blank_text"),
    "empty text": (
        [ASK, assistant(words(""), words("A")), ASK],
        "/1/content/0/text",
        "blank_text",
    ),
    "blank text in a result": (
        answered(use(), content=[words("")]),
        "/2/content/0/content/0/text",
        "blank_text",
    ),
    "a block without a type": ([user({"text": "A"})], "/0/content/0", "wrong_type"),
    "a leaked index": ([user(words("A", index=0))], "/0/content/0/index", "extra_key"),
    "parsed_output": (
        [ASK, assistant(words("A", parsed_output=None))],
        "/1/content/0/parsed_output",
        "extra_key",
    ),
    "a null caller": (answered(use(caller=None)), "/1/content/0/caller", "wrong_type"),
    "input as text": (answered(use(input="{}")), "/1/content/0/input", "wrong_type"),
    "an object for a result": (
        answered(use(), content={"a": 1}),
        "/2/content/0/content",
        "wrong_type",
    ),
    "an empty signature": (
        [ASK, assistant(thought(signature=""), words("A"))],
        "/1/content/0/signature",
        "unsigned_thinking",
    ),
    "a cache mark on thinking": (
        [ASK, assistant(thought() | MARK, words("A"))],
        "/1/content/0/cache_control",
        "extra_key",
    ),
    "a bad id": (answered(use("call:1")), "/1/content/0/id", "bad_tool_id"),
    "an id with a line end": (answered(use("a\n")), "/1/content/0/id", "bad_tool_id"),
    "an id that is not ASCII": (answered(use("å")), "/1/content/0/id", "bad_tool_id"),
    "an id used twice": (
        answered(use()) + answered(use())[1:],
        "/3/content/0/id",
        "duplicate_tool_id",
    ),
    "a call, last": ([ASK, assistant(use())], "/1/content/0", "unanswered_call"),
    "a call, then text": ([ASK, assistant(use()), ASK], "/1/content/0", "unanswered_call"),
    "a result without a call": ([user(result())], "/0/content/0", "stray_result"),
    "a result twice": (
        [ASK, assistant(use()), user(result(), result())],
        "/2/content/1",
        "duplicate_result",
    ),
    "a result for an older call": (
        [*answered(use()), assistant(words("A")), user(result())],
        "/4/content/0",
        "stray_result",
    ),
    "text before a result": (
        [ASK, assistant(use()), user(words("A"), result())],
        "/2/content/1",
        "result_not_first",
    ),
    "a message before a result": (
        [ASK, assistant(use()), ASK, user(result())],
        "/3/content/0",
        "result_not_first",
    ),
    "an empty error": (
        answered(use(), content="", is_error=True),
        "/2/content/0/content",
        "empty_content",
    ),
    "an image in an error": (
        answered(use(), content=[IMAGE], is_error=True),
        "/2/content/0/content/0",
        "misplaced_block",
    ),
    "a lost toolset": (answered(use(toolset_name="browser")), "/2/content/0", "missing_key"),
    "an abandoned pause": ([ASK, assistant(search()), ASK], "/1/content/0", "unanswered_call"),
    "text while a server call waits": (
        [ASK, assistant(search(), use()), user(result(), words("A"))],
        "/1/content/0",
        "unanswered_call",
    ),
    "a gateway's server id": (
        [ASK, assistant(search("call_1"), found("call_1")), ASK],
        "/1/content/0/id",
        "bad_tool_id",
    ),
    "a result in a result": (
        answered(use(), content=[result()]),
        "/2/content/0/content/0",
        "misplaced_block",
    ),
    "a system prompt first": ([SYSTEM, ASK], "/0", "system_place"),
    "a system message after a reply": ([ASK, assistant(words("A")), SYSTEM], "/2", "system_place"),
    "a system message before the user's": ([ASK, SYSTEM, ASK], "/1", "system_place"),
    "a server result alone": ([ASK, assistant(found()), ASK], "/1/content/0", "stray_result"),
    "a user's thinking": ([user(thought())], "/0/content/0", "misplaced_block"),
    "an assistant's document": (
        [ASK, assistant({"type": "document", "source": {}})],
        "/1/content/0",
        "misplaced_block",
    ),
    "a user's citations": (
        [user(words("A", citations=[CITATION]))],
        "/0/content/0/citations",
        "extra_key",
    ),
    "a citation's file": (
        [ASK, assistant(words("A", citations=[CITATION | {"file_id": None}]))],
        "/1/content/0/citations/0/file_id",
        "extra_key",
    ),
    "incomplete content": (
        [ASK, assistant({"type": "incomplete_text"})],
        "/1/content/0/type",
        "misplaced_block",
    ),
    "an empty summary": (
        [ASK, assistant({"type": "compaction", "content": ""})],
        "/1/content/0/content",
        "blank_text",
    ),
    "a signed summary after what it covers": (
        [ASK, assistant(SUMMARY), ASK],
        "/1/content/0",
        "misplaced_block",
    ),
    "thinking at the very end": ([ASK, assistant(thought())], "/1/content/0", "bad_ending"),
    "a space at the very end": (
        [ASK, assistant(words("It is "))],
        "/1/content/0/text",
        "bad_ending",
    ),
    "half a pair": ([user("\ud83d")], "/0/content", "lone_surrogate"),
    "five cache marks": (
        [user(*[words("A", **MARK)] * 5)],
        "/0/content/4/cache_control",
        "too_many_cache_marks",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    messages, pointer, code = REFUSED[name]
    assert places(messages) == [(pointer, code)]
    if isinstance(messages, list):
        mended, changes = repair_request({"messages": messages})
        assert changes
        assert check_request(mended) == []


def test_every_problem_is_named_in_the_order_of_its_place():
    messages = [ASK, assistant(use())] + [ASK, assistant(words("A"))] * 5 + [user("")]
    assert places(messages) == [
        ("/1/content/0", "unanswered_call"),
        ("/12/content", "empty_content"),
    ]


def test_the_sdks_blocks_are_checked_as_it_would_send_them():
    content = to_sdk_message(accumulate(WEATHER)).content
    answer = user(result(content[-1].id))
    assert places([ASK, {"role": "assistant", "content": content}, answer]) == []


def test_the_table_of_blocks_has_the_keys_of_the_sdks_request_types():
    from typing import get_args

    from anthropic.types.beta import BetaContentBlockParam
    from typing_extensions import get_type_hints, is_typeddict

    for param in filter(is_typeddict, get_args(BetaContentBlockParam)):
        hints = get_type_hints(param)
        [kind] = get_args(hints["type"])
        assert set(BLOCKS[kind].keys) == set(hints), kind
