"""The page, in Chromium. `.ci/browser` installs that."""

import json
import shutil

import pytest

from accumulator import MessageAccumulator, check
from accumulator.explain.page import page
from accumulator.explain.trace import trace
from accumulator.fold import rules
from tests.support import WEATHER, block, call, delta, end, error, invoke, sse, start, stop, text

pytestmark = pytest.mark.slow

DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 390, "height": 720}
at_both_sizes = pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])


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
    own = path.as_uri(), "blob:", "data:"
    context = browser.new_context(offline=True)
    context.on("weberror", lambda failure: trouble.append(failure.error))
    context.on("console", lambda message: trouble.append(message.text))
    context.on("request", lambda to: to.url.startswith(own) or trouble.append(to.url))

    def opened(source, *, at=1, title="reply.sse", size=DESKTOP):
        path.write_text(page(trace(source), title), "utf-8")
        tab = context.new_page()
        tab.set_viewport_size(size)
        tab.goto(f"{path.as_uri()}#{at}")
        tab.wait_for_selector("#body .line")
        return tab

    yield opened
    context.close()
    assert trouble == []


def pasted(tab):
    tab.evaluate("document.body.append(document.createElement('textarea'))")
    tab.locator("textarea").focus()
    tab.keyboard.press("Control+v")
    value = tab.input_value("textarea")
    tab.locator("textarea").evaluate("field => field.remove()")
    return value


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
    assert [bar.get_attribute("title") for bar in tab.locator(".bar").all()] == [
        "tool_use find (invalid)",
        "text (open)",
    ]
    assert tab.locator(".finding-mark").count() == 3
    for expected in (5, "invalid_input"), (6, "index_gap"), (8, "failed"), (5, "invalid_input"):
        tab.keyboard.press("f")
        assert (position(tab), tab.text_content(".finding code")) == expected
    assert tab.text_content("#preview-note") == "bad JSON"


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


LONG = sse(
    [
        start(),
        *text(0, "é😀\n" * 2000, "\u202e"),
        *call(1, json.dumps({"n": 2**70, "rows": [{"row": "a" * 900}] * 300})),
        *end("tool_use"),
    ]
)


@pytest.mark.parametrize(
    ("data", "options"), [(LONG, []), (LONG[:-200], ["--partial"])], ids=["whole", "cut"]
)
def test_copy_gives_what_fold_prints(open_page, data, options):
    tab = open_page(data, at=3)
    assert tab.text_content("#copy") == ("Copy what arrived" if options else "Copy body")
    tab.click("#copy")
    assert pasted(tab) == invoke("fold", *options, input=data).stdout


@at_both_sizes
def test_download_gives_what_fold_prints(open_page, size):
    tab = open_page(LONG, size=size)
    with tab.expect_download() as download:
        tab.click("#download")
    assert download.value.suggested_filename == "reply.json"
    assert download.value.path().read_bytes() == invoke("fold", input=LONG).stdout_bytes


def test_a_selection_is_copied_whole_and_never_looks_whole_while_it_is_not(open_page):
    tab = open_page(LONG, at=99)
    with pytest.raises(json.JSONDecodeError):
        json.loads(tab.locator("#body .string:has(.more)").first.text_content())
    tab.locator("#body").select_text()
    tab.keyboard.press("Control+c")
    assert json.loads(pasted(tab)) == json.loads(invoke("fold", input=LONG).stdout)


@at_both_sizes
def test_any_event_or_block_can_be_reached_and_the_address_follows(open_page, size):
    small = [event for at in range(1, 8) for event in text(at, "a")]
    tab = open_page(sse([start(), *text(0, *"a" * 13_000), *small, *end()]), size=size)
    tab.fill("#number", "12345")
    tab.press("#number", "Enter")
    assert (position(tab), tab.evaluate("location.hash")) == (12345, "#12345")
    tab.click("#forward")
    tab.reload()
    tab.wait_for_selector("#body .line")
    assert (position(tab), tab.input_value("#number")) == (12346, "12346")
    for number in range(1, 8):
        tab.click("#blocks-button")
        tab.locator("#blocks li button").nth(number).click()
        assert position(tab) == 13_001 + 3 * number


@at_both_sizes
def test_each_finding_can_be_reached_where_check_places_it(open_page, size):
    data = sse([start(), *text(0, *"a" * 999), *call(2, "{"), stop(2), *end("tool_use")])
    places = [found.event_number for found in check(data)]
    assert places == [1003, 1005, 1006]
    tab = open_page(data, size=size)
    assert (tab.text_content("#ending"), tab.locator(".badge.complete").count()) == (
        "complete, with findings",
        0,
    )
    for place in places:
        tab.click(".finding-mark")
        assert position(tab) == place
    for number, place in enumerate(places):
        tab.click("#findings-button")
        tab.locator("#all-findings li button").nth(number).click()
        assert position(tab) == place


def test_an_event_is_shown_as_sent_with_its_stray_lines_and_its_error(open_page):
    stray = b'[12:00] data: {"type":"ping"}\n\n'
    broken = b'data: {"a":"%b"!,"b":"%b"}\n\n' % ("😀".encode() * 5000, b"b" * 5000)
    tab = open_page(sse([start()]) + b"set-cookie: secret\n" + stray + broken, at=2)
    assert tab.text_content("#wire") == stray.decode().strip()
    tab.click("#forward")
    assert marked(tab, "#wire") == ["!"]


def test_on_a_phone_each_change_is_in_sight_and_no_label_is_clipped(open_page):
    tab, changes = open_page(WEATHER, size=PHONE), 0
    clipped = (
        "all => all.filter(one => one.scrollWidth > one.clientWidth).map(one => one.outerHTML)"
    )
    for _ in range(23):
        if tab.locator("#body mark").count():
            mark, pane = tab.locator("#body mark").first, tab.locator("#body-pane .scroll")
            mark, pane = mark.bounding_box(), pane.bounding_box()
            assert pane["y"] <= mark["y"] < pane["y"] + pane["height"] - 12 < PHONE["height"]
            changes += 1
        assert tab.locator(".bar, h2, h2 *, button, html").evaluate_all(clipped) == []
        tab.keyboard.press("ArrowRight")
    assert changes == 17


def test_on_a_phone_a_finding_does_not_cut_off_the_rule(open_page):
    tab = open_page(WEATHER.read_bytes().replace(b'"oms', b'"\\"oms'), size=PHONE)
    tab.keyboard.press("f")
    assert tab.text_content("#sentence").endswith("this call must not run.")
    for selector in "#explanation", "html":
        assert tab.locator(selector).evaluate("box => box.scrollHeight <= box.clientHeight")


def test_space_presses_the_button_that_has_the_focus(open_page):
    tab = open_page(WEATHER)
    tab.press("#forward", "Space")
    assert (position(tab), tab.text_content("#play")) == (2, "Play")


def test_the_page_lists_the_rules_of_the_fold(open_page):
    tab = open_page(WEATHER)
    tab.click("text=The rules")
    listed = tab.locator("#about li").all_inner_texts()
    account = " ".join(rules.__doc__.replace("`", "").split())
    assert all(f"{number}. {rule}" in account for number, rule in enumerate(listed, 1))
    assert len(listed) == 7
