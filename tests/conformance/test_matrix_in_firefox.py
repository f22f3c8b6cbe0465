"""The main jobs of the matrix, in Firefox."""

import pytest

from accumulator.conformance import load_case
from tests.conformance.running import TWO
from tests.conformance.test_matrix import written
from tests.explain.test_page_in_firefox import firefox, pasted  # noqa: F401

pytestmark = pytest.mark.slow


def test_a_failure_opens_and_its_stream_is_copied(firefox, tmp_path):  # noqa: F811
    firefox.get(written(tmp_path, "--case", "text"))
    assert firefox.find_element("id", "shown").text.startswith("1 of ")
    firefox.find_element("css selector", f'tr[data-case="{TWO}"] td button').click()
    firefox.find_element("xpath", '//h3[text()="The stream"]/../button').click()
    firefox.find_element("xpath", '//button[text()="Copied"]')
    firefox.find_element("id", "close").click()
    assert pasted(firefox) == load_case(TWO).sse
