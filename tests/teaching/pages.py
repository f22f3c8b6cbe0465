"""The teaching pages, and the fenced blocks in them."""

import re

from tests.support import ROOT

TUTORIAL, MISTAKES, SPECIFICATION = (
    (ROOT / "docs" / f"{name}.md").read_text("utf-8")
    for name in ("tutorial", "mistakes", "specification")
)


def fenced(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page)
