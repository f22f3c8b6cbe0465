"""Thinking, against a model of the API's prefix check that is written from its documentation."""

import json
from hashlib import sha256

import pytest
from msgspec.structs import replace

from accumulator.history import (
    Fingerprint,
    History,
    Turn,
    check_request,
    fingerprint,
    repair_request,
    replay,
    to_messages,
)
from accumulator.history.sending.prefix import list_digest
from accumulator.history.sending.replay import next_request
from accumulator.history.sending.setting import Setting
from accumulator.history.turn import as_blocks
from tests.history.support import IMAGE, assistant, reply, result, thought, use, user, words

ASK, MORE = user("Where?"), user("And then?")
LOOK = {"name": "look"}
FIND, OTHER = ({"name": name, "defer_loading": True} for name in ("find", "other"))
FOUND = user(result(content=[{"type": "tool_reference", "tool_name": "find"}]))


def prefixes(request):
    """Each thinking block with the digest of what it follows; and last, that of everything."""
    tools = request.get("tools", [])
    seen = [request.get("system"), [tool for tool in tools if not tool.get("defer_loading")]]
    for message in [*request["messages"], assistant(thought())]:
        for block in as_blocks(message["content"]):
            if block["type"] == "thinking":
                yield block, sha256(json.dumps(seen, sort_keys=True).encode()).hexdigest()
            else:
                loaded = [one for one in tools if f"'tool_name': '{one['name']}'" in str(block)]
                seen.append([message["role"], block, loaded])


def answer(request, name, *blocks):
    """Refuses invalid thinking as the API does, and gives a reply that thinks `name`."""
    *sent, (_, whole) = prefixes(request)
    previous = None
    for block, digest in sent:
        bound_to, came_after = json.loads(block["signature"])
        assert bound_to == digest, f"{block['thinking']} is bound to a different conversation"
        assert previous in (None, came_after), f"there is a gap before {block['thinking']}"
        previous = block["thinking"]
    return reply(thought(name, json.dumps([whole, previous])), *(blocks or [words("A")]))


def thoughts(messages):
    return [block["thinking"] for block, _ in prefixes({"messages": messages})][:-1]


@pytest.fixture
def history(tmp_path):
    with History(tmp_path / "chat.db") as history:
        yield history


@pytest.fixture
def ask(history):
    def ask(name, *blocks, said=MORE, **context):
        """One exchange. Gives the thinking that was sent."""
        history.append("trip", said)
        context = {"system": "S", "tools": []} | context
        messages = history.messages("trip", **context)
        history.append("trip", answer(context | {"messages": messages}, name, *blocks))
        return thoughts(messages)

    return ask


def test_whitespace_costs_no_thinking(ask):
    ask("a", words("A"), words("\n\n"), words("B"))
    ask("b")
    assert ask("c") == ["a", "b"]


def test_a_bad_image_costs_no_thinking(ask):
    ask("a", use())
    ask("b", said=user(result(content=[IMAGE | {"source": {"type": "base64"}}])))
    assert ask("c") == ["a", "b"]


@pytest.mark.parametrize("knows_messages", [(), ("b",), ("c",), ("a", "b", "c")])
def test_a_conversation_whose_whitespace_was_joined_by_version_0_1_goes_on(
    history, ask, knows_messages
):
    sent = []
    for name in "abc":
        request = {"system": "S", "messages": [*sent, MORE]}
        body = answer(request, name, words("A "), words("B"))
        sent += [MORE, assistant(*body["content"])]
        body["content"][1:] = words("A"), words(" "), words("B")
        known = request["messages"] if name in knows_messages else None
        history.extend("trip", [MORE, Turn(body, prefix=fingerprint(known, system="S", tools=[]))])
    assert ask("d") == ["a"]
    assert ask("e") == ["a", "d"]


def test_thinking_after_stale_thinking_goes_too_unless_it_is_known_to_be_valid():
    stale = Turn(reply(thought("b"), words("A")), prefix=fingerprint([user("Other")]))
    turns = ASK, reply(thought("a"), words("A")), MORE, stale, MORE, reply(thought("c"), words("A"))
    assert thoughts(to_messages(turns)) == ["a"]


def test_thinking_that_was_out_under_another_system_stays_out(ask):
    ask("a")
    assert ask("b", system="T") == []
    assert ask("c") == []
    assert ask("d") == ["c"]


def test_a_deferred_tool_counts_only_once_something_refers_to_it(ask):
    ask("a", tools=[LOOK])
    assert ask("b", use(), tools=[LOOK, FIND]) == ["a"]
    assert ask("c", said=FOUND, tools=[LOOK, FIND]) == ["a", "b"]
    assert ask("d", tools=[LOOK, FIND, OTHER]) == ["a", "b", "c"]
    assert ask("e", tools=[LOOK, FIND | {"description": "New."}]) == ["a", "b"]
    assert ask("f", tools=[LOOK]) == ["a", "b"]
    assert ask("g", tools=[LOOK]) == ["a", "b", "f"]


def test_version_0_1_counted_every_deferred_tool_and_its_thinking_stays():
    prefix = Fingerprint(tools=list_digest([LOOK, FIND]))
    turns = ASK, Turn(reply(thought("a"), words("A")), prefix=prefix), MORE
    assert thoughts(to_messages(turns, tools=[LOOK, FIND])) == ["a"]


def test_thinking_starts_anew_each_time_that_images_give_way(history, ask):
    runs = [ask("0", use("t0"))]
    for n in range(1, 9):
        shots = user(result(f"t{n - 1}", [IMAGE] * 200))
        runs.append(ask(str(n), use(f"t{n}"), said=shots))
    assert list(map(len, runs)) == [0, 1, 2, 3, 0, 1, 0, 1, 0]


@pytest.mark.parametrize(
    ("number", "edit", "kept"),
    [
        (3, {"omitted": ("/content/0",)}, ["a"]),
        (4, {"omitted": ("/content/0",)}, ["a"]),
        (2, {"summary": "So far."}, []),
    ],
)
def test_after_an_edit_and_after_it_is_undone_only_valid_thinking_is_sent(number, edit, kept):
    turns = []

    def ask(name, **edit):
        turns.append(Turn(user(IMAGE)))
        edited = [replace(one, **edit) if n == number else one for n, one in enumerate(turns, 1)]
        made = next_request(edited, Setting.for_request({"system": "S"}))
        turns.append(Turn(answer(made.request, name), prefix=made.prefix))
        return thoughts(made.request["messages"])

    assert [ask(name) for name in "abc"][-1] == ["a", "b"]
    assert ask("d", **edit) == kept
    assert ask("e", **edit) == [*kept, "d"]
    assert ask("f") == ["a", "b", "c"]
    assert ask("g") == ["a", "b", "c", "f"]


def test_an_export_keeps_what_is_known_of_thinking(history, ask):
    ask("a", words(" "), words("A"))
    ask("b")
    turns = history.turns("trip")
    assert thoughts(to_messages(turns)) == ["a", "b"]
    assert thoughts(to_messages([replace(turns[0], message=ASK), *turns[1:]])) == []


def test_empty_text_between_thinking_becomes_a_space():
    body = reply(words(""), thought("a"), words(""), thought("b"), words("A"))
    assert to_messages([ASK, body])[1] == assistant(
        thought("a"), words(" "), thought("b"), words("A")
    )


def test_thinking_that_cannot_be_sent_takes_the_rest_of_its_replys_with_it():
    body = reply(thought("a"), words("A"), thought("\ud83d"), words("B"), thought("c"), words("C"))
    assert thoughts(to_messages([ASK, body])) == ["a"]


def test_of_two_replies_in_a_row_the_first_loses_its_last_thinking():
    first, second = reply(thought("a"), stop="max_tokens"), reply(thought("b"), words("A"))
    assert to_messages([ASK, first, second]) == [ASK, assistant(*second["content"])]


@pytest.mark.parametrize(
    ("author", "signature", "model", "is_sent"),
    [
        ("MiniMax-M2", "9f", "claude-sonnet-4-6", False),
        ("MiniMax-M2", "9f", "us.anthropic.claude-opus-4-7", False),
        ("MiniMax-M2", "9f", "MiniMax-M2", True),
        ("MiniMax-M2", "9f", None, True),
        ("anthropic/claude-haiku-4.5", "9f", "claude-sonnet-4-6", True),
        ("qwen3:8b", "", "qwen3:8b", True),
        ("/models/Qwen3-8B.gguf", "", "qwen3", True),
        ("qwen3:8b", "", "deepseek-chat", False),
        ("qwen3:8b", "", "claude-sonnet-4-6", False),
        ("qwen3:8b", "", None, False),
        ("claude-sonnet-4-6", "", "claude-sonnet-4-6", False),
    ],
)
def test_thinking_goes_to_a_model_that_can_take_it(author, signature, model, is_sent):
    made = replay(
        [ASK, reply(thought("a", signature), words("A"), model=author), MORE], model=model
    )
    assert (thoughts(made.messages), bool(made.changes)) == (["a"] * is_sent, not is_sent)


def test_a_request_for_another_vendor_may_hold_unsigned_thinking():
    unsigned = assistant({"type": "thinking", "thinking": "Hm."}, words("A"))
    request = {"model": "qwen3", "messages": [ASK, unsigned, MORE]}
    assert (check_request(request), repair_request(request).request) == ([], request)


def test_thinking_after_a_signed_summary_owes_nothing_to_what_it_covers():
    stale = Turn(reply(thought("a"), words("A")), prefix=fingerprint([MORE]))
    summary = reply({"type": "compaction", "content": "So far.", "signature": "c2ln"})
    turns = ASK, stale, summary, MORE, reply(thought("b"), words("A"))
    assert thoughts(to_messages(turns)) == ["b"]
