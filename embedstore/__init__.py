"""Embed images and captions once, into a store that checks every read."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._errors import DamagedStoreError, EmbedstoreError, IncompleteFeatureError, InputError, StoreBusyError

if TYPE_CHECKING:
    from ._arrays.lazy import LazyFeature
    from .encoders._registry import register_encoder
    from .job._commands import embed, encode
    from .pca._estimator import IncrementalPCA
    from .pca._reduction import reduce
    from .scoring._comparison import SystemComparison, compare_systems
    from .scoring._files import score
    from .similarity._duplicates import duplicates
    from .similarity._search import search
    from .store._batches import Batches
    from .store._copying import copy
    from .store._inspection import verify
    from .store._repairing import repair
    from .store._store import Store, create, open
    from .table._reading import read_table

__all__ = [
    "Batches",
    "DamagedStoreError",
    "EmbedstoreError",
    "IncompleteFeatureError",
    "IncrementalPCA",
    "InputError",
    "LazyFeature",
    "Store",
    "StoreBusyError",
    "SystemComparison",
    "compare_systems",
    "copy",
    "create",
    "duplicates",
    "embed",
    "encode",
    "open",
    "read_table",
    "reduce",
    "register_encoder",
    "repair",
    "score",
    "search",
    "verify",
]

# Imported on first use, so that `--help` does not wait for pandas and scikit-learn.
_HOMES = {
    "Batches": ".store._batches",
    "IncrementalPCA": ".pca._estimator",
    "LazyFeature": "._arrays.lazy",
    "Store": ".store._store",
    "SystemComparison": ".scoring._comparison",
    "compare_systems": ".scoring._comparison",
    "copy": ".store._copying",
    "create": ".store._store",
    "duplicates": ".similarity._duplicates",
    "embed": ".job._commands",
    "encode": ".job._commands",
    "open": ".store._store",
    "read_table": ".table._reading",
    "reduce": ".pca._reduction",
    "register_encoder": ".encoders._registry",
    "repair": ".store._repairing",
    "score": ".scoring._files",
    "search": ".similarity._search",
    "verify": ".store._inspection",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'embedstore' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
