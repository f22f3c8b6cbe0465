"""A server that may do anything next, beside a record of what it meant to say.

The record is kept as the events are chosen, so it owes nothing to `to_events` or the fold.
"""

import copy
import json
import pickle

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from accumulator import IncompleteStream, MessageAccumulator, StreamError
from accumulator.testing.values import counts, json_objects, texts
from tests.laws.settings import examples
from tests.support import block, delta, end, error, exact, start, stop

choices = st.integers(0, 9)
has_open_block = precondition(lambda server: server.open)


class Server(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.accumulator = MessageAccumulator()
        self.meant = start()["message"]
        self.content = self.meant["content"]
        self.open = []
        self.inputs = {}  # Index -> the input, and the part of its text that is still to send.
        self.deviations = []
        self.sent = 0
        self.has_final_usage = False
        self.send(start())

    def send(self, event):
        self.sent += 1
        self.accumulator.feed(event)

    def start_block(self, kind, **fields):
        self.open.append(len(self.content))
        self.send(block(len(self.content), kind, **fields))
        self.content.append({"type": kind} | fields)
        self.meant["stop_reason"], self.has_final_usage = None, False

    @rule()
    def start_text(self):
        self.start_block("text", text="")

    @rule()
    def start_thinking(self):
        self.start_block("thinking", thinking="", signature="")

    @rule(value=json_objects(False))
    def start_call(self, value):
        self.inputs[len(self.content)] = value, json.dumps(value)
        self.start_block("tool_use", id="toolu_1", name="find", input={})
        self.content[-1]["input"] = {"INVALID_JSON": ""}

    @has_open_block
    @rule(choice=choices, piece=texts(True), is_other_field=st.booleans())
    def go_on(self, choice, piece, is_other_field):
        index = self.open[choice % len(self.open)]
        meant = self.content[index]
        if index in self.inputs:
            self.send_input(index, len(piece))
        elif meant["type"] == "text" and is_other_field:
            self.send(delta(index, "citations_delta", citation={"cited_text": piece}))
            meant.setdefault("citations", []).append({"cited_text": piece})
        else:
            field = "signature" if is_other_field else meant["type"]
            self.send(delta(index, f"{field}_delta", **{field: piece}))
            if field == "signature" and meant[field] and piece.startswith(meant[field]):
                meant[field] = ""
                self.deviations.append(("repeated_signature", self.sent))
            meant[field] += piece

    def send_input(self, index, length):
        value, rest = self.inputs[index]
        self.send(delta(index, "input_json_delta", partial_json=rest[:length]))
        self.content[index]["input"]["INVALID_JSON"] += rest[:length]
        self.inputs[index] = value, rest[length:]

    @has_open_block
    @rule(choice=choices, is_whole=st.booleans())
    def stop_block(self, choice, is_whole):
        index = self.open.pop(choice % len(self.open))
        if index in self.inputs:
            if is_whole:
                self.send_input(index, 10**6)
            value, rest = self.inputs[index]
            if not rest:
                self.content[index]["input"] = value
            elif not self.content[index]["input"]["INVALID_JSON"]:
                self.content[index]["input"] = {}
        self.send(stop(index))

    @precondition(lambda server: server.content and 0 not in server.open)
    @rule()
    def stop_block_again(self):
        self.send(stop(0))
        self.deviations.append(("repeated_stop", self.sent))

    @rule(reason=st.sampled_from([None, "end_turn", "tool_use"]), count=st.none() | counts)
    def report(self, reason, count):
        self.send(end(reason)[0] | {"usage": {"output_tokens": count}})
        self.meant["stop_reason"] = reason or self.meant["stop_reason"]
        if count is not None:
            self.meant["usage"]["output_tokens"] = count
            self.has_final_usage = self.meant["stop_reason"] is not None

    @rule(kind=st.sampled_from(["ping", "future_event"]))
    def idle(self, kind):
        self.send({"type": kind})

    @rule(by_pickle=st.booleans())
    def go_on_with_a_fork(self, by_pickle):
        old = self.accumulator
        self.accumulator = pickle.loads(pickle.dumps(old)) if by_pickle else copy.deepcopy(old)
        old.feed(block(len(self.content), "text", text="The fork must not see this."))

    @rule(fault=st.sampled_from(["failed", "block_not_open"]))
    def a_fault_here_would_keep_all_and_be_final(self, fault):
        fork = copy.deepcopy(self.accumulator)
        stray = delta(len(self.content), "text_delta", text="stray")
        for event in error() if fault == "failed" else stray, *end():
            with pytest.raises(StreamError) as caught:
                fork.feed(event)
            assert (caught.value.code, caught.value.event_number) == (fault, self.sent + 1)
            assert exact(caught.value.partial) == exact(self.meant)

    @invariant()
    def the_snapshot_is_what_was_meant(self):
        assert exact(self.accumulator.snapshot()) == exact(self.meant)
        assert [found[:2] for found in self.accumulator.deviations] == self.deviations

    @invariant()
    def an_end_here_would_be_whole_only_after_a_stop_reason_and_usage(self):
        if not self.has_final_usage:
            with pytest.raises(IncompleteStream):
                self.accumulator.finish()
        elif not self.open:
            assert exact(copy.deepcopy(self.accumulator).finish()) == exact(self.meant)


TestServer = Server.TestCase
TestServer.settings = examples(25)
