"""From a name to the stored features behind it, and from those to one lazy feature."""

from collections.abc import Callable, Collection

from ..lazy import Join, LazyFeature, Ones
from ..names import canonical, stored_name, view_parts


def stored_parts(name: str, stored: Collection[str]) -> list[str]:
    """The names that ``name`` reads. Some may be absent from ``stored``."""
    if name in stored:
        return [name]
    name = canonical(name)
    if name not in stored and "+" in name:
        return [leaf for part in name.split("+") for leaf in stored_parts(part, stored)]
    return [name] if name in stored else [stored_name(part) for part in view_parts(name) or [name]]


def assemble(name: str, stored: Collection[str], read: Callable[[str], LazyFeature]) -> LazyFeature:
    parts = stored_parts(name, stored)
    if len(parts) == 1:
        return read(parts[0])
    if "+" in name:
        return Join([assemble(part, stored, read) for part in name.split("+")])
    text, image = map(read, parts)
    # The separator is one token wide after token vectors, and ten wide after ids.
    return Join([text, Ones(len(text), text.shape[2] if text.ndim == 3 else 10), image], "float32")
