"""Caption generators that train on a store's image vectors.

`train` reads a store's captions and vectors (``_data``), fits a recurrent network to them (``_network``,
``_training``) and saves it in a folder (``_files``). A `Captioner` then writes captions with it (``_decoding``).
"""

from typing import Any

import lazy_loader

from .._io.extras import needing

# The public names are in __init__.pyi. Each is imported on first use, as most of them need torch.
_import, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    with needing("embed", "A captioner"):
        return _import(name)
