"""The page's main jobs, in Firefox. `.ci/browser` installs that and its driver."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from accumulator.explain.page import page
from accumulator.explain.trace import trace
from tests.explain.test_page import LONG
from tests.support import WEATHER, invoke

pytestmark = pytest.mark.slow

webdriver = pytest.importorskip("selenium.webdriver", reason="needs selenium")
Keys = webdriver.Keys


@pytest.fixture(scope="module")
def firefox():
    program = shutil.which("firefox") or shutil.which("firefox-esr")
    driver = shutil.which("geckodriver", path=Path(sys.executable).parent)
    if not (program and driver):
        pytest.skip("needs Firefox and geckodriver")
    options = webdriver.FirefoxOptions()
    options.add_argument("-headless")
    options.binary_location = program
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as browser:
        browser.implicitly_wait(30)
        yield browser


@pytest.fixture
def open_page(firefox, tmp_path):
    """Gives a function that finds an element by its selector."""

    def opened(source, at):
        (tmp_path / "page.html").write_text(page(trace(source), "reply.sse"), "utf-8")
        firefox.get(f"{(tmp_path / 'page.html').as_uri()}#{at}")
        firefox.find_element("css selector", "#body .line")
        return lambda selector: firefox.find_element("css selector", selector)

    return opened


def with_control(firefox, key):
    webdriver.ActionChains(firefox).key_down(Keys.CONTROL).send_keys(key).key_up(
        Keys.CONTROL
    ).perform()


def pasted(firefox):
    field = firefox.execute_script(
        "return document.body.appendChild(document.createElement('textarea'))"
    )
    firefox.execute_script("arguments[0].focus()", field)
    with_control(firefox, "v")
    return field.get_property("value")


def test_moving_by_key_number_and_list_and_reloading(firefox, open_page):
    find = open_page(WEATHER, 16)
    find("#forward").send_keys(Keys.SPACE)
    assert (find("#position").text, find("#preview mark").text) == ("Event 17", "omsø")
    find("#number").send_keys(Keys.BACKSPACE * 2, "11", Keys.ENTER)
    firefox.refresh()
    assert find("#body mark").text.strip() == "check the"
    find("#blocks-button").click()
    find("#blocks li:last-child button").click()
    assert firefox.current_url.endswith("#14")


def test_copy_gives_what_fold_prints(firefox, open_page):
    open_page(LONG, 3)("#copy").click()
    assert pasted(firefox) == invoke("fold", input=LONG).stdout


def test_a_selection_is_copied_whole(firefox, open_page):
    firefox.execute_script(
        "getSelection().selectAllChildren(arguments[0])", open_page(LONG, 99)("#body")
    )
    with_control(firefox, "c")
    assert json.loads(pasted(firefox)) == json.loads(invoke("fold", input=LONG).stdout)
