"""For any conversation, with streams cut at any byte, the next request is sound and stable."""

import json
from copy import deepcopy
from itertools import count
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from accumulator import StreamError, accumulate, to_events
from accumulator.history import History, Turn, check_history, check_request, repair_request, replay
from accumulator.history.sending import rules
from accumulator.history.sending.mender import Mender
from accumulator.history.sending.replay import next_request
from accumulator.history.sending.setting import Setting
from accumulator.history.turn import as_blocks
from tests.history.support import (
    CITATION,
    FALLBACK,
    IMAGE,
    assistant,
    found,
    record_cut,
    reply,
    result,
    search,
    thought,
    use,
    user,
    words,
)
from tests.history.test_attachments import image
from tests.support import sse

# Only these may alter a request that has been sent.
REACHING_BACK = {"compacted", "abandoned_call", "stale_thinking", "cache_control", "over_limit"}

texts = st.sampled_from(["", " ", "\n\n", "Oslo", "a fjord ", "å\x00😀", "\ud83d"])
client_ids = st.sampled_from(["toolu_1", "toolu_2", "toolu_1_2", "f.x:0"])
server_ids = st.sampled_from(["srvtoolu_1", "srvtoolu_2", "toolu_1"])

MARKS = [{"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}]
PAGE = {"type": "web_search_result", "url": "https://example.com"}
REFERENCES = [{"type": "tool_reference", "tool_name": name} for name in ("find", "gone")]
TEXT_SOURCE = {"type": "text", "media_type": "text/plain", "data": "Oslo " * 60}
attachments = st.sampled_from(
    [
        IMAGE,
        image(size=(2001, 1)),
        image(label="image/gif"),
        image(data="AA=="),
        {"type": "document", "source": TEXT_SOURCE},
        {"type": "document", "source": TEXT_SOURCE, "citations": {"enabled": True}},
        {"type": "document", "source": {"type": "content", "content": [IMAGE, words("")]}},
    ]
)
user_blocks = (
    st.builds(words, texts)
    | attachments
    | st.builds(words, texts, cache_control=st.sampled_from(MARKS))
)

reply_blocks = st.one_of(
    st.builds(words, texts),
    st.builds(words, texts, citations=st.just([CITATION])),
    st.builds(thought, texts, st.sampled_from(["c2ln", "c2ln", ""])),
    st.builds(use, client_ids),
    st.builds(use, client_ids, caller=st.just({"type": "code", "tool_id": "srvtoolu_1"})),
    st.builds(search, server_ids),
    st.builds(found, server_ids),
    st.sampled_from(
        [
            FALLBACK,
            found() | {"content": [PAGE]},
            words("A", citations=[PAGE | {"type": "web_search_result_location"}]),
            {
                "type": "tool_search_tool_result",
                "tool_use_id": "srvtoolu_2",
                "content": {"tool_references": REFERENCES},
            },
            use("toolu_3", toolset_name="browser"),
            {"type": "redacted_thinking", "data": "eA=="},
            {"type": "compaction", "content": "So far."},
            {"type": "compaction", "content": "So far.", "signature": "c2ln"},
            {"type": "hologram", "depth": 3},
        ]
    ),
)
stops = st.sampled_from(
    ["end_turn", "tool_use", "tool_use", "pause_turn", "max_tokens", "refusal", "compaction"]
)
responses = st.tuples(
    st.builds(
        lambda blocks, stop: reply(*blocks, stop=stop), st.lists(reply_blocks, max_size=5), stops
    ),
    st.none() | st.floats(0, 1),
)
results = st.builds(
    result,
    client_ids | st.just("toolu_3"),
    texts | st.lists(user_blocks | st.sampled_from(REFERENCES), max_size=2),
    is_error=st.booleans(),
) | st.builds(result, client_ids, status=st.just("running"))
user_turns = st.builds(user, texts) | st.lists(results | user_blocks, max_size=3).map(
    lambda blocks: {"role": "user", "content": blocks}
)
other_turns = user_turns | user_turns | st.just({"role": "system", "content": "Be brief."})
# A round is some turns of the application, a request, and the response to it.
rounds = st.tuples(
    st.lists(other_turns, max_size=3), st.sampled_from(["A", "A", "A", "B", None]), responses
)

names = map(str, count())


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    """So that short conversations pass them."""
    monkeypatch.setattr(rules, "MANY_IMAGES", 2)
    monkeypatch.setattr(rules, "MAX_IMAGES", 4)


def seeded(examples):
    checks = list(HealthCheck)
    return settings(
        max_examples=examples, derandomize=True, deadline=None, suppress_health_check=checks
    )


def holds_for(history, conversation, names_its_request):
    name, earlier = next(names), None
    history.append(name, user("Hello"))
    for turns, system, (body, share) in conversation:
        history.extend(name, turns)
        now = history.replay(name, system=system)
        stored = history.turns(name)
        # What the store has worked out step by step is what the pure function gives at once.
        assert now == replay(stored, system=system)
        json.dumps(now.messages, ensure_ascii=False).encode()
        assert check_history(replay([*stored, user("Go on.")], system=system).messages) == []
        if now.messages and now.messages[-1]["role"] == "user":
            assert check_history(now.messages) == []
        if earlier:
            news = set(now.changes) ^ set(earlier.changes)
            if not any(change.code in REACHING_BACK for change in news) and not repeats(
                now, earlier
            ):
                assert now.messages[: len(earlier.messages)] == earlier.messages
        earlier = deepcopy(now)
        stream = sse(to_events(body | {"id": f"msg_{len(stored)}"}))
        cut = stream if share is None else stream[: int(len(stream) * share)]
        request = {"messages": now.messages, "system": system} if names_its_request else None
        record_cut(history, name, cut, request=request)
        scribble(now.messages)  # What was handed out is the caller's own.
        if len(history.turns(name)) == len(stored):
            earlier = None  # Nothing came back, so the store cannot know that it was sent.


def scribble(value):
    if isinstance(value, (dict, list)):
        for inner in list(value.values() if isinstance(value, dict) else value):
            scribble(inner)
        value.clear()


def repeats(now, earlier):
    """Whether a change that reaches back was made once more in the same words."""
    return any(
        now.changes.count(one) > earlier.changes.count(one) and one.code in REACHING_BACK
        for one in now.changes
    )


@pytest.mark.parametrize("examples", [40, pytest.param(600, marks=pytest.mark.slow)])
def test_any_conversation_can_be_sent_and_begins_with_its_earlier_requests(tmp_path, examples):
    @seeded(examples)
    @given(st.lists(rounds, min_size=2, max_size=7), st.booleans())
    def run(conversation, names_its_request):
        holds_for(history, conversation, names_its_request)

    with History(tmp_path / "chat.db") as history:
        run()


def test_a_stream_cut_at_each_byte_keeps_its_text_and_yields_no_half_call():
    body = reply(thought(), words("Setting it."), use(input={"mode": 644}), stop="tool_use")
    stream = sse(to_events(body))
    for size in range(len(stream) + 1):
        try:
            arrived, is_whole = accumulate(stream[:size]), True
        except StreamError as error:
            arrived, is_whole = error.partial or reply(stop=None), False
        messages = replay([user("Do it."), arrived, user("Go on.")]).messages
        assert check_history(messages) == []
        if is_whole:
            assert messages[1] == assistant(*body["content"])
        else:
            assert {message["role"] for message in messages} == {"user"}
            assert "mode" not in str(messages)
            texts = [block["text"] for block in arrived["content"] if block["type"] == "text"]
            assert "".join(texts) in str(messages)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | texts | client_ids,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("type"), inner),
    max_leaves=3,
)
keys = ["id", "name", "input", "text", "content", "tool_use_id", "signature", "citations", "caller"]
keys += ["is_error", "status", "toolset_name", "thinking", "cache_control", "source", "data"]
damaged_blocks = st.builds(
    lambda block, fields: block | fields,
    reply_blocks | results | user_blocks,
    st.dictionaries(st.sampled_from(keys), json_values, max_size=2),
)
damaged_turns = st.fixed_dictionaries(
    {
        "role": st.sampled_from(["user", "assistant"]),
        "content": st.lists(damaged_blocks, max_size=3),
    },
    optional={"stop_reason": st.none() | stops},
)


@pytest.mark.parametrize("examples", [80, pytest.param(1500, marks=pytest.mark.slow)])
def test_turns_with_fields_of_any_type_can_be_checked_and_mended(examples):
    @seeded(examples)
    @given(st.lists(damaged_turns, max_size=4))
    def run(turns):
        check_history(turns)
        assert check_history(replay([*turns, user("Go on.")]).messages) == []

    run()


TOOLS = [{"name": "find", "defer_loading": True}, {"name": "look"}]
sound_messages = (
    other_turns
    | st.lists(reply_blocks, max_size=4).map(lambda blocks: assistant(*blocks))
    | st.just({"role": "system", "output_config": {"effort": "low"}})
)
damaged_messages = json_values | st.fixed_dictionaries(
    {"role": st.sampled_from(["user", "assistant", "system", "tool"])},
    optional={
        "content": json_values | st.lists(damaged_blocks | json_values, max_size=3),
        "tool_calls": json_values,
    },
)
heads = st.fixed_dictionaries(
    {},
    optional={
        "model": st.sampled_from(["claude-opus-5", "qwen3"]),
        "system": texts | st.lists(user_blocks, max_size=2),
        "tools": st.just(TOOLS) | st.just([tool | {"cache_control": MARKS[0]} for tool in TOOLS]),
        "tool_choice": st.just({"type": "tool", "name": "find"}),
        "cache_control": st.sampled_from(MARKS),
        "resumption": st.just({"type": "enabled", "token": "t"}),
    },
)


def certain(request):
    return [problem for problem in check_request(request) if problem.certain]


@pytest.mark.parametrize("examples", [60, pytest.param(1500, marks=pytest.mark.slow)])
def test_repair_is_idempotent_and_its_result_passes_the_check(examples):
    @seeded(examples)
    @given(heads, st.lists(sound_messages | sound_messages | damaged_messages, max_size=6))
    def run(head, messages):
        request = head | {"messages": messages}
        before = deepcopy(request)
        mended, changes = repair_request(request)
        assert request == before
        assert bool(changes) == (mended != request)
        assert changes or not certain(request)
        assert check_request(request) or not changes
        assert certain(mended) == []
        assert repair_request(mended) == (mended, [])
        json.dumps(mended, ensure_ascii=False).encode()

    run()


@pytest.mark.parametrize("examples", [30, pytest.param(400, marks=pytest.mark.slow)])
def test_each_whole_request_passes_the_check_and_begins_with_the_one_before(examples):
    @seeded(examples)
    @given(heads, st.lists(rounds, min_size=2, max_size=5))
    def run(head, conversation):
        turns, earlier = [user("Hello")], None
        for said, _, (body, _) in conversation:
            turns += said
            now = next_request(turns, Setting.for_request(head))
            assert certain(now.request) == []
            if earlier:
                news = set(now.replay.changes) ^ set(earlier.changes)
                reaching = REACHING_BACK | {"bad_ending"}
                if not (any(one.code in reaching for one in news) or repeats(now.replay, earlier)):
                    assert now.replay.messages[: len(earlier.messages)] == earlier.messages
            earlier = now.replay
            turns.append(Turn(body, prefix=now.prefix))

    run()


@pytest.mark.parametrize("examples", [15, pytest.param(300, marks=pytest.mark.slow)])
def test_summaries_and_omissions_leave_a_sound_request_however_it_is_reached(tmp_path, examples):
    refusals = ["Could not process image", "Invalid signature in thinking block"]
    edits = st.none() | st.floats(0, 1) | st.sampled_from([*refusals, "undo"])

    @seeded(examples)
    @given(heads, st.lists(st.tuples(rounds, edits), min_size=2, max_size=6))
    def run(head, conversation):
        name, head = next(names), {"model": "model-a", "max_tokens": 9} | head
        history.append(name, user("Hello"))
        for (said, _, (body, _)), edit in conversation:
            history.extend(name, said)
            if isinstance(edit, float):
                history.compact(name, "So far.", through=int(edit * len(history.turns(name))) or 1)
            elif edit == "undo":
                history.compact(name, None)
                history.restore(name)
            elif edit:
                history.omit_refused(name, ValueError(edit))
            request = history.request(name, **head)
            assert certain(request) == []
            assert request == next_request(history.turns(name), Setting.for_request(head)).request
            history.append(name, body | {"id": next(names)})

    with History(tmp_path / "chat.db") as history:
        run()


@st.composite
def exchanges(draw):
    """Mostly ordinary, so that the short way is entered and left at every kind of place."""
    ids = draw(st.lists(st.integers(0, 9).map("toolu_{}".format), max_size=2))
    blocks = [*draw(st.lists(st.sampled_from([thought(), words("A")]), max_size=2)), *map(use, ids)]
    content = st.just("Found.") | st.lists(
        st.just(IMAGE) | st.just(words("A")) | attachments, max_size=3
    )
    answers = [result(id, draw(content)) for id in draw(st.permutations(ids))]
    said = [user(one) for one in answers] if draw(st.booleans()) else [user(*answers or ["Hi"])]
    if not draw(st.integers(0, 3)):
        odd = draw(st.sampled_from([blocks, said]))
        odd.insert(draw(st.integers(0, 2)), draw(damaged_blocks if odd is blocks else other_turns))
    model = draw(st.sampled_from(["claude-opus-5", "claude-opus-5", "qwen3"]))
    return [reply(*blocks, model=model) if draw(st.booleans()) else assistant(*blocks), *said]


@pytest.mark.parametrize("examples", [40, pytest.param(1500, marks=pytest.mark.slow)])
def test_the_short_way_for_ordinary_turns_gives_what_the_rules_give(examples):
    def outcome(turns):
        made = next_request(turns, Setting.for_request({"model": "claude-opus-5"}))
        places = [
            made.origins(index, (position,))
            for index, message in enumerate(made.replay.messages)
            if isinstance(message["content"], list)
            for position in range(len(message["content"]))
        ]
        request = {"messages": [{key: one[key] for key in ("role", "content")} for one in turns]}
        return made[:-1], places, check_request(request), repair_request(request)

    @seeded(examples)
    @given(st.lists(exchanges(), max_size=6))
    def run(conversation):
        turns = [user("Hello"), *(turn for exchange in conversation for turn in exchange)]
        with patch.object(Mender, "takes_runs", return_value=False):
            expected = outcome(turns)
        assert outcome(turns) == expected

    run()


@pytest.mark.parametrize("examples", [20, pytest.param(300, marks=pytest.mark.slow)])
def test_what_a_first_load_keeps_is_what_it_gave(tmp_path, examples):
    @seeded(examples)
    @given(st.lists(exchanges(), min_size=2, max_size=6))
    def run(conversation):
        turns = [user("Hello"), *(turn for exchange in conversation for turn in exchange)]
        history.extend(name := next(names), turns)
        for _ in range(3):
            messages = history.messages(name)
            assert messages == replay(turns).messages
            for message in messages:
                for block in as_blocks(message["content"]):
                    block.clear()

    names = map(str, count())
    with History(tmp_path / "chat.db") as history:
        run()
