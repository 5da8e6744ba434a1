"""Libraries that only an extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager

from .._errors import InputError


@contextmanager
def needing(extra: str, what: str) -> Iterator[None]:
    """Turn an ImportError into advice to install ``extra``. ``what`` starts the message, as in "`scheduler`"."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"{what} needs {error.name or error}, which is not installed. "
            f'Run pip install ".[{extra}]" in the embedstore folder.'
        ) from None
