"""The page, in Chromium. `.ci/browser` installs that."""

import json
import shutil

import pytest

from accumulator import MessageAccumulator
from accumulator.explain.page import page
from accumulator.explain.trace import trace
from tests.support import WEATHER, block, call, delta, end, error, sse, start, stop, text

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with api.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(browser, tmp_path):
    """Whatever a test does, the page must raise no error and ask for nothing but itself."""
    path, trouble = tmp_path / "page.html", []
    context = browser.new_context(offline=True)
    context.on("weberror", lambda failure: trouble.append(failure.error))
    context.on("console", lambda message: trouble.append(message.text))
    context.on("request", lambda to: to.url.startswith(path.as_uri()) or trouble.append(to.url))

    def opened(source, *, at=1, title="reply.sse"):
        path.write_text(page(trace(source), title), "utf-8")
        tab = context.new_page()
        tab.goto(f"{path.as_uri()}#{at}")
        tab.wait_for_selector("#body .line")
        return tab

    yield opened
    context.close()
    assert trouble == []


def position(tab):
    return int(tab.input_value("#slider")) + 1


def marked(tab, pane):
    return tab.locator(f"{pane} mark").all_text_contents()


def is_in_sight(tab, selector):
    inner = tab.locator(selector).last.bounding_box()
    outer = tab.locator("#body-pane .scroll").bounding_box()
    return outer["y"] <= inner["y"] <= outer["y"] + outer["height"] - inner["height"]


def test_the_body_is_the_folds_snapshot_at_every_step_in_both_directions(open_page):
    exacting = '{"b":1.0,"2":12345678901234567890,"1":null,"__proto__":{"literal":[]}}'
    events = [start(), *text(0, "a\ud83d", "\ude00")[:-1], stop(0, incomplete=True)]
    events += [block(0, "text", text=""), *[delta(0, "citations_delta", citation={"n": 1})] * 2]
    events += [*call(1, exacting[:20], exacting[20:]), stop(0), *end("tool_use")]
    accumulator, tab = MessageAccumulator(), open_page(events)
    snapshots = [accumulator.feed(event) or accumulator.snapshot() for event in events]
    for key, expected in (
        ("ArrowRight", snapshots),
        ("ArrowLeft", [snapshots[-1], *snapshots[::-1]]),
    ):
        for snapshot in expected:
            assert json.dumps(json.loads(tab.text_content("#body"))) == json.dumps(snapshot)
            tab.keyboard.press(key)


def test_a_step_shows_its_event_its_change_its_rule_and_its_call(open_page):
    tab = open_page(WEATHER, at=17)
    assert tab.text_content("#wire") == "\n".join(WEATHER.read_text("utf-8").split("\n")[48:50])
    assert json.loads(tab.text_content("#event")) == delta(
        2, "input_json_delta", partial_json='omsø", "ho'
    )
    assert tab.text_content("#rule") == "Rule 3"
    assert tab.text_content("#buffer") == '{"city": "Tromsø", "ho'
    assert json.loads(tab.text_content("#preview")) == {"city": "Tromsø"}
    assert (marked(tab, "#buffer"), marked(tab, "#preview")) == (['omsø", "ho'], ["omsø"])
    tab.locator("#slider").fill("20")
    assert marked(tab, "#body") == ['"stop_reason": "tool_use",', '"output_tokens": 87,']
    assert not tab.is_visible("#call")


def test_keys_buttons_and_the_timeline_move(open_page):
    tab = open_page(WEATHER, at=3)
    for key, expected in [
        ("Shift+ArrowRight", 6),
        ("ArrowRight", 7),
        ("Shift+ArrowLeft", 4),
        ("End", 23),
        ("ArrowRight", 23),
        ("Home", 1),
        ("ArrowLeft", 1),
    ]:
        tab.keyboard.press(key)
        assert position(tab) == expected, key
    for target, expected in ("#forward", 2), (".bar.call", 14), ("#back", 13), ("#ending", 23):
        tab.click(target)
        assert position(tab) == expected, target
    tab.locator("#slider").press("ArrowLeft")
    assert position(tab) == 22


def test_play_runs_to_the_end_unless_it_is_paused(open_page):
    tab = open_page(WEATHER)
    tab.clock.install(time=0)
    tab.clock.pause_at(3600)
    tab.click("#play")
    tab.clock.run_for(2000)
    tab.keyboard.press("Space")
    tab.clock.run_for(60_000)
    assert position(tab) == 3
    tab.keyboard.press("Space")
    tab.clock.run_for(60_000)
    assert (position(tab), tab.text_content("#play")) == (23, "Play")


def test_findings_are_marked_where_they_occur(open_page):
    tab = open_page(sse([start(), *call(0, '{"a":"b",', "!"), *text(5, "a")[:-1], error()]))
    assert tab.text_content("#ending") == "failed"
    assert tab.locator(".bar").all_text_contents() == ["tool_use find (invalid)", "text (open)"]
    assert tab.locator(".finding-mark").count() == 3
    for expected in (5, "invalid_input"), (6, "index_gap"), (8, "failed"), (5, "invalid_input"):
        tab.keyboard.press("f")
        assert (position(tab), tab.text_content(".finding code")) == expected
    assert tab.text_content("#preview-note").startswith("ended")


def test_an_empty_input_has_a_page_too(open_page):
    assert "the input is empty" in open_page(b"").text_content("#findings")


def test_content_stays_text(open_page):
    markup = "</script><img src=x onerror=alert(1)><!--\u202e`$data"
    events = [start(model=markup), *text(0, markup), {"type": markup}, block(1, markup), stop(1)]
    events += [*call(2, json.dumps({markup: markup}), name=markup), error(markup)]
    tab = open_page(sse(events), title=markup)
    for _ in events:
        assert tab.locator("img").count() == 0
        assert "\u202e" not in tab.inner_text("body")
        tab.keyboard.press("ArrowRight")
    assert json.loads(tab.text_content("#body"))["content"][0]["text"] == markup
    assert tab.text_content("#title") == markup.replace("\u202e", r"\u202e")


def test_light_dark_and_narrow(open_page):
    tab = open_page(WEATHER, at=17)
    red = "body => parseInt(getComputedStyle(body).backgroundColor.slice(4))"
    assert tab.locator("body").evaluate(red) > 200
    tab.emulate_media(color_scheme="dark")
    assert tab.locator("body").evaluate(red) < 50
    tab.set_viewport_size({"width": 320, "height": 640})
    assert tab.locator("html").evaluate("html => html.scrollWidth") == 320
    assert tab.locator("#body-pane").bounding_box()["width"] > 280


def test_20_000_events_make_a_small_page_that_folds_what_is_long(open_page, tmp_path):
    words = [f"word{number} " for number in range(17_000)]
    blocks = [event for at in range(1, 1001) for event in text(at, f"block {at}")]
    tab = open_page(sse([start(), *text(0, *words), *blocks, *end()]), at=17_002)
    assert (tmp_path / "page.html").stat().st_size < 600_000
    assert marked(tab, "#body") == ["word16999 "]
    assert len(tab.text_content("#body")) < 2000
    tab.click("#body .more")
    assert json.loads(tab.text_content("#body"))["content"][0]["text"] == "".join(words)
    tab.locator("#slider").fill("19998")
    assert marked(tab, "#body") == ["block 999"]
    assert is_in_sight(tab, "#body mark")
    assert tab.locator("#body .line").count() < 200
    tab.get_by_text("more members").click()
    assert "block 50" in tab.text_content("#body")
