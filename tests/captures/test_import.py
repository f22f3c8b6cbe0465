"""`history import` and `history check` take the conversations of a capture."""

import gzip
import json

import pytest

from accumulator.history import History, Turn, check_request
from tests.captures.support import (
    ASK,
    CAPTURES,
    COOKIE,
    KEY,
    ROWS,
    URL,
    assistant,
    body,
    cassette,
    events,
    interaction,
    json_lines,
    needs_captures,
    result,
    stream,
    transcript,
    use,
    user,
    words,
)
from tests.support import call, end, error, invoke, message, sse, start, text

LOGS = [row for row in ROWS if "results" in row]


@pytest.fixture
def history(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with History("chat.db") as history:
        yield history


def imported(data, *more, exit_code=0):
    done = invoke("history", "import", "chat.db", "--into", "c", *more, input=data)
    assert done.exit_code == exit_code, done.output
    return done.output


def gist(messages):
    """Each message as its texts, call ids and results."""
    return [
        message["content"]
        if isinstance(message["content"], str)
        else "+".join(
            one.get("text") or one.get("id") or one["content"] for one in message["content"]
        )
        for message in messages
    ]


def stored(history, name="c"):
    return gist(turn.message for turn in history.turns(name))


def results_in(messages):
    blocks = [
        one for said in messages if isinstance(said["content"], list) for one in said["content"]
    ]
    return {one["tool_use_id"]: bool(one.get("is_error")) for one in blocks if "tool_use_id" in one}


@needs_captures
@pytest.mark.parametrize("row", LOGS, ids=lambda row: row["file"][-30:])
def test_a_real_log_can_be_continued(row, history):
    imported(None, CAPTURES / row["file"])
    history.append("c", {"role": "user", "content": "Go on."})
    request = history.request("c", model="model-a", max_tokens=9)
    assert [problem for problem in check_request(request) if problem.certain] == []
    assert results_in(request["messages"]) == row["results"]
    assert history.replay("c").changes == []
    assert history.usage()["output_tokens"] == sum(one["output_tokens"] for one in row["messages"])
    turns = history.turns("c")
    assert {Turn.from_json(turn.to_json()).status for turn in turns} == {"complete"}
    assert invoke("history", "show", "chat.db", "c").exit_code == 0
    assert invoke("history", "check", CAPTURES / row["file"]).stdout.endswith(": ok\n")


PARALLEL = [
    user("Go", uuid="go", timestamp="2027-01-02T10:00:00.5Z"),
    assistant("a", use("t1"), uuid="a1"),
    assistant("a", use("t2"), tokens=30, uuid="a2"),
    user(result("t2", is_error=True)),
    user(result("t1"), parentUuid="a1"),
    assistant("b", words("Done"), uuid="b"),
]


def test_results_on_both_sides_of_a_fork_answer_their_reply(history):
    imported(transcript(*PARALLEL))
    assert stored(history) == ["Go", "t1+t2", "of t2+of t1", "Done"]
    assert results_in(history.messages("c")) == {"t1": False, "t2": True}
    assert history.usage("c") == {"input_tokens": 200, "output_tokens": 31}
    assert history.turns("c")[0].created_at == "2027-01-02T10:00:00.500000Z"


def test_the_branch_that_was_written_last_counts(history):
    went_back = [
        user("Wrong"),
        assistant("c", use("t3")),
        user(result("t3")),
        user("Right", parentUuid="b"),
        assistant("d", words("Yes")),
        assistant("e", words("No response requested."), model="<synthetic>"),
    ]
    report = json.loads(imported(transcript(*PARALLEL, *went_back), "--json"))
    assert stored(history)[3:] == ["Done", "Right", "Yes"]
    assert report["left_aside"]["-"] == {
        "replies on other branches": 1,
        "prompts on other branches": 1,
        "Claude Code's own messages": 1,
    }


def test_a_user_may_go_back_to_the_very_start(history):
    said = imported(
        transcript(*PARALLEL, user("Anew", parentUuid=None), assistant("c", words("Hi")))
    )
    assert (stored(history), "replies on other branches (2)" in said) == (["Anew", "Hi"], True)


@pytest.mark.parametrize("parent", ["lost", "line-7"])
def test_a_broken_link_loses_nothing(history, parent):
    imported(transcript(*PARALLEL, user("More", parentUuid=parent), assistant("c", words("Hi"))))
    assert stored(history) == ["Go", "t1+t2", "of t2+of t1", "Done", "More", "Hi"]


def test_a_late_result_is_no_end_of_a_branch(history):
    late = [*PARALLEL[:4], assistant("b", words("Done")), PARALLEL[4]]
    imported(transcript(*late))
    assert stored(history) == ["Go", "t1+t2", "of t2+of t1", "Done"]


def test_lines_that_are_written_again_are_stored_once(history):
    again = [line | {"uuid": f"again-{n}"} for n, line in enumerate(PARALLEL)]
    again[0]["parentUuid"], again[4]["parentUuid"] = None, "again-1"
    lines = [line | {"timestamp": str(n % 6)} for n, line in enumerate(PARALLEL + again)]
    imported(transcript(*lines))
    assert stored(history) == ["Go", "t1+t2", "of t2+of t1", "Done"]


def test_an_id_that_a_gateway_uses_again_gets_its_own_result(history):
    second = [assistant("b", use("t")), user(result("t", content="second"))]
    imported(transcript(user("Go"), assistant("a", use("t")), user(result("t")), *second))
    assert stored(history) == ["Go", "t", "of t", "t", "second"]


def test_a_prompt_that_was_typed_during_a_turn_is_kept(history):
    typed = {"type": "attachment", "attachment": {"type": "queued_command", "prompt": "Hurry"}}
    imported(transcript(*PARALLEL[:5], typed, PARALLEL[5]))
    assert stored(history)[2:] == ["of t2+of t1", "Hurry", "Done"]


SUMMARY = "This session is being continued from a previous conversation."


def compacted(before, form, kept=None):
    after = [user("More"), assistant("c", words("Hi"))]
    boundary = {"type": "system", "subtype": "compact_boundary"}
    if form == "stream-json":
        boundary["compact_metadata"] = {"preserved_segment": {"head_uuid": kept}}
        lines = [*before, boundary, user(words(SUMMARY)), *after]
        return json_lines(*(line | {"session_id": "s", "parentUuid": ""} for line in lines))
    summary = user(SUMMARY, isCompactSummary=True)
    if form == "no boundary":
        return transcript(*before, summary | {"parentUuid": None}, *after)
    boundary |= {"parentUuid": None, "logicalParentUuid": "b"}
    boundary["compactMetadata"] = {"preservedSegment": {"headUuid": kept}}
    return transcript(*before, boundary, summary, *after)


@pytest.mark.parametrize("form", ["transcript", "stream-json"])
@pytest.mark.parametrize(
    ("kept", "order"), [(None, ["Done", SUMMARY]), ("b", [SUMMARY, "Done"])], ids=["all", "most"]
)
def test_a_summary_is_sent_in_place_of_a_long_conversation(history, form, kept, order):
    long = "Go" * 150_000
    said = imported(compacted([user(long, uuid="go"), *PARALLEL[1:]], form, kept))
    assert stored(history) == [long, "t1+t2", "of t2+of t1", *order, "More", "Hi"]
    first, *rest = gist(history.messages("c"))
    assert SUMMARY in first
    assert rest == [*order[order.index(SUMMARY) + 1 :], "More", "Hi"]
    assert f"sent as a summary ({3 if kept else 4})" in said


@pytest.mark.parametrize("form", ["transcript", "stream-json", "no boundary"])
def test_a_short_conversation_keeps_its_results_beside_its_summary(history, form):
    assert "left aside" not in imported(compacted(PARALLEL, form))
    sent = gist(history.messages("c"))
    assert sent == ["Go", "t1+t2", "of t2+of t1", "Done", SUMMARY, "More", "Hi"]


def test_a_prompt_that_reads_like_a_summary_is_none(history):
    imported(transcript(user("Go" * 150_000), assistant("a", words("Yes")), user(SUMMARY)))
    assert len(history.messages("c")) == 3


def test_a_call_that_ran_before_its_stream_broke_keeps_its_result(history):
    """Claude Code runs a call as soon as it is whole, and goes on from it."""
    ran, cut = call(0, "{}", id="t1"), call(1, '{"pa', id="t2")[:-1]
    log = json_lines(
        *events([start(id="a"), *ran]),
        assistant("a", use("t1")),
        user(result("t1")),
        *events([*cut, {"type": "message_stop"}, start(id="b"), *text(0, "Done"), *end()]),
    )
    history.append("c", {"role": "user", "content": "Go"})
    imported(log, exit_code=3)
    assert gist(history.messages("c")) == ["Go", "t1", "of t1", "Done"]
    assert "unanswered_call" not in invoke("history", "check", input=log).output


@pytest.mark.parametrize(
    ("reply", "following", "status"),
    [
        ({}, user("Next"), "complete"),
        ({}, user(words("[Request interrupted by user]")), "interrupted"),
        ({"stop_reason": "end_turn"}, user("[Request interrupted by user]"), "complete"),
        ({"isAbortedMidStream": True}, user("Next"), "interrupted"),
        (
            {},
            assistant("e", words("529"), model="<synthetic>", isApiErrorMessage=True),
            "interrupted",
        ),
    ],
)
def test_a_reply_is_complete_unless_the_log_shows_that_it_was_cut(
    history, reply, following, status
):
    imported(transcript(user("Go"), assistant("a", words("Yes"), **reply), following))
    exported = invoke("history", "export", "chat.db").stdout
    invoke("history", "import", "copy.db", input=exported)
    with History("copy.db") as copy:
        assert history.turns("c")[1].status == copy.turns("c")[1].status == status


def test_a_call_that_the_user_refused_was_whole(history):
    refusal = [user(result("t", is_error=True)), user("[Request interrupted by user for tool use]")]
    imported(transcript(user("Go"), assistant("a", use("t")), *refusal))
    assert history.replay("c").changes == []


def test_lines_that_were_taken_back_are_left_out(history):
    lines = [assistant("a", words("No"), uuid="a"), assistant("b", words("Yes"), supersedes=["a"])]
    imported(transcript(user("Go"), *lines))
    assert stored(history) == ["Go", "Yes"]


def test_stream_json_goes_after_its_prompt_and_without_a_retried_attempt(history):
    history.append("c", {"role": "user", "content": "Go"})
    lost = events([start(id="lost"), *text(0, "lost")])
    log = json_lines(*lost, {"type": "system", "subtype": "api_retry"}, *PARALLEL[1:4])
    log = log.replace(b"parentUuid", b"other")
    assert "attempts that were retried (1)" in imported(log)
    assert "added 0 turns" in imported(log)
    assert stored(history) == ["Go", "t1+t2", "of t2"]


def test_a_cut_log_is_stored_as_far_as_it_goes(history):
    assert "ended inside a line (line 6)" in imported(
        transcript(*PARALLEL)[:-150], exit_code=3
    ).replace("event 1, ", "")
    assert stored(history) == ["Go", "t1+t2", "of t2+of t1"]


def test_sub_agents_are_conversations_of_their_own(history, tmp_path):
    side = {"isSidechain": True}
    inline = [user("Sub", parentUuid=None, uuid="s", **side), assistant("s", words("Ok"), **side)]
    (tmp_path / "main.jsonl").write_bytes(transcript(*PARALLEL[:3], *inline, PARALLEL[4]))
    own = [line | {"agentId": "x"} for line in inline]
    (tmp_path / "agent-x.jsonl.gz").write_bytes(gzip.compress(transcript(*own)))
    imported(None, "agent-x.jsonl.gz", "main.jsonl")
    invoke("history", "import", "chat.db", "agent-x.jsonl.gz")
    assert {one.name: stored(history, one.name) for one in history.conversations()} == {
        "c": ["Go", "t1+t2", "of t1"],
        "c/agent-s": ["Sub", "Ok"],
        "c/agent-x": ["Sub", "Ok"],
        "agent-x": ["Sub", "Ok"],
    }


def test_a_session_that_has_grown_adds_only_the_rest(history):
    for count, added in (1, 1), (5, 2), (6, 1), (6, 0), (5, 0):
        assert f"added {added} turn" in imported(transcript(*PARALLEL[:count]))
    other = transcript(*PARALLEL[:5], assistant("c", words("Other")))
    assert "different turn 4" in imported(other, exit_code=2)


def test_a_resumed_session_counts_its_old_replies_once(history, tmp_path):
    lines = [line | {"timestamp": f"2027-01-02T10:00:0{n}Z"} for n, line in enumerate(PARALLEL)]
    for folder, count in ("a", 5), ("b", 6):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "s.jsonl").write_bytes(transcript(*lines[:count]))
    invoke("history", "import", "chat.db", "a/s.jsonl", "b/s.jsonl")
    assert [one.length for one in history.conversations()] == [3, 4]
    assert history.usage()["input_tokens"] == 200


@pytest.mark.parametrize("layout", [lambda values: json_lines(*values), json.dumps])
def test_the_messages_of_a_transcripts_lines_are_joined_too(history, layout):
    imported(layout([None, *(line["message"] for line in PARALLEL)]))
    assert stored(history) == ["Go", "t1+t2", "of t2+of t1", "Done"]
    assert history.usage("c")["input_tokens"] == 200


def asking(*messages):
    return ASK | {"messages": [*ASK["messages"], *messages]}


ECHO = {"role": "assistant", "content": [use("t") | {"cache_control": {"type": "ephemeral"}}]}
ANSWER = {"role": "user", "content": [result("t")]}
TALK = cassette(
    interaction(message(use("t"), id="a", stop_reason="tool_use"), ASK),
    interaction(
        body("Title", id="b"), ASK | {"messages": [{"role": "user", "content": "Name it"}]}
    ),
    interaction(error(), asking(ECHO), status=400),
    interaction(stream("Cut", id="c")[:-300], asking(ECHO, ANSWER)),
    interaction(stream("Done", id="d"), asking(ECHO, ANSWER)),
)


def test_the_exchanges_of_a_cassette_are_joined_into_conversations(history):
    assert "message 3, interactions[3]" in imported(TALK, exit_code=3)
    assert gist(history.messages("c")) == ["Hello", "t", "of t", "Done"]
    assert [turn.discarded for turn in history.turns("c")] == [False, False, False, True, False]
    assert stored(history, "c/2") == ["Name it", "Title"]


def test_a_call_that_never_stopped_is_not_stored_as_whole(history):
    imported(cassette(interaction(sse([start(), *call(0, "{}")[:-1], *end()]).decode())))
    assert history.turns("c")[-1].invalid_inputs == {0: "{}"}


def test_message_picks_one_exchange_with_its_request(history):
    imported(TALK, "--message", 4)
    assert stored(history) == ["Hello", "t", "of t", "Done"]


def test_no_key_or_cookie_reaches_the_store(history, tmp_path):
    server = {"type": "url", "authorization_token": "token-0f-the-server"}
    said = f"{KEY} {COOKIE} token-0f-the-server"
    request = asking({"role": "user", "content": said}) | {"mcp_servers": [server]}
    printed = imported(cassette(interaction(stream(said), request)))
    assert stored(history)[1:] == ["[redacted] [redacted] [redacted]"] * 2
    kept = printed.encode() + b"".join(path.read_bytes() for path in tmp_path.glob("chat.db*"))
    assert [secret for secret in said.split() if secret.encode() in kept] == []


@pytest.mark.parametrize("url", ["https://example.com/login", URL])
def test_the_keys_of_other_exchanges_are_hidden_too(history, url):
    said = f"{KEY} {COOKIE}"
    bare = interaction(stream(said, id=COOKIE), asking({"role": "user", "content": said}))
    bare["request"]["headers"] = {}
    data = cassette(bare, bare, interaction({"ok": True}, {}, url, status=401))
    imported(data, "--message", 1)
    assert stored(history)[1:] == ["[redacted] [redacted]"] * 2
    for more in [], ["--message", 1, "--json"]:
        printed = invoke("explain", *more, input=data).output
        assert ("[redacted]" in printed, KEY in printed, COOKIE in printed) == (True, False, False)


def test_the_model_and_the_host_of_a_call_are_no_keys(history):
    said = "us.anthropic.claude-haiku-4-5 at bedrock.example.com"
    url = "https://bedrock.example.com/model/us.anthropic.claude-haiku-4-5/invoke"
    exchange = interaction(body(said), ASK, url)
    exchange["request"]["headers"] |= {":authority": ["bedrock.example.com"]}
    imported(cassette(exchange))
    assert stored(history) == ["Hello", said]


def test_check_gives_the_place_of_a_problem_in_the_files_own_terms():
    unanswered = asking(ECHO, {"role": "user", "content": "Well?"})
    refused = cassette(interaction(body(), ASK), interaction(error(), unanswered, status=400))
    log = transcript(*PARALLEL[:4], PARALLEL[5])
    for data, place in (refused, "interactions[1]"), (log, "line 2"):
        done = invoke("history", "check", input=data)
        assert (done.exit_code, done.stdout.startswith(f"-: {place}: /messages/1")) == (1, True)
        report = json.loads(invoke("history", "check", "--json", input=data).stdout)
        assert [problem["place"] for problem in report["problems"]] == [place]
        assert invoke("history", "check", "--message", 1, input=data).stdout == "-: ok\n"
        assert invoke("history", "check", "--message", 3, input=data).exit_code == 2
