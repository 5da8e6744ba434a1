"""What a saved judge or captioner remembers of its feature, so that it is never fed another.

With a ``Recipe`` it can find the same feature in another store, check one that it is handed, or compute it anew.
"""

import math
import threading
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from itertools import zip_longest
from typing import Any, Self

import numpy as np
import pandas as pd

from ._arrays.lazy import ArrayFeature, LazyFeature
from ._errors import InputError, differences
from ._names import split_reduction
from .encoders._graphs import GRAPHS, GraphEncoder, graphs_in
from .encoders._interface import Feature
from .encoders._registry import FEATURES, Request, requests, stored_request
from .job._encoding import as_table, encode_requests
from .job._engines import LocalEngine
from .photos._photos import Folders
from .store._format import FeatureRecord, Layout
from .store._pooling import Pooled
from .store._reader import StoredFeature
from .store._store import Store
from .store._views import Agreement, assemble, sides, stored_parts
from .table._table import Table


@dataclass(frozen=True)
class Part:
    """One stored feature's name, row shape and identity. A user's own array has an empty identity."""

    name: str
    shape: list[int]
    identity: dict[str, Any]

    @classmethod
    def of(cls, record: FeatureRecord) -> Self:
        identity = dict(record.identity)
        # A projection is fitted to one store's rows, so the same name elsewhere means other axes.
        if record.sources:
            identity["projection"] = record.digest()
        elif "components" in record.arrays:
            identity["projection"] = record.arrays["components"].checksum
        return cls(record.name, list(record.layout.row_shape), identity)

    def differences(self, wanted: "Part") -> str:
        """How this part was made otherwise than ``wanted``, whatever their names. It is empty if they are alike."""
        # How photos were decoded and resized changes values only by rounding, as the precision does.
        rounding = {"decoding": None, "resizing": None}
        return differences(*({"shape": tuple(part.shape), **part.identity, **rounding} for part in (self, wanted)))


@dataclass(frozen=True)
class Recipe:
    """How a feature was made.

    ``feature`` is its name as the user wrote it. ``sides`` are the features and views that lie side by side in it,
    and ``parts`` are the stored features that those are read from.
    """

    feature: str
    sides: list[str]
    parts: list[Part]

    @classmethod
    def of(cls, store: Store, feature: str) -> Self:
        parts = [Part.of(store.records[name]) for name in dict.fromkeys(store.parts(feature))]
        return cls(feature, sides(feature, store.features), parts)

    @classmethod
    def named(cls, feature: str, normalise: bool) -> Self:
        """The recipe by which ``embed`` would make a feature now."""
        built = {request.name: request.build(normalise) for request in requests([feature])}
        if any(split_reduction(name)[1] for name in built):
            raise InputError(f"'{feature}' has a projection, which is fitted to a store's rows. Drop '@tokens'.")
        parts = [Part(name, list(each.layout.row_shape), each.identity) for name, each in built.items()]
        return cls(feature, sides(feature, built), parts)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        return cls(document["feature"], document["sides"], [Part(**part) for part in document["parts"]])

    @property
    def encodable(self) -> bool:
        """Whether this process can compute the feature from captions and photos."""
        return all(p.identity.get("feature") in FEATURES and "projection" not in p.identity for p in self.parts)

    @property
    def columns(self) -> tuple[str, ...]:
        """The table's columns that the feature reads, as far as is known."""
        entries = [FEATURES.get(part.identity.get("feature", "")) for part in self.parts]
        read = {name for entry in entries if entry for name in entry.columns}
        if any("normalisation" in part.identity for part in self.parts):  # its encoder need not be registered here
            read.add("caption")
        return tuple(name for name in ("image", "caption") if name in read)

    @property
    def n_columns(self) -> int:
        return self._without_rows("+".join(self.sides)).n_columns

    @property
    def n_encoded_columns(self) -> int:
        """The number of values that are held for a row while it is encoded: a sequence is whole until it is pooled."""
        return max(self.n_columns, sum(math.prod(part.shape) for part in self.parts))

    @property
    def column_names(self) -> list[str]:
        """A name for each column: its plain meaning where it has one, or else its feature and position."""
        kinds, names = {part.name: part.identity.get("feature", "") for part in self.parts}, []
        for side in self.sides:
            width, entry = self._without_rows(side).n_columns, FEATURES.get(kinds.get(side, ""))
            if entry and len(entry.column_names) == width:
                names += [name if kinds[side] == "surface" else f"{side}: {name}" for name in entry.column_names]
            else:
                names += [side] if width == 1 else [f"{side}[{column}]" for column in range(width)]
        return names

    def read(self, store: Store) -> LazyFeature:
        """The feature in another store, under any name, if it was made in the same way."""
        found = {part.name: _find(part, store) for part in self.parts}
        return assemble("+".join(self.sides), found, lambda name: store[found[name]])

    def check(self, X: LazyFeature) -> None:
        """Refuse a lazy feature that a store made in another way. Arrays carry no identity, and pass."""
        offered, trained = _poolings(X), _poolings(self._without_rows("+".join(self.sides)))
        read = [leaf for p in X.parts() for leaf in (p.factors() if isinstance(p, Agreement | Pooled) else [p])]
        supplied = [Part.of(leaf.reader.record) for leaf in read if isinstance(leaf, StoredFeature)]
        by_name = {part.name: part for part in self.parts}
        needed = [by_name[name] for side in self.sides for name in stored_parts(side, by_name)]
        if offered and trained and offered != trained:
            raise InputError(
                f"The rows are pooled by {', '.join(offered)}, not by {', '.join(trained)}. "
                f"Give the feature '{self.feature}', as it was trained on."
            )
        if not any(part.identity for part in supplied):
            return
        for old, new in zip_longest(needed, supplied, fillvalue=Part("nothing", [], {})):
            if changes := new.differences(old):
                raise InputError(
                    f"The rows hold '{new.name}' where '{old.name}' is needed, which has another identity: "
                    f"{changes}. Give the feature '{self.feature}', as it was trained on."
                )

    def encoder(
        self, device: str = "auto", precision: str = "auto", state: Mapping[str, Any] | None = None
    ) -> "RecipeEncoder":
        """A function from a table, and the folders of its photos, to the feature. It loads its models once.

        If the ``state`` of a judge holds them as graphs, those run.
        """
        return RecipeEncoder(self, LocalEngine(device, precision), state or {})

    def _without_rows(self, name: str) -> LazyFeature:
        """The feature ``name`` with no rows, which is enough to tell its shape."""
        empty = {part.name: ArrayFeature(np.empty((0, *part.shape), np.float32)) for part in self.parts}
        return assemble(name, empty, empty.__getitem__)


class RecipeEncoder:
    """Computes a recipe's feature from captions and photos. Threads may share one, and take turns at torch's models."""

    def __init__(self, recipe: Recipe, engine: LocalEngine, state: Mapping[str, Any]) -> None:
        self._name, self._engine = "+".join(recipe.sides), engine
        graphs = {name: graph for graph in graphs_in(state) for name in graph.settings["features"]}
        self._wanted = [_exported(p, graphs[p.name]) if p.name in graphs else rebuilt(p) for p in recipe.parts]
        self._turn = nullcontext() if GRAPHS in state else threading.Lock()
        for graph in graphs.values():  # loaded now, since threads do not take turns at these
            engine.model(graph)

    def __call__(self, table: pd.DataFrame | Table, images: Folders = None) -> LazyFeature:
        return self.encode(table if isinstance(table, Table) else as_table(table), images)[0]

    def encode(self, table: Table, images: Folders) -> tuple[LazyFeature, np.ndarray]:
        """The rows' feature, and which captions are so long that some part of it reads only their start."""
        with self._turn:
            arrays, items = encode_requests(table, self._wanted, images, True, self._engine, False)
        return assemble(self._name, arrays, lambda name: ArrayFeature(arrays[name])), items.is_cut


def _poolings(X: LazyFeature) -> list[str]:
    return [part.pooling.suffix for part in X.parts() if isinstance(part, Pooled)]


def _find(part: Part, store: Store) -> str:
    """The name under which ``store`` has this part. One with no identity must have its own name."""
    stored = {name: Part.of(record) for name, record in store.records.items()}
    for name in sorted(stored, key=lambda name: name != part.name):
        if not stored[name].differences(part) and (part.identity or name == part.name):
            return name
    if part.name not in stored:
        cure = f"Store it with `embedstore embed ... -f {part.name}`" if part.identity else "Add it to that store"
        if "projection" in part.identity:
            cure = "A stored projection's axes belong to one store, so train on the feature before it, and pass `pca`"
        raise InputError(f"{store.path} has no feature '{part.name}', which is needed here. {cure}.")
    crop = part.identity.get("crop", "round")
    option = f", such as the option crop={crop}" if crop != stored[part.name].identity.get("crop", "round") else ""
    raise InputError(
        f"{store.path} holds a '{part.name}' of another identity: {stored[part.name].differences(part)}. "
        f"Embed with the settings that were trained on{option}, or train again on this store."
    )


def _exported(part: Part, graph: GraphEncoder) -> Request:
    """The request for a part that a graph computes."""
    output = {"number": graph.settings["features"].index(part.name)}
    feature = Feature(graph, Layout(tuple(part.shape), "float32"), part.identity, output)
    return Request(part.name, part.identity["feature"], {}, None, built=feature)


def rebuilt(part: Part) -> Request:
    """The request that computes this part anew. Raises InputError if the identity would differ."""
    kind = part.identity.get("feature")
    if "projection" in part.identity or not kind:
        raise InputError(
            f"'{part.name}' is {'a stored projection' if part.identity else 'an array that was added to a store'}, "
            "so it cannot be computed from captions or photos. Give a store that holds it."
        )
    if kind not in FEATURES:
        raise InputError(
            f"There is no encoder '{kind}' here. Register it with embedstore.register_encoder, "
            "or give a store that holds its feature."
        )
    request = stored_request(part.name, part.identity)
    feature = request.build(normalise=True)
    if changes := Part(part.name, list(feature.layout.row_shape), feature.identity).differences(part):
        raise InputError(
            f"'{part.name}' would have another identity here: {changes}. "
            "Use the model and version that were trained on, or train again."
        )
    return replace(request, built=feature)
