"""Which calls run, and what the model is told."""

import cProfile
import datetime
import json
import pstats
import threading
from base64 import b64decode
from dataclasses import dataclass

import pytest
from anthropic import beta_tool
from anthropic.lib.tools import BetaBuiltinFunctionTool, BetaRunnableToolset, ToolError
from anthropic.lib.tools._toolsets._runnable import HALT_TEXT
from anthropic.tools import ToolsetUsageError
from anthropic.types import TextBlock

from accumulator.history import History
from accumulator.serve import Reply
from tests.conversation.support import SEARCH, asks, result, says, use
from tests.history.support import IMAGE, PNG, reply, user
from tests.support import call, end, start

DONE = Reply.text("Done.")


@dataclass
class Row:
    type: str
    path: str


def tool_that(action):
    def act() -> str:
        """Act."""
        if isinstance(action, Exception):
            raise action
        return action

    return beta_tool(act)


def test_each_result_is_stored_before_the_next_call_runs(world):
    stored = []

    @beta_tool
    def weather(city: str) -> str:
        stored.append([turn.message["content"] for turn in world.turns()[2:]])
        return f"Snow in {city}"

    world.chat(asks("Oslo", "Rome"), DONE, tools=[weather]).send()
    assert stored == [[], [[result("Oslo")]]]
    assert world.last_results == [result("Oslo"), result("Rome")]


@pytest.mark.parametrize("raw", ['{"city": "Oslo"', '{"city": Oslo}', '["Oslo"]'])
def test_invalid_json_goes_back_to_the_model_and_the_other_call_runs(world, raw):
    good = call(1, '{"city":"Bodø"}', id="toolu_Bodo", name="weather")
    reply = Reply([start(), *call(0, raw, name="weather"), *good, *end("tool_use")])
    chunks = world.chat(reply, DONE).stream()
    error = world.last_results[0]
    assert (error["is_error"], json.loads(error["content"])) == (True, {"INVALID_JSON": raw})
    assert [chunk.result for chunk in chunks if chunk.type == "tool-call-error"] == [error]
    assert world.runs == ["Bodø"]


def test_wrong_arguments_and_unknown_tools_are_errors(world):
    declared = {"name": "declared", "input_schema": {"type": "object"}}
    calls = [use("a"), use("b", city="Oslo", hours="x"), use("c", "clock"), use("d", "declared")]
    world.chat(Reply.message(*calls), DONE, tools=[world.weather, declared]).send()
    causes = ["city", "hours", "No tool 'clock' can be run here. These can: weather", "'declared'"]
    for error, cause in zip(world.last_results, causes, strict=True):
        assert error["is_error"] and cause in error["content"]
    assert (world.runs, world.sent[0]["tools"][1]) == ([], declared)


@pytest.mark.parametrize(
    ("error", "content"),
    [
        (ToolError("No such city."), "No such city."),
        (KeyError("Oslo"), "KeyError('Oslo')"),
        (StopIteration(), "StopIteration()"),
        (ValueError("x" * 9000), "ValueError('" + "x" * 4084),
    ],
    ids=["ToolError", "KeyError", "StopIteration", "long"],
)
def test_an_exception_is_an_error_result(world, error, content):
    world.chat(Reply.message(use(name="act")), DONE, tools=[tool_that(error)]).send()
    expected = {"type": "tool_result", "tool_use_id": "toolu_1", "content": content}
    assert world.last_results == [expected | {"is_error": True}]


def test_the_image_of_a_tool_error_is_stored_and_reaches_the_model(world):
    tool = tool_that(ToolError([says("See:"), IMAGE]))
    world.chat(Reply.message(use(name="act")), DONE, tools=[tool]).send()
    assert world.turns()[2].blocks[0]["content"] == [says("See:"), IMAGE]
    error, *rest = world.sent[1]["messages"][-1]["content"]  # The API takes only text in an error.
    assert (error["is_error"], error["content"][0], rest[-1]) == (True, says("See:"), IMAGE)


@pytest.mark.parametrize(
    ("value", "content"),
    [
        (None, ""),
        ((says("a"), IMAGE), [says("a"), IMAGE]),
        (iter([TextBlock(type="text", text="a")]), [says("a")]),
        ({"on": datetime.date(2027, 1, 2), "n": 10**30}, f'{{"on":"2027-01-02","n":{10**30}}}'),
        ([{"type": "cat"}], '[{"type":"cat"}]'),
        ([{"type": "text", "body": "a"}], '[{"type":"text","body":"a"}]'),
        ([says("a") | {"by": "Ana"}], '[{"type":"text","text":"a","by":"Ana"}]'),
        ([{"type": "document", "source": "wiki"}], '[{"type":"document","source":"wiki"}]'),
        ([Row("image", "a.png")], '[{"type":"image","path":"a.png"}]'),
        (0, "0"),
        ([], "[]"),
        ("\ud83d", "\ufffd"),
        (IMAGE, [IMAGE]),
        (["See:", IMAGE], [says("See:"), IMAGE]),
        ([{"type": "image", "data": PNG, "mimeType": "image/png"}], [IMAGE]),
        ([IMAGE | {"source": IMAGE["source"] | {"media_type": "image/jpeg"}}], [IMAGE]),
    ],
    ids=range(16),
)
def test_whatever_a_tool_returns_can_be_sent(sync_world, value, content):
    sync_world.chat(Reply.message(use(name="act")), DONE, tools=[tool_that(value)]).send()
    assert sync_world.last_results == [
        {"type": "tool_result", "tool_use_id": "toolu_1", "content": content}
    ]


def test_a_result_that_cannot_be_stored_does_not_pass_for_a_failed_call(sync_world):
    tool = tool_that([says("a") | {"citations": object()}])
    sync_world.chat(Reply.message(use(name="act")), DONE, tools=[tool]).send()
    [error] = sync_world.last_results
    assert error["is_error"] and error["content"].startswith("The tool ran, but")


def test_a_file_may_stand_for_base64_data(sync_world, tmp_path):
    (path := tmp_path / "a.png").write_bytes(b64decode(PNG))
    image = {"type": "image", "source": IMAGE["source"] | {"data": path}}
    sync_world.chat(Reply.message(use(name="act")), DONE, tools=[tool_that([image])]).send([image])
    assert sync_world.sent[1]["messages"][0]["content"] == [IMAGE]
    assert sync_world.last_results[0]["content"] == [IMAGE]


def test_calls_of_the_server_and_of_a_model_that_declined_are_left_alone(world):
    fallback = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}}
    mcp = use("mcptoolu_1", kind="mcp_tool_use", city="mcp") | {"server_name": "forecasts"}
    reply = Reply.message(
        use("toolu_early", city="early"),
        fallback,
        mcp,
        {"type": "mcp_tool_result", "tool_use_id": "mcptoolu_1", "content": [], "is_error": False},
        use("srvtoolu_1", kind="server_tool_use", city="server"),
        use("toolu_Oslo", city="Oslo"),
    )
    world.chat(reply, DONE, tools=[world.weather, SEARCH]).send()
    assert (world.runs, world.last_results) == (["Oslo"], [result("Oslo")])


def test_a_gateway_may_use_an_id_again_in_a_later_reply(world):
    world.chat(asks("Oslo"), asks("Oslo"), DONE).send()
    assert world.runs == ["Oslo", "Oslo"]


def test_calls_that_cannot_be_told_apart_do_not_run(sync_world):
    reply = Reply.message(use(city="a"), use(city="b"), use("", city="c"))
    sync_world.chat(reply, DONE).send()
    assert ["no id of its own" in one["content"] for one in sync_world.last_results] == [True] * 3
    assert sync_world.runs == []


def test_approval(world):
    def approve(call):
        if call["input"]["city"] == "Mars":
            raise ToolError("Only on Earth.")
        return call["input"]["city"] == "Oslo"

    world.chat(asks("Oslo", "Rome", "Mars"), DONE, approve=approve).send()
    assert [(one["content"], one.get("is_error")) for one in world.last_results] == [
        ("Snow in Oslo", None),
        ("The user declined this call, so it was not run.", True),
        ("Only on Earth.", True),
    ]
    assert world.runs == ["Oslo"]


def test_an_approval_that_raises_leaves_the_call_for_later(world):
    with pytest.raises(ZeroDivisionError):
        world.chat(asks("Oslo"), DONE, approve=lambda call: 1 / 0).send()
    assert world.runs == []
    world.chat().resume()
    assert world.runs == ["Oslo"]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_an_approval_that_is_not_awaited_is_no_yes(world):
    async def decline(call):
        return False

    chat = world.chat(asks("Oslo"), DONE, approve=lambda call: decline(call))
    if world.is_async:
        chat.send()
    else:
        with pytest.raises(TypeError, match="needs AsyncConversation"):
            chat.send()
    assert world.runs == []


def test_a_built_in_tool_class_runs_and_never_blocks_the_event_loop(world):
    class Memory(BetaBuiltinFunctionTool):
        def to_dict(self):
            return {"type": "memory_20250818", "name": "memory"}

        def call(self, input):
            return f"{input['command']} {threading.current_thread() is threading.main_thread()}"

    world.chat(Reply.message(use(name="memory", command="view")), DONE, tools=[Memory()]).send()
    assert world.last_results[0]["content"] == f"view {not world.is_async}"
    assert world.sent[0]["tools"] == [{"type": "memory_20250818", "name": "memory"}]


def toolset(family):
    class Toolset(BetaRunnableToolset):
        toolset_name = family

        def to_dict(self):
            return {"type": f"{family}_toolset_20260801"}

        def call(self, context, name, input):
            if name == "click":
                raise ToolError("No such button.")
            return f"did {name}"

    return Toolset()


@pytest.mark.parametrize("family", ["browser", "computer"])
def test_a_toolset_stops_at_its_first_failure_in_the_sdks_words(world, family):
    calls = [use(name, name) | {"toolset_name": family} for name in ("weather", "click", "type")]
    world.chat(Reply.message(*calls), DONE, tools=[toolset(family), world.weather]).send()
    assert [(one["toolset_name"], one["content"]) for one in world.last_results] == [
        (family, "did weather"),
        (family, "No such button."),
        (family, HALT_TEXT[family]),
    ]


def test_a_call_of_a_whole_toolset_fails_and_stops_it(sync_world):
    calls = use("a", "browser", actions=[]), use("b", "type") | {"toolset_name": "browser"}
    sync_world.chat(Reply.message(*calls), DONE, tools=[toolset("browser")]).send()
    whole, later = (one["content"] for one in sync_world.last_results)
    assert ("is a toolset" in whole, later) == (True, HALT_TEXT["browser"])


def test_the_misuse_of_a_toolset_reaches_the_caller_and_not_the_model(world):
    (browser := toolset("browser")).close()
    calls = Reply.message(use(name="type") | {"toolset_name": "browser"})
    with pytest.raises(ToolsetUsageError, match="is closed"):
        world.chat(calls, DONE, tools=[browser]).send()
    assert (len(world.sent), len(world.turns())) == (1, 2)
    assert world.chat(tools=[toolset("browser")]).resume()["content"] == [says("Done.")]
    assert "is closed" not in str(world.sent[1])


def change_of_tools(kind):
    return {"type": kind, "tool": {"type": "tool_reference", "name": "weather"}}


@pytest.mark.parametrize("is_resumed", [False, True])
@pytest.mark.parametrize(
    ("changes", "runs"),
    [(["tool_removal"], []), (["tool_removal", "tool_addition"], ["Oslo"])],
)
def test_a_tool_that_a_message_withdrew_does_not_run(world, changes, runs, is_resumed):
    system = {"role": "system", "content": list(map(change_of_tools, changes))}
    world.history.extend("trip", [user("Hello"), system, reply(says("Hello"))])
    chat = world.chat(asks("Oslo"), DONE)
    chat.stream(until="done" if is_resumed else None)
    chat.resume()
    assert world.runs == runs
    assert ("These can: none" in world.last_results[0]["content"]) == (not runs)


@pytest.mark.parametrize("is_in_summary", [False, True])
def test_a_tool_stays_withdrawn_after_a_summary(sync_world, is_in_summary):
    removal = [change_of_tools("tool_removal")]
    summary = {"type": "compaction", "content": "So far.", "signature": "c2ln"}
    turns = [reply(summary | {"tool_changes": removal}, stop="compaction")]
    if not is_in_summary:
        turns = [{"role": "system", "content": removal}, reply(summary, stop="compaction")]
    sync_world.history.extend("trip", [user("Hello"), *turns])
    sync_world.chat(asks("Oslo"), DONE).send()
    assert sync_world.runs == []


def test_a_call_can_be_approved_later_by_another_process(world, tmp_path):
    def ask_the_user(call):
        raise LookupError("the user is away")

    with pytest.raises(LookupError):
        world.chat(asks("Oslo", "Rome"), Reply.text("Yes."), approve=ask_the_user).send()
    with History(tmp_path / "chat.db") as world.history:
        first, _ = world.history.pending_calls("trip")
        world.chat(approve=lambda call: call == first).resume()
        assert (world.runs, world.history.pending_calls("trip")) == (["Oslo"], [])


@pytest.mark.parametrize("way", ["loop", "by hand"])
def test_each_call_of_a_reply_costs_the_same_however_many_there_are(sync_world, way):
    def python_calls(count):
        history, name, profile = sync_world.history, str(count), cProfile.Profile()
        chat = sync_world.chat(asks(*map(str, range(count))), Reply.text("Yes."), name=name)
        chat.stream(until="done")
        with profile:
            for pending in history.pending_calls(name) if way == "by hand" else ():
                history.begin_call(name, pending["id"])
                history.append(name, {"role": "user", "content": [result(pending["id"][6:])]})
            chat.resume()
        return pstats.Stats(profile).total_calls

    assert python_calls(200) < 5 * python_calls(50)
