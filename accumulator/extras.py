"""Features that stand on an optional package, or on a recent SDK, say what to install."""

import re
from collections.abc import Iterator
from contextlib import contextmanager


class MissingExtra(ImportError):
    """A package is missing or too old. The message gives the command that installs it."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wraps the imports of the packages that `extra` installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"this needs {error.name}: run `pip install '.[{extra}]'` in a checkout of"
            f" message-accumulator, or `pip install 'message-accumulator[{extra}] @ git+URL'`",
            name=error.name,
        ) from error


@contextmanager
def needs_recent_sdk(feature: str) -> Iterator[None]:
    """Wraps the imports of a feature that older versions of `anthropic` cannot serve."""
    from anthropic import __version__ as version

    if tuple(map(int, re.findall(r"\d+", version)[:2])) < (2, 25):
        raise MissingExtra(
            f"{feature} needs anthropic 2.25 or later, and this is {version}: run"
            " `pip install --upgrade anthropic`. Folding and history work with this version."
        )
    yield
