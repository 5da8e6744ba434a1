"""The errors that users are meant to read. The command line prints these without a traceback."""

import re
import warnings
from collections.abc import Mapping

# What can be secret in a URL: a user's name and password, and a signature in its query. A Path drops one slash.
_SECRETS = re.compile(r"(?i)\b((?:https?|s3|gs|hf):/+)(?:[^/\s]*@)?([^?\s]*)(\?[^\s'\"]*=[^\s'\"]*)?")


def without_secrets(text: str) -> str:
    """Return a message with each URL in it cut down to its address."""
    return _SECRETS.sub(lambda url: url[1] + url[2] + ("?..." if url[3] else ""), text)


class EmbedstoreError(Exception):
    """The base of the errors that embedstore raises for users. Each message names a cause and what to do."""

    def __init__(self, *parts: object) -> None:
        super().__init__(*(without_secrets(part) if isinstance(part, str) else part for part in parts))


class InputError(EmbedstoreError, ValueError):
    """A file, argument or array that cannot be used. It is also a ``ValueError``.

    Examples
    --------
    >>> import embedstore
    >>> try:
    ...     embedstore.IncrementalPCA(0).fit([[1.0, 2.0]])
    ... except embedstore.InputError as error:
    ...     print(error)
    `n_components` must be a whole number from 1 up, not 0.
    """


class MissingColumnError(InputError):
    """A table lacks a column that is needed, or that was named."""


class UnknownFeatureError(InputError, KeyError):
    """The store has no feature of that name. It is also a ``KeyError``."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put it in quotes


class IncompleteFeatureError(EmbedstoreError, ValueError):
    """A feature does not cover some rows yet, or a reduction is older than its source. It is a ``ValueError``."""


class DamagedStoreError(EmbedstoreError, OSError):
    """Bytes read from a store are not the ones that were written. It is also an ``OSError``."""


class StoreBusyError(EmbedstoreError, OSError):
    """Another job is writing to the store. It is also an ``OSError``."""


class DiskFullError(EmbedstoreError, OSError):
    """A store's disk, or a limit on the size of files, has no room for more. It is also an ``OSError``."""


class DataWarning(UserWarning):
    """Something in the data that is allowed, but may not be what its owner meant."""


def warn(message: str) -> None:
    """Give a `DataWarning`."""
    warnings.warn(without_secrets(message), DataWarning, stacklevel=2)


def differences(found: Mapping[str, object], wanted: Mapping[str, object]) -> str:
    """Return text such as ``"layer 6, not 12; length 200, not 64"``, which is empty if the two agree."""
    keys = [key for key in {**wanted, **found} if found.get(key) != wanted.get(key)]
    return "; ".join(f"{key.replace('_', ' ')} {found.get(key)}, not {wanted.get(key)}" for key in keys)


def more(count: int, what: str) -> str:
    """Return text such as ``" (3 more are missing)"``, for a message that names the first of ``count`` faults."""
    return f" ({count - 1:,} more {what})" if count > 1 else ""
