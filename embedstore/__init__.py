"""Embed images and captions once, into a store that checks every read."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._old_pickles import MovedClassFinder
from .errors import DamagedStoreError, EmbedstoreError, IncompleteFeatureError, InputError, StoreBusyError

if TYPE_CHECKING:
    from ._arrays.lazy import LazyFeature
    from .encoders.registry import register_encoder
    from .job.commands import embed, encode
    from .pca.estimator import IncrementalPCA
    from .pca.reduction import reduce
    from .scoring.comparison import SystemComparison, compare_systems
    from .scoring.files import score
    from .similarity.nearest import search
    from .similarity.twins import duplicates
    from .store.batches import Batches
    from .store.copying import copy
    from .store.inspection import verify
    from .store.repairing import repair
    from .store.store import Store, create, open
    from .table.reading import read_table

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
    "Batches": ".store.batches",
    "IncrementalPCA": ".pca.estimator",
    "LazyFeature": "._arrays.lazy",
    "Store": ".store.store",
    "SystemComparison": ".scoring.comparison",
    "compare_systems": ".scoring.comparison",
    "copy": ".store.copying",
    "create": ".store.store",
    "duplicates": ".similarity.twins",
    "embed": ".job.commands",
    "encode": ".job.commands",
    "open": ".store.store",
    "read_table": ".table.reading",
    "reduce": ".pca.reduction",
    "register_encoder": ".encoders.registry",
    "repair": ".store.repairing",
    "score": ".scoring.files",
    "search": ".similarity.nearest",
    "verify": ".store.inspection",
}

sys.meta_path.insert(0, MovedClassFinder())


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'embedstore' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
