"""Arguments that may be a store, or something else."""

import os
from pathlib import Path

from .store import Store, open


def as_store(given: object) -> Store | None:
    """The store that ``given`` is or names."""
    if isinstance(given, str | os.PathLike) and Path(given).suffix in (".zarr", ".h5"):
        return open(given)
    return given if isinstance(given, Store) else None
