"""The page of `conform --html`, in a browser. `.ci/browser` installs those."""

import json
import shlex

import pytest

from accumulator.conformance import load_case
from tests.conformance.running import ADVISORY, CUT, HELLO, TWO, conform, scripted
from tests.explain.test_page import DESKTOP, PHONE, at_both_sizes, browser  # noqa: F401

pytestmark = pytest.mark.slow

CRLF, LONG = "framing/crlf", "size/long-thinking"
MARKUP = "</code></template><script>alert(1)</script><img src=x>"
FAULTY = scripted(
    f"if name in {(TWO, ADVISORY, CRLF)}: del body['id']\n"
    f"if name == {LONG!r}: body['content'][0]['thinking'] += '!'\n"
    f"if name == {CUT!r}: answer = {{'message': {{'id': {MARKUP!r}}}}}"
)
REQUIRED_FAILURES = [CUT, CRLF, LONG, TWO]


def written(folder, *options):
    conform("--command", FAULTY, *options, "--html", folder / "page.html")
    return (folder / "page.html").as_uri()


@pytest.fixture(scope="module")
def two_adapters(tmp_path_factory):
    return written(tmp_path_factory.mktemp("matrix"), "--peer", "accumulator")


@pytest.fixture
def open_page(browser):  # noqa: F811
    """Whatever a test does, the page must raise no error and ask for nothing but itself."""
    trouble = []
    context = browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"])
    context.on("weberror", lambda failure: trouble.append(failure.error))
    context.on("console", lambda message: trouble.append(message.text))
    context.on("request", lambda to: to.url.endswith("/page.html") or trouble.append(to.url))

    def opened(url, size=DESKTOP):
        tab = context.new_page()
        tab.set_viewport_size(size)
        tab.goto(url)
        return tab

    yield opened
    context.close()
    assert trouble == []


def shown(tab):
    rows = tab.locator("tr[data-case]:visible")
    return rows.evaluate_all("rows => rows.map(row => row.dataset.case)")


def open_failure(tab, case):
    tab.click(f'tr[data-case="{case}"] td button')


def copied(tab, button):
    button.click()
    button.filter(has_text="Copied").wait_for()
    return tab.evaluate("navigator.clipboard.readText()")


def copied_part(tab, title):
    return copied(tab, tab.locator(f'#parts section:has(h3:text-is("{title}")) button'))


@at_both_sizes
def test_it_opens_on_the_verdicts_and_on_what_fails_the_run(open_page, two_adapters, size):
    tab = open_page(two_adapters, size)
    verdicts = tab.locator(".summary strong")
    assert verdicts.all_inner_texts() == ["FAILED: 4 required cases", "PASSED"]
    assert verdicts.first.bounding_box()["y"] < size["height"]
    assert shown(tab) == REQUIRED_FAILURES


@at_both_sizes
def test_it_narrows_to_a_level_and_to_an_adapter(open_page, two_adapters, size):
    tab = open_page(two_adapters, size)
    tab.select_option("#level", "advisory")
    assert shown(tab) == [ADVISORY] and tab.inner_text("#shown").startswith("1 of 3")
    tab.select_option("#adapter", label="accumulator")
    assert shown(tab) == []
    tab.select_option("#show", label="All cases")
    assert ADVISORY in shown(tab) and HELLO not in shown(tab)
    assert set(tab.locator("td:visible").all_inner_texts()) == {"pass"}
    assert tab.locator(".summary:visible h2").all_inner_texts() == ["accumulator"]


def test_known_failures_are_marked_and_do_not_count(open_page, tmp_path):
    (tmp_path / "known").write_text(f"{CUT}\n{CRLF}\n{LONG}\n")
    tab = open_page(written(tmp_path, "--known-failures", tmp_path / "known"))
    assert (tab.inner_text(".summary strong"), shown(tab)) == ("FAILED: 1 required case", [TWO])
    tab.select_option("#show", label="All failures")
    assert tab.locator("td:visible").all_inner_texts() == ["known", "known", "known", "wrong"]


@at_both_sizes
def test_one_panel_copies_the_exact_stream_the_whole_values_and_the_command(
    open_page, two_adapters, size
):
    tab = open_page(two_adapters, size)
    open_failure(tab, CRLF)
    assert copied_part(tab, "The stream") == load_case(CRLF).sse
    repeat = shlex.split(copied_part(tab, "To repeat it"))
    assert "FAILED: 1 required case" in conform(*repeat[2:]).stdout
    tab.click("#close")
    open_failure(tab, LONG)
    text = load_case(LONG).message["content"][0]["thinking"]
    assert json.loads(copied_part(tab, "What came"))["content"][0]["thinking"] == text + "!"
    everything = copied(tab, tab.locator("#copy-all"))
    assert f"got {json.dumps(text + '!', ensure_ascii=False)}" in everything
    assert load_case(LONG).sse in everything and f"--case {LONG}" in everything


def test_it_copies_where_there_is_no_clipboard_to_ask_for(open_page, two_adapters):
    tab = open_page(two_adapters)
    tab.evaluate("void (navigator.clipboard.writeText = undefined)")
    open_failure(tab, CRLF)
    assert copied_part(tab, "The stream") == load_case(CRLF).sse


def test_the_panel_closes_in_three_ways_and_shows_markup_as_text(open_page, two_adapters):
    tab = open_page(two_adapters)
    closings = tab.locator("#close").click, lambda: tab.keyboard.press("Escape")
    for close in (*closings, lambda: tab.mouse.click(3, 3)):
        open_failure(tab, CUT)
        assert MARKUP in tab.inner_text("#parts")
        close()
        assert tab.locator("#panel").is_hidden()


def test_nothing_is_wider_than_a_phone(open_page, two_adapters):
    tab = open_page(two_adapters, PHONE)
    tab.select_option("#show", label="All cases")
    open_failure(tab, LONG)
    widest = "parts => Math.max(...parts.map(part => part.scrollWidth))"
    assert tab.locator("html, #scroller, #panel, #parts").evaluate_all(widest) <= PHONE["width"]
    button = tab.locator("#close").bounding_box()
    assert button["x"] + button["width"] <= PHONE["width"]
