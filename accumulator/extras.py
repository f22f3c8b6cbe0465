"""Features that stand on an optional package say how to install it."""

from collections.abc import Iterator
from contextlib import contextmanager


class MissingExtra(ImportError):
    """An optional package is not installed. The message gives the command that installs it."""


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
