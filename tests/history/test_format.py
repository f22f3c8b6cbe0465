"""Every later version must open format-1.db, and send from it what version 0.1 sent.

Never make that file anew. A new format gets a fixture of its own beside it.
"""

import shutil
from pathlib import Path

import pytest

from accumulator.history import History, fingerprint
from tests.history.support import assistant, reply, result, said, thought, use, user, words

FIXTURE = Path(__file__).with_name("format-1.db")

ODD = {"z": "\0\ud800", "a": 10**29 + 1}
CALLING = reply(thought(), use(), stop="tool_use")
MORE = user("And then?")


def partial(text):
    usage = {"input_tokens": 3, "output_tokens": 1}
    return reply(words(text), stop=None, usage=usage)


def quote(text):
    opening = "[Your reply was interrupted. This much of it arrived:]"
    return user(f"{opening}\n<interrupted_reply>\n{text}\n</interrupted_reply>")


@pytest.fixture
def history(tmp_path):
    with History(shutil.copy(FIXTURE, tmp_path), create=False) as history:
        yield history


def test_its_turns_are_read_as_they_were_written(history):
    assert said(history) == [
        user("Where?"),
        partial("A failed attempt"),
        CALLING,
        MORE,
        partial("Cut off"),
        reply(words("Gone on.")),
        MORE,
        partial("Its writer died"),  # This one is still a draft.
    ]
    turns = history.turns("trip")
    assert [turn.number for turn in turns if turn.status == "interrupted"] == [2, 5, 8]
    assert (turns[1].discarded, turns[2].begun) == (True, ("toolu_1",))
    assert turns[2].prefix == fingerprint([user("Where?")], system="Be brief.", tools=[])
    assert repr(said(history, "odd")[0]["content"][0]["input"]) == repr(ODD)


def test_its_next_request_begins_with_the_requests_that_were_sent(history):
    unknown = (
        "The tool was started, but the program stopped before it had a result. Its outcome is"
        " unknown: it may have had effects, so check before calling it again."
    )
    history.append("trip", user("Go on."), expect=8)
    assert history.messages("trip", system="Be brief.") == [
        user("Where?"),
        assistant(thought(), use()),
        user(result(content=unknown, is_error=True), words("And then?")),
        quote("Cut off"),
        assistant(words("Gone on.")),
        MORE,
        quote("Its writer died"),
        user("Go on."),
    ]
