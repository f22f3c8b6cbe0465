"""Images and documents: each by itself, and too many in one request."""

import subprocess
import sys
from base64 import b64encode, encodebytes, urlsafe_b64encode
from io import BytesIO
from random import Random
from unittest.mock import patch

import pytest
from PIL import Image

from accumulator.fold.values import encode_json
from accumulator.history import History, check_request, repair_request, replay
from accumulator.history.sending import attachments, rules
from tests.history.support import CITATION, PNG, assistant, reply, result, use, user, words

PDF = b"%PDF-1.4\n%%EOF\n"
SOURCE = "/messages/0/content/0/source"


def picture(format="png", size=(2, 2), noise=False):
    pixels = Random(1).randbytes(size[0] * size[1]) if noise else bytes(size[0] * size[1])
    Image.frombytes("L", size, pixels).save(file := BytesIO(), format)
    return file.getvalue()


def attachment(kind, label, data):
    data = data if isinstance(data, str) else b64encode(data).decode()
    return {"type": kind, "source": {"type": "base64", "media_type": label, "data": data}}


def image(data=None, label="image/png", size=(2, 2), padding=0):
    return attachment("image", label, picture(size=size) + bytes(padding) if data is None else data)


def document(data=PDF, label="application/pdf"):
    return attachment("document", label, data)


def text_document(text, label="text/plain"):
    return {"type": "document", "source": {"type": "text", "media_type": label, "data": text}}


def linked(url):
    return {"type": "image", "source": {"type": "url", "url": url}}


def mended(*messages, **head):
    """The places of the problems, and the messages after repair."""
    request = head | {"messages": list(messages)}
    repaired = repair_request(request).request
    assert check_request(repaired) == []
    return [one.pointer for one in check_request(request)], repaired["messages"]


@pytest.mark.parametrize(
    "block",
    [
        *(image(picture(kind), f"image/{kind}") for kind in ("png", "jpeg", "gif", "webp")),
        image(size=(1, 8000)),
        image(padding=7_000_000),
        linked("https://example.com/a.png"),
        {"type": "image", "source": {"type": "file", "file_id": "file_1"}},
        {"type": "image", "source": {"type": "newer", "key": 1}},
        document(),
        document(b"\xef\xbb\xbf\n" + PDF),
        text_document("data:, is how it begins"),
        {"type": "document", "source": {"type": "content", "content": [words("A"), image()]}},
    ],
    ids=lambda block: block["source"]["type"],
)
def test_accepted(block):
    assert mended(user(block)) == ([], [user(block)])


NOISE = picture(size=(30, 30), noise=True)
RELABELLED = {
    "another format": (image(label="image/jpeg"), "/media_type", image()),
    "a label that does not exist": (image(label="image/jpg"), "/media_type", image()),
    "no label": (
        {"type": "image", "source": {"type": "base64", "data": PNG}},
        "",
        image(PNG),
    ),
    "no type": (
        {"type": "image", "source": {"media_type": "image/png", "data": PNG}},
        "",
        image(PNG),
    ),
    "a data URL as data": (image(f"data:image/png;base64,{PNG}"), "/data", image(PNG)),
    "a data URL as a URL": (linked(f"data:image/jpeg;base64,{PNG}"), "/url", image(PNG)),
    "base64 in lines": (image(encodebytes(NOISE).decode()), "/data", image(NOISE)),
    "base64 for URLs": (image(urlsafe_b64encode(NOISE).decode()), "/data", image(NOISE)),
    "no padding": (image(PNG.rstrip("=")), "/data", image(PNG)),
    "a PDF as an image": (image(PDF), "/media_type", document()),
    "an image as a PDF": (document(picture()), "/media_type", image()),
    "a PDF as bytes": (document(label="application/octet-stream"), "/media_type", document()),
    "a CSV": (document(b"a,b\n", "text/csv"), "/media_type", text_document("a,b\n")),
    "text as a PDF": (document("blå".encode()), "/media_type", text_document("blå")),
    "Markdown": (text_document("# A", "text/markdown"), "/media_type", text_document("# A")),
    "an SVG": (image(b"<svg/>", "image/svg+xml"), "/media_type", text_document("<svg/>")),
}


@pytest.mark.parametrize("name", RELABELLED)
def test_relabelled(name):
    block, place, expected = RELABELLED[name]
    assert mended(user(block)) == ([SOURCE + place], [user(expected)])


@pytest.mark.parametrize(
    "block",
    [
        {"type": "image", "data": PNG, "mimeType": "image/png"},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}},
    ],
)
def test_an_image_in_another_apis_form_is_kept(block):
    assert mended(user(block))[1] == [user(image(PNG))]


LEFT_OUT = {
    "no bytes": (image(""), "/data", "it is empty"),
    "an empty data URL": (image("data:image/png;base64,"), "/data", "it is empty"),
    "null": (image() | {"source": image()["source"] | {"data": None}}, "/data", "a string"),
    "no data": ({"type": "image", "source": {"type": "base64"}}, "", "needs its data"),
    "a path": (image("shots/a.png"), "/data", "not base64"),
    "an error message": (image(b"No display."), "/data", "no JPEG, PNG, GIF or WebP"),
    "a bitmap": (image(picture("bmp"), "image/bmp"), "/media_type", "image/png"),
    "half a header": (image(picture()[:20]), "/data", "damaged"),
    "half a PNG": (image(NOISE[:400]), "/data", "cut short"),
    "half a JPEG": (image(picture("jpeg", (99, 99), True)[:900], "image/jpeg"), "/data", "cut"),
    "too tall": (image(size=(2, 8001)), "/data", "2x8001 pixels"),
    "too heavy": (image(padding=8_000_000), "/data", "may have 10,485,760"),
    "a spreadsheet": (document(b"PK\3\4\0", "application/zip"), "/media_type", "application/pdf"),
    "an empty text": (text_document(""), "/data", "it is empty"),
}


@pytest.mark.parametrize("name", LEFT_OUT)
def test_left_out_with_a_note_that_says_why(name):
    block, place, reason = LEFT_OUT[name]
    mark = {"cache_control": {"type": "ephemeral"}}
    places, [message] = mended(user(block | mark, words("What is it?")))
    assert set(places) == {SOURCE + place}
    assert message == user(
        words(note := message["content"][0]["text"], **mark), words("What is it?")
    )
    assert reason in note


@pytest.mark.filterwarnings("error")
def test_an_image_of_billions_of_pixels_is_only_measured():
    jpeg = picture("jpeg")
    at = jpeg.index(b"\xff\xc0") + 5
    [problem] = check_request(
        {"messages": [user(image(jpeg[:at] + b"\xff" * 4 + jpeg[at + 4 :], "image/jpeg"))]}
    )
    assert "65535x65535" in problem.reason


@pytest.mark.parametrize(
    "head",
    [
        {"model": "us.anthropic.claude-opus-4-7"},
        {"model": "claude-haiku-4-5@20251001"},
        {"anthropic_version": "bedrock-2023-05-31"},
    ],
)
def test_the_clouds_take_smaller_images(head):
    assert mended(user(image(padding=4_000_000)), **head)[0] == [SOURCE + "/data"]


def screenshots(blocks):
    turns = [user("Watch the pond.")]
    for number, block in enumerate(blocks):
        turns += [assistant(use(f"t{number}")), user(result(f"t{number}", [block]))]
    return turns


def kinds(messages):
    return [one["content"][0]["content"][0]["type"] for one in messages[2::2]]


@pytest.mark.parametrize(
    ("model", "most"),
    [("claude-haiku-4-5", 100), ("claude-sonnet-4-20250514", 100), ("claude-sonnet-4-6", 600)],
)
def test_past_the_number_of_images_the_older_half_gives_way(model, most):
    turns = screenshots([image(PNG)] * (most + 1))
    assert mended(*turns[:-2], model=model) == ([], turns[:-2])
    places, messages = mended(*turns, model=model)
    assert places == [f"/messages/{len(turns) - 1}/content/0/content/0"]
    assert kinds(messages) == ["text"] * (most // 2 + 1) + ["image"] * (most // 2)


def test_of_one_messages_images_no_more_give_way_than_must():
    [message] = mended(user(*[image(PNG)] * 102), model="claude-haiku-4-5")[1]
    assert [block["type"] for block in message["content"]] == ["text"] * 2 + ["image"] * 100


def test_among_many_images_an_old_large_one_gives_way_alone():
    turns = screenshots([image(PNG), image(size=(2001, 1)), *[image(PNG)] * 19])
    assert mended(*turns[:-2])[0] == []
    places, messages = mended(*turns)
    assert places == ["/messages/4/content/0/content/0/source/data"]
    assert kinds(messages) == ["image", "text"] + ["image"] * 19


def test_a_model_that_gets_only_large_images_always_sees_the_newest():
    turns = screenshots([image(size=(2001, 1))] * 45)
    for end in range(3, len(turns) + 1, 2):
        sent = kinds(replay(turns[:end]).messages)
        assert sent[-1] == "image"
        assert sent.count("image") <= 20


def test_past_32_mb_the_oldest_give_way_in_steps_and_old_images_are_not_read_again(tmp_path):
    turns, earlier, steps = screenshots([image(padding=1_500_000)] * 30), [], 0
    measuring = patch.object(attachments, "_longer_side", wraps=attachments._longer_side)
    with History(tmp_path / "chat.db") as history, measuring as measure:
        history.append("pond", turns[0])
        for at in range(1, len(turns), 2):
            history.extend("pond", turns[at : at + 2])
            measure.reset_mock()
            messages = history.messages("pond")
            assert measure.call_count <= 3  # The newest two, and one again at a step.
            assert len(encode_json(messages)) < 32_000_000
            assert kinds(messages) == sorted(kinds(messages), reverse=True)
            assert kinds(messages)[-1] == "image"
            steps += messages[: len(earlier)] != earlier
            earlier = messages
        assert steps == 2
        assert [turn.message for turn in history.turns("pond")] == turns
    assert earlier == replay(turns).messages


@pytest.mark.parametrize(("size", "is_certain"), [(32_500_000, False), (34_000_000, True)])
def test_a_request_is_too_large_for_certain_only_past_32_mebibytes(size, is_certain):
    request = {"messages": [user(*[text_document("a" * (size // 2))] * 2)]}
    [problem] = check_request(request)
    assert (problem.code, problem.certain) == ("request_too_large", is_certain)


def test_words_never_give_way():
    request = {"messages": [user("a" * 34_000_000)]}
    assert [problem.code for problem in check_request(request)] == ["request_too_large"]
    assert repair_request(request) == (request, [])


def test_a_document_that_gives_way_takes_its_citations_with_it():
    big = text_document("a" * 17_000_000)
    turns = user(big), reply(words("A", citations=[CITATION])), user(big)
    assert replay(turns[:2]).changes == []
    _, answer, last = replay(turns).messages
    assert (answer, last) == (assistant(words("A")), user(big))


def test_pillow_is_loaded_only_for_an_image():
    code = (
        "import sys; from accumulator.history import check_history;"
        "check_history([{'role': 'user', 'content': 'Hi'}]); print('PIL' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize("loads_at", [2, 3, 5])
def test_what_is_stored_but_not_sent_takes_no_room(history, monkeypatch, loads_at):
    monkeypatch.setattr(rules, "SAFE_REQUEST_BYTES", 200_000)  # Half is kept for the other keys.
    history.append("trip", user("Hello"))
    for number in range(1, 8):
        said = reply(words("a" * 15_000), id=str(number), unknown="b" * 15_000)
        history.extend("trip", [said, user(image(padding=300)) if number > 3 else user("More")])
        if number >= loads_at:
            made = history.replay("trip")
            assert made == replay(history.turns("trip"))
            assert bool(made.changes) == (number == 7)


@pytest.mark.parametrize("data", [picture(), b"\0\xff"])
def test_a_document_that_is_no_pdf_keeps_its_title_and_context(data):
    _, [message] = mended(user(document(data) | {"title": "The map", "context": "From Ann"}))
    assert all(part in str(message) for part in ("The map", "From Ann"))
    assert (str(image()) in str(message)) == (data == picture())
