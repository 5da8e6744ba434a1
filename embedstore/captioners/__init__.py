"""Caption generators that train on a store's image vectors.

`train` reads a store's captions and vectors (``_data``), fits a recurrent network to them (``_network``,
``_training``) and saves it in a folder (``_files``). A `Captioner` then writes captions with it (``_decoding``).
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._settings import Decoding, Settings, require_torch

if TYPE_CHECKING:
    from ._captioner import Captioner, load
    from ._training import train

__all__ = ["Captioner", "Decoding", "Settings", "load", "train"]


def __getattr__(name: str) -> Any:
    """Import the names that need torch when they are first used."""
    if name not in __all__:
        raise AttributeError(f"module '{__name__}' has no attribute {name!r}")
    require_torch()
    return getattr(import_module("._training" if name == "train" else "._captioner", __name__), name)
