"""What a judge must hold to compute its feature without torch: an ONNX graph of each model."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from ._errors import InputError
from ._io.extras import needing
from ._recipe import Recipe, rebuilt
from .encoders._framing import QuickFraming
from .encoders._graphs import EXPORTED, GRAPHS
from .encoders._interface import Feature

_MODEL_FREE = ("ngrams", "surface", "words")
_VECTORS = (
    *("sentence", "bert-mean", "bert", "roberta", "gpt2", "smolvlm-text", "siglip-text"),
    *("resnet18", "vgg", "vit", "siglip-image"),
)


def with_graphs(state: Mapping[str, Any], recipe: Recipe, int8: bool) -> dict[str, Any]:
    """A judge's state with its recipe's graphs. A feature that has none is refused before any model loads."""
    for part in recipe.parts:
        kind = part.identity.get("feature")
        if "projection" in part.identity or not (kind in _MODEL_FREE or (kind in _VECTORS and len(part.shape) == 1)):
            raise InputError(
                f"The feature '{part.name}' cannot be exported. Train a judge on any of "
                f"{', '.join(_VECTORS + _MODEL_FREE)}, with any `pooling` but none."
            )
    by_encoder: dict[Any, dict[str, Feature]] = defaultdict(dict)
    for part in (part for part in recipe.parts if part.identity["feature"] in _VECTORS):
        feature = rebuilt(part).build(True)
        if not isinstance(feature.encoder.framing, QuickFraming | None):
            raise InputError(f"'{part.name}' cannot be exported, as only its model's library can prepare its photos.")
        by_encoder[feature.encoder][part.name] = feature
    state = {key: value for key, value in state.items() if not key.startswith(EXPORTED)} | {GRAPHS: []}
    for number, (encoder, features) in enumerate(by_encoder.items()):
        with needing("export", "Exporting a judge"):
            from .encoders.models._export import exported
        graph = exported(encoder, features, int8)
        state[GRAPHS].append(graph.settings)
        state |= {f"{EXPORTED}{number}/{name}": array for name, array in graph.arrays.items()}
    return state
