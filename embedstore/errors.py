"""The errors that users are meant to read. The command line prints these without a traceback."""


class EmbedstoreError(Exception):
    """The base of every error whose message names a cause and a cure."""


class InputError(EmbedstoreError, ValueError):
    """A file, option or array that cannot be used as given."""


class UnknownFeatureError(InputError, KeyError):
    """A name that the store does not hold."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put it in quotes


class IncompleteFeatureError(EmbedstoreError, ValueError):
    """Rows that a feature does not cover yet, or a reduction older than its source."""


class DamagedStoreError(EmbedstoreError, OSError):
    """Bytes that are not the ones that were written."""


class StoreBusyError(EmbedstoreError, OSError):
    """Another job is writing to the store."""


def more(count: int, what: str) -> str:
    """For a message that names the first of ``count`` faults."""
    return f" ({count - 1:,} more {what})" if count > 1 else ""
