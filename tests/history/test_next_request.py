"""`History.request`, summaries, and what is left out because the API refused it."""

import asyncio

import pytest

from accumulator.history import (
    AsyncHistory,
    History,
    HistoryError,
    Turn,
    check_request,
    export_lines,
    import_lines,
    replay,
)
from tests.history.support import IMAGE, assistant, reply, result, said, thought, use, user, words
from tests.support import WEATHER

ASK, MORE = user("Where?"), user("And then?")
HEAD = {"model": "claude-sonnet-4-6", "max_tokens": 9}
MARKED = words("A", cache_control={"type": "ephemeral"})
PDF = {"type": "document", "source": {"type": "file", "file_id": "file_1"}}
LINKED = {"type": "image", "source": {"type": "url", "url": "http://pond.invalid/a.png"}}


def test_the_whole_request_is_mended_and_lists_its_changes(history):
    history.extend("trip", [ASK, reply(use(), stop="tool_use", container={"id": "box"})])
    request = history.request("trip", **HEAD, system=[MARKED] * 5, stream=True)
    assert check_request(request) == []
    assert request.keys() == {*HEAD, "system", "stream", "container", "messages"}
    assert (request["container"], request["system"][0]) == ("box", words("A"))
    assert [change[:2] for change in request.changes] == [
        (0, "cache_control"),
        (2, "unanswered_call"),
    ]
    assert request.length == 2


def test_a_reply_to_the_request_keeps_its_thinking(history):
    history.append("trip", user(IMAGE | {"source": IMAGE["source"] | {"media_type": "image/gif"}}))
    history.request("trip", **HEAD, system=[words(""), words("S")])
    history.record("trip", WEATHER)
    for system, first in ("S", "thinking"), ("T", "text"):
        messages = history.request("trip", **HEAD, system=system)["messages"]
        assert messages[1]["content"][0]["type"] == first


def test_wrong_calls_are_named(history):
    with pytest.raises(HistoryError, match="no turns to send"):
        history.request("trip", **HEAD)
    with pytest.raises(HistoryError, match="it has 0 turns"):
        history.compact("trip", "A")
    assert history.conversations() == []
    history.append("trip", ASK)
    with pytest.raises(TypeError, match="messages cannot be given"):
        history.request("trip", **HEAD, messages=[])
    for through in 0, 2:
        with pytest.raises(HistoryError, match="it has 1 turns"):
            history.compact("trip", "A", through=through)
    for summary, through in (" ", 1), (["A"], 1), ("A", "1"):
        with pytest.raises(ValueError):
            history.compact("trip", summary, through=through)
    with pytest.raises(ValueError, match="at must be"):
        history.fork("trip", "other", at=0.5)
    with pytest.raises(ValueError, match="expect must be"):
        history.append("trip", ASK, expect="1")


def test_a_summary_stands_in_for_the_first_turns_in_every_process_until_it_is_undone(
    history, location
):
    rule = {"role": "system", "content": "Be brief."}
    turns = [ASK, rule, reply(use()), user(result()), reply(thought(), words("A")), MORE]
    history.extend("trip", turns)
    before = history.messages("trip")
    with History(location) as other:
        other.compact("trip", "We looked.", through=4)
    summary, *rest = history.messages("trip")
    assert "We looked." in summary["content"]
    assert rest == [rule, assistant(words("A")), MORE]
    assert history.replay("trip") == replay(history.turns("trip"))
    assert said(history) == turns
    history.compact("trip", None)
    assert history.messages("trip") == before


def test_the_summary_that_was_given_last_is_sent_and_a_fork_has_that_of_its_turns(history):
    history.extend("trip", [ASK, reply(words("A"))] * 3)
    for through in 2, 6, 4:
        history.compact("trip", f"Through {through}.", through=through)
    history.fork("trip", "early", at=3)
    for name, text, length in ("trip", "Through 4.", 3), ("early", "Through 2.", 2):
        messages = history.messages(name)
        assert (text in messages[0]["content"], len(messages)) == (True, length)


def test_a_result_whose_call_was_summarized_is_sent_as_text(history):
    history.extend("trip", [ASK, reply(use()), user(result())])
    history.compact("trip", "We asked.", through=2)
    request = history.request("trip", **HEAD)
    assert ("Found." in str(request), check_request(request)) == (True, [])


def test_a_summary_that_comes_with_new_turns_is_noticed(history):
    history.extend("trip", [ASK, reply(words("A"))] * 2)
    history.messages("trip")
    history.extend("trip", [Turn(ASK, summary="So far."), reply(words("B")), MORE])
    assert history.messages("trip")[1:] == [assistant(words("B")), MORE]


def test_an_export_brings_summaries_and_omissions(history, tmp_path):
    history.extend("trip", [ASK, reply(words("A")), user(IMAGE)])
    with History(tmp_path / "early.db") as early, History(tmp_path / "late.db") as late:
        import_lines(early, export_lines(history))
        history.compact("trip", "So far.", through=2)
        assert history.omit_refused("trip", ValueError("Could not process image"))
        for other in early, late:
            import_lines(other, export_lines(history))
            assert other.replay("trip") == history.replay("trip")
    assert [Turn.from_json(turn.to_json()) for turn in history.turns("trip")] == history.turns(
        "trip"
    )


def test_the_async_twins(location):
    async def main():
        async with AsyncHistory(location) as history:
            await history.extend("trip", [ASK, reply(words("A")), user(IMAGE)])
            await history.compact("trip", "So far.", through=2)
            assert await history.omit_refused("trip", ValueError("Could not process image"))
            changes = (await history.request("trip", **HEAD)).changes
            await history.restore("trip")
            return changes, await history.messages("trip", model="claude-opus-5")

    changes, messages = asyncio.run(main())
    assert ([one.code for one in changes], messages[1]) == (["summarized", "omitted"], user(IMAGE))


class Refusal(Exception):
    def __init__(self, message, status_code=400, **details):
        super().__init__(message)
        self.status_code, self.body = status_code, {"error": {"details": details}}


# As sent, turns 2 and 3 are messages 0 and 1, and turns 7 and 8 are both message 5.
TURNS = [
    user(""),
    ASK,
    user(IMAGE, PDF, LINKED),
    reply(words(""), thought(), words("A"), thought(), model="claude-opus-5"),
    MORE,
    reply(thought(), use("a"), use("b"), model="claude-opus-5"),
    user(result("a", [IMAGE])),
    user(result("b", [words(""), words("See:"), IMAGE])),
]
OLD = OLD_IMAGE, OLD_PDF, OLD_LINK = [(3, f"/content/{position}") for position in range(3)]
NEW_IMAGES = [(7, "/content/0/content/0"), (8, "/content/0/content/2")]
THINKING = [(4, "/content/1"), (4, "/content/3")]
INVALID = "Invalid `signature` in `thinking` block"


@pytest.mark.parametrize(
    ("error", "blamed"),
    [
        (Refusal("messages.5.content.1.tool_result.content.1.image.source: Bad"), NEW_IMAGES[1:]),
        (Refusal("/messages/1/content/0/source/data: Bad"), [OLD_IMAGE]),
        (
            Refusal("Bad", paths=["messages.1.content.1", "messages.5.content.0.content.0"]),
            [OLD_PDF, NEW_IMAGES[0]],
        ),
        # Messages of one role count as one, or a result's blocks among those of its message.
        (Refusal("messages.0.content.2.pdf.source.base64.data: Not valid"), [OLD_PDF]),
        (Refusal("messages.4.content.0.content.0: Bad"), NEW_IMAGES[:1]),
        (Refusal("messages.5.content.4.image.source.base64.data: Bad"), NEW_IMAGES),
        (Refusal("Could not process image"), NEW_IMAGES),
        (Refusal("Could not process PDF"), [OLD_PDF]),
        (Refusal("Unable to download the file."), [OLD_LINK]),
        (Refusal("This URL is disallowed by the website's robots.txt file."), [OLD_LINK]),
        (Refusal("Too much media: 98 document pages + 4 images > 100"), OLD),
        (Refusal("too many images and documents: 104 + 1 > 100"), OLD),
        (Refusal("messages.1.content.9.image.source.base64: Too large"), [OLD_IMAGE, OLD_LINK]),
        (Refusal("Only HTTPS URLs are supported."), [OLD_LINK]),
        (Refusal("No such thing: file_1.", 404), [OLD_PDF]),
        (Refusal("Gone", 404, error_code="file_expired"), [OLD_PDF]),
        (Refusal(f"messages.2.content.2: {INVALID}"), THINKING),
        (Refusal(f"messages.3.content.49: {INVALID}"), [(6, "/content/0")]),
        (Refusal(INVALID), THINKING),
        (Refusal("messages.2.content.1.type: Expected `thinking`, but found `text`"), []),
        (Refusal("messages.1.content.0.text: Field required"), []),
        (Refusal("messages.9.content.0: Bad"), []),
        (Refusal("No such thing: file_12", 404), []),
        (Refusal("Could not process image", 500), []),
        (Refusal("max_tokens: Field required"), []),
    ],
)
def test_which_blocks_an_error_is_about(history, error, blamed):
    history.extend("trip", TURNS)
    before = history.request("trip", **HEAD)
    assert history.omit_refused("trip", error) == bool(blamed)
    turns = history.turns("trip")
    assert [(turn.number, pointer) for turn in turns for pointer in turn.omitted] == blamed
    after = history.request("trip", **HEAD)
    assert check_request(after) == []
    assert [one.turn for one in after.changes if one.code == "omitted"] == [n for n, _ in blamed]
    history.restore("trip")
    assert history.request("trip", **HEAD) == before


def test_a_missing_upload_takes_no_other_file_with_it(history):
    history.append("trip", user(PDF, {"type": "container_upload", "file_id": "file_2"}))
    assert history.omit_refused("trip", Refusal("File not found: file_2", 404))
    kept, note = history.messages("trip")[0]["content"]
    assert (kept, "the API refused it" in note["text"]) == (PDF, True)


def test_an_error_that_names_no_place_takes_ever_older_images_until_none_is_left(history):
    history.extend("trip", TURNS)
    error = Refusal("Could not process image")
    assert [history.omit_refused("trip", error) for _ in range(3)] == [True, True, False]
    history.restore("trip", turn=3)
    assert [turn.number for turn in history.turns("trip") if turn.omitted] == [7, 8]
