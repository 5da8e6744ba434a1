"""``register_encoder``: features from a user's own code."""

import re
from collections.abc import Callable
from typing import Any

from ..errors import InputError
from ..names import JOINS, VIEWS
from .functions import Registered
from .registry import FEATURES, Entry


def register_encoder(
    name: str,
    function: Callable[..., Any],
    *,
    captions: bool = True,
    image_size: int | None = None,
    version: str = "1",
) -> None:
    """Make ``name`` a feature for ``embed``, ``encode`` and saved judges, in this process.

    ``function`` gets a list of normalised captions, or with ``image_size`` that and a list of square RGB Pillow
    images (with ``captions=False``, only the images). It returns numbers of shape ``(len(list), ...)``, which
    are stored as float32. A row's values must not depend on the other rows. ``version`` is the feature's
    identity: change it whenever the values change.

    >>> register_encoder("lengths", lambda captions: [[len(text), text.count(" ")] for text in captions])
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"{name!r} cannot name an encoder. Use letters, digits, '-', '_' and '.'.")
    if name in VIEWS or name in JOINS or (name in FEATURES and isinstance(FEATURES[name].builder, str)):
        raise InputError(f"'{name}' is a built-in feature. Give your encoder another name.")
    if not callable(function):
        raise InputError(f"An encoder is a function from a list of rows to an array, not {type(function).__name__}.")
    if not (captions if image_size is None else isinstance(image_size, int) and image_size > 0):
        raise InputError(f"'{name}' needs captions, photos or both. For photos, give image_size in pixels.")
    columns = ("image",) * bool(image_size) + ("caption",) * bool(captions)
    FEATURES[name] = Entry(Registered(name, function, bool(captions), image_size, str(version)), columns)
