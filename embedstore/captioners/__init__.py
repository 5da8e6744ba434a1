"""Caption generators that train on a store's image vectors."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .requirements import require_torch
from .settings import Decoding, Settings

if TYPE_CHECKING:
    from .captioner import Captioner, load
    from .training import train

__all__ = ["Captioner", "Decoding", "Settings", "load", "train"]


def __getattr__(name: str) -> Any:
    """torch is imported on first use."""
    if name not in __all__:
        raise AttributeError(f"module '{__name__}' has no attribute {name!r}")
    require_torch()
    return getattr(import_module(".training" if name == "train" else ".captioner", __name__), name)
