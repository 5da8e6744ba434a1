"""From a name to the stored features behind it, and from those to one lazy feature."""

from collections.abc import Callable, Collection

from .._arrays.lazy import Join, LazyFeature, Ones
from ..agreement import Agreement
from ..names import canonical, joined, parse_options, stored_name, view_parts


def sides(name: str, stored: Collection[str]) -> list[str]:
    """The features and views that lie side by side in ``name``. A stored name hides any other meaning."""
    if name in stored:
        return [name]
    name = canonical(name)
    parts = [name] if name in stored else name.split("+")
    return [side for part in parts for side in ([part] if part in stored else joined(part))]


def stored_parts(name: str, stored: Collection[str]) -> list[str]:
    """The names that ``name`` reads. Some may be absent from ``stored``."""
    return [part for side in sides(name, stored) for part in _behind(side, stored)]


def assemble(name: str, stored: Collection[str], read: Callable[[str], LazyFeature]) -> LazyFeature:
    features = [_view(side, [*map(read, _behind(side, stored))]) for side in sides(name, stored)]
    return Join(features) if features[1:] else features[0]


def _behind(side: str, stored: Collection[str]) -> list[str]:
    return [side] if side in stored else [stored_name(part) for part in view_parts(side) or [side]]


def _view(name: str, parts: list[LazyFeature]) -> LazyFeature:
    if len(parts) == 1:
        return parts[0]
    (text, image), kind = parts, parse_options(name)[0]
    if kind.startswith("siglip"):
        return Agreement(text, image, summed=kind == "siglip-fit")
    # The separator is one token wide after token vectors, and ten wide after ids.
    return Join([text, Ones(len(text), text.shape[2] if text.ndim == 3 else 10), image], "float32")
