"""Whatever the API refuses, a conversation can go on."""

import anthropic
import pytest

from accumulator import FailedStream
from accumulator.conversation import ContextOverflow, TooManyRounds
from accumulator.history import History, check_request
from accumulator.history.sending import attachments, rules
from accumulator.serve import Reply
from tests.conversation.support import FAST, SEARCH, asks, says, use
from tests.conversation.test_tools import tool_that
from tests.history.support import IMAGE, found, reply, search, thought, user

YES = Reply.text("Yes.")
MISLABELLED = IMAGE | {"source": IMAGE["source"] | {"media_type": "image/jpeg"}}
BROKEN = IMAGE | {"source": IMAGE["source"] | {"data": "AA=="}}
MARK = {"type": "ephemeral"}


def test_a_prompt_is_stored_as_given_and_sent_mended(world, caplog):
    prompt = [says("Look:"), says(" "), says(""), MISLABELLED, BROKEN]
    chat = world.chat(YES, YES)
    chat.send(prompt)
    chat.send()
    assert world.turns()[0].blocks == prompt
    *kept, note = world.sent[1]["messages"][0]["content"]
    assert (kept, "was left out" in note["text"]) == ([says("Look:"), says(" "), IMAGE], True)
    assert ["left out the image" in line for line in caplog.messages] == [True]


def test_a_prompt_that_no_request_can_hold_is_not_stored(sync_world, monkeypatch):
    monkeypatch.setattr(rules, "SAFE_REQUEST_BYTES", 200_000)
    monkeypatch.setattr(rules, "MAX_REQUEST_BYTES", 200_000)
    with pytest.raises(ContextOverflow):
        sync_world.chat().send("a" * 200_000)
    assert sync_world.turns() == []


def test_the_rules_see_the_whole_request(sync_world):
    marked = [says("A") | {"cache_control": MARK}]
    theirs = reply(thought(), says("B"), model="MiniMax-M2")
    sync_world.history.extend("trip", [user(*marked), theirs])
    chat = sync_world.chat(YES, model="claude-sonnet-4-6", system=marked * 2, cache_control=MARK)
    chat.send(marked)
    assert [message["content"] for message in sync_world.sent[0]["messages"]] == [
        [says("A")],
        [says("B")],
        marked,
    ]


@pytest.mark.parametrize("budget", [None, 10**6])
def test_send_examines_no_image_twice_once_it_has_had_a_reply(sync_world, monkeypatch, budget):
    sync_world.history.extend("trip", [user(IMAGE), reply(says("A")), user(MISLABELLED)])
    sync_world.history.append("trip", reply(says("B")))
    chat = sync_world.chat(YES, YES, token_budget=budget)
    chat.send()
    sync_world.server._validates = False  # It would examine them itself.
    with monkeypatch.context() as patched:
        patched.delattr(attachments, "mended")
        chat.send()
    assert sync_world.sent[-1]["messages"][2]["content"] == [IMAGE]


# Refusals that no rule foresaw.


@pytest.mark.parametrize(
    ("refusal", "error"),
    [
        (Reply.error(400, "Could not process image"), anthropic.BadRequestError),
        (YES.fail("invalid_request_error", "Could not process image", events=0), FailedStream),
    ],
)
def test_a_refused_image_raises_once_and_can_be_restored(world, tmp_path, refusal, error):
    calls = Reply.message(use(name="act"))
    options = {"tools": [tool_that([says("See:"), IMAGE])]}
    with pytest.raises(error):
        world.chat(calls, refusal, YES, YES, **options).send([IMAGE])
    with History(tmp_path / "chat.db") as world.history:  # As another process.
        chat = world.chat(**options)
        chat.resume()
        assert "the API refused it" in world.last_results[0]["content"][1]["text"]
        assert world.sent[-1]["messages"][0]["content"] == [IMAGE]
        [change] = world.history.replay("trip").changes
        assert change[:2] == (3, "omitted")
        world.history.restore("trip", turn=change.turn)
        chat.send()
    assert world.sent[-1]["messages"][:3] == world.sent[1]["messages"]


def test_refused_thinking_goes_with_all_that_follows_it(sync_world):
    thinks = [Reply.message(thought(name), says("A")) for name in "abcd"]
    refusal = Reply.error(400, "messages.3.content.0: Invalid `signature` in `thinking` block")
    chat = sync_world.chat(*thinks[:3], refusal, thinks[3], YES)
    for _ in range(3):
        chat.send()
    with pytest.raises(anthropic.BadRequestError):
        chat.send()
    chat.resume()
    chat.send()
    firsts = [message["content"][0] for message in sync_world.sent[-1]["messages"][1::2]]
    assert firsts == [thought("a"), says("A"), says("A"), thought("d")]


def test_another_refusal_changes_nothing(sync_world):
    chat = sync_world.chat(Reply.error(400, "tools.0.input_schema.image: Field required"), YES)
    with pytest.raises(anthropic.BadRequestError):
        chat.send([IMAGE])
    chat.resume()
    assert sync_world.sent[0] == sync_world.sent[1]


def test_a_refusal_of_the_count_is_noted_too(sync_world):
    def count(request):
        is_bad = "base64" in str(request.body)
        return Reply.error(400, "Could not process image") if is_bad else 1

    sync_world.server.count_tokens = count
    chat = sync_world.chat(YES, token_budget=9)
    with pytest.raises(anthropic.BadRequestError):
        chat.send([IMAGE])
    assert sync_world.turns() == []
    sync_world.history.append("trip", user(IMAGE))
    with pytest.raises(anthropic.BadRequestError):
        chat.resume()
    assert chat.resume()["content"] == [says("Yes.")]


# Containers.

OLD = {"id": "container_1", "expires_at": "2020-01-01T00:00:00Z"}
BROKEN_SERVER = [Reply.error(500, headers=FAST)] * 3


@pytest.mark.parametrize(
    "errors",
    [
        [Reply.error(404, "Container not found: container_1")],
        [Reply.error(400, "container_1 has expired")],
        BROKEN_SERVER,
    ],
)
def test_a_dead_container_is_dropped_and_the_request_repeated(world, errors):
    skills = {"skills": []}
    chat = world.chat(Reply.message(says("A"), container=OLD), *errors, YES, YES, container=skills)
    for _ in range(3):
        chat.send()
    containers = [body["container"] for body in world.sent]
    assert containers == [skills, *[skills | {"id": "container_1"}] * len(errors), skills, skills]
    assert [change[:2] for change in world.history.replay("trip").changes] == [(3, "omitted")]


def test_code_that_waits_in_a_dead_container_goes_with_it(sync_world):
    code = use("srvtoolu_1", "code_execution", "server_tool_use")
    call = use(city="Oslo")
    caller = {"caller": {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}}
    waiting = Reply.message(code, call | caller, container=OLD)
    sync_world.chat(waiting, Reply.error(404, "Container not found"), YES).send()
    assert sync_world.sent[2]["messages"][1]["content"] == [call]
    assert sync_world.last_results[0]["content"] == "Snow in Oslo"


@pytest.mark.parametrize(("expires", "requests"), [("2020", 8), ("2999", 5)])
def test_an_outage_costs_no_container(sync_world, expires, requests):
    first = Reply.message(says("A"), container=OLD | {"expires_at": f"{expires}-01-01T00:00:00Z"})
    chat = sync_world.chat(first, *BROKEN_SERVER * (requests // 3), YES)
    chat.send()
    with pytest.raises(anthropic.InternalServerError):
        chat.send()
    chat.resume()
    assert (len(sync_world.sent), sync_world.sent[-1]["container"]) == (requests, "container_1")


def test_a_container_of_the_callers_own_is_not_dropped(sync_world):
    with pytest.raises(anthropic.NotFoundError):
        sync_world.chat(Reply.error(404, "Container not found"), container="mine").send()


# Resumption tokens.

OFFER = {"resumption": {"type": "available", "token": "tok_1"}}
EXPIRED = {
    "type": "invalid_request_error",
    "message": "Start a new turn.",
    "details": {"error_code": "resumption_token_unusable"},
}


def test_a_reply_that_a_token_resumes_goes_exactly(sync_world):
    blocks = [says("A"), says("\n"), says("So ")]
    chat = sync_world.chat(
        Reply.message(*blocks, stop_reason="max_tokens", stop_details=OFFER), YES
    )
    chat.send()
    chat.resume()
    last = sync_world.sent[1]
    assert (last["resumption"]["token"], last["messages"][-1]["content"]) == ("tok_1", blocks)


@pytest.mark.parametrize("cause", ["a change", "a summary", "expiry"])
def test_without_its_token_a_cut_reply_is_continued_in_words(sync_world, cause):
    blocks = [says("So"), *[says("")] * (cause == "a change")]
    refusals = [Reply({"type": "error", "error": EXPIRED}, status=400)] * (cause == "expiry")
    cut = Reply.message(*blocks, stop_reason="max_tokens", stop_details=OFFER)
    chat = sync_world.chat(cut, *refusals, YES)
    chat.send()
    if cause == "a summary":
        sync_world.history.compact("trip", "So far.")
    assert chat.resume()["content"] == [says("Yes.")]
    last = sync_world.sent[-1]
    assert (last["resumption"], last["messages"][-1]["role"]) == ({"type": "disabled"}, "user")


def test_a_refusal_is_not_resumed(sync_world):
    chat = sync_world.chat(Reply.message(says("So"), stop_reason="refusal", stop_details=OFFER))
    assert chat.send() == chat.resume()


# Long conversations.


@pytest.mark.parametrize(
    "overflow",
    [
        Reply.error(400, "prompt is too long"),
        Reply.message(says("So"), stop_reason="model_context_window_exceeded"),
        asks("c", stop_reason="model_context_window_exceeded"),
    ],
)
def test_after_an_overflow_a_summary_lets_the_turn_go_on_with_its_recent_work(world, overflow):
    chat = world.chat(asks("a"), asks("b"), overflow, YES)
    with pytest.raises(ContextOverflow):
        chat.send()
    world.history.compact("trip", "It snows in a.", through=3)
    assert chat.resume()["content"] == [says("Yes.")]
    summary, *recent = world.sent[-1]["messages"]
    assert "It snows in a." in summary["content"]
    assert (recent[:2], recent[-1]["role"]) == (world.sent[2]["messages"][3:], "user")
    assert world.runs == ["a", "b"]


def test_the_api_can_be_asked_for_a_summary_in_the_middle_of_a_turn_and_past_the_budget(sync_world):
    summary = {"type": "compaction", "content": "So far.", "signature": "c2ln"}
    sync_world.server.count_tokens = lambda request: len(request.body["messages"])
    replies = asks("a"), Reply.message(summary, stop_reason="compaction"), YES
    chat = sync_world.chat(*replies, token_budget=2)
    with pytest.raises(ContextOverflow):
        chat.send()
    assert chat.resume(compaction={"type": "summarize"})["content"] == [says("Yes.")]
    assert ["compaction" in body for body in sync_world.sent] == [False, True, False]


def test_a_summary_waits_for_a_paused_reply(sync_world):
    paused = Reply.message(says("Wait."), stop_reason="pause_turn")
    chat = sync_world.chat(paused, asks("a"), YES, max_rounds=1)
    with pytest.raises(TooManyRounds):
        chat.send()
    sync_world.chat().resume(compaction={"type": "summarize"})
    assert ["compaction" in body for body in sync_world.sent] == [False, False, True]


# The budget.


def test_only_what_count_tokens_takes_is_counted(world):
    advisor = {"type": "advisor_20260301", "name": "advisor", "model": "model-b"}
    deferred = {"name": "find", "input_schema": {"type": "object"}, "defer_loading": True}
    mcp = {"type": "mcp_toolset", "mcp_server_name": "pond"}
    tools = [world.weather, SEARCH, advisor, deferred, mcp]
    linked = {"type": "image", "source": {"type": "url", "url": "http://pond.invalid/a.png"}}
    chat = world.chat(
        Reply.message(thought(), says("A")),
        YES,
        tools=tools,
        token_budget=999,
        mcp_servers=[{"type": "url", "name": "pond", "url": "http://pond.invalid"}],
    )
    chat.send([linked, IMAGE])
    chat.send(tool_choice={"type": "tool", "name": "web_search"})
    count, create = (request.body for request in world.server.requests[2:])
    assert [tool["name"] for tool in count["tools"]] == ["weather", "advisor"]
    assert (sorted(count), check_request(count)) == (["messages", "model", "tools"], [])
    assert count["messages"][0]["content"][1] == IMAGE
    assert not any(word in str(count) for word in ("pond.invalid", "signature"))
    assert (len(create["tools"]), create["messages"][0]["content"]) == (5, [linked, IMAGE])
    assert create["messages"][1]["content"][0] == thought()


@pytest.mark.parametrize("tools", [[], [SEARCH]])
def test_a_linked_image_in_a_result_and_a_change_of_a_server_tool_are_not_counted(
    sync_world, tools
):
    linked = {"type": "image", "source": {"type": "file", "file_id": "file_1"}}
    answer = {"type": "tool_result", "tool_use_id": "toolu_1", "content": [says("See:"), linked]}
    sync_world.history.extend("trip", [user("Hello"), reply(use()), user(answer)])
    if tools:
        removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "web_search"}}
        sync_world.history.append("trip", {"role": "system", "content": [removal]})
    sync_world.chat(YES, tools=tools, token_budget=999).resume()
    count, create = (str(request.body) for request in sync_world.server.requests)
    assert ("See:" in count, "file_1" in count, "file_1" in create) == (True, False, True)


def test_the_budget_counts_what_the_last_reply_showed_to_be_uncounted(world):
    world.server.count_tokens = lambda request: 10 * len(request.body["messages"])
    linked = {"type": "document", "source": {"type": "file", "file_id": "file_1"}}
    usage = {"input_tokens": 5, "cache_read_input_tokens": 85, "output_tokens": 1}
    world.chat(Reply.message(says("A"), usage=usage), token_budget=100).send([linked])
    world.history.append("trip", user(linked))
    with pytest.raises(ContextOverflow, match="110 tokens"):
        world.chat(YES, token_budget=100).resume()
    world.history.compact("trip", "So far.", through=2)
    assert world.chat(token_budget=100).resume()["content"] == [says("Yes.")]


def test_the_usage_of_a_reply_that_searched_is_no_measure_of_its_request(sync_world):
    sync_world.server.count_tokens = lambda request: 10
    usage = {"input_tokens": 500, "output_tokens": 1}
    searched = Reply.message(search(), found(), says("A"), usage=usage)
    chat = sync_world.chat(searched, YES, tools=[SEARCH], token_budget=100)
    chat.send()
    assert chat.send()["content"] == [says("Yes.")]
