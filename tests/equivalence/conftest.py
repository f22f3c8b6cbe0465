import os

import pytest


@pytest.fixture(autouse=True)
def no_real_key(monkeypatch):
    """A developer's own key and server must not take part in these tests."""
    for name in list(os.environ):
        if name.startswith("ANTHROPIC_"):
            monkeypatch.delenv(name)
