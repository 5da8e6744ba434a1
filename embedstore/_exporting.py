"""What a judge must hold to compute its feature without torch: an ONNX graph of each model."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NoReturn

from ._errors import InputError
from ._io.extras import needing
from ._recipe import Part, Recipe, rebuilt
from .encoders._graphs import EXPORTED, GRAPHS
from .encoders._interface import Feature
from .encoders.specs._framing import OwnFraming

_MODEL_FREE = ("ngrams", "surface", "words")
_VECTORS = (
    *("sentence", "bert-mean", "bert", "roberta", "gpt2", "smolvlm-text", "siglip-text"),
    *("resnet18", "vgg", "vit", "siglip-image"),
)


def with_graphs(state: Mapping[str, Any], recipe: Recipe, int8: bool) -> dict[str, Any]:
    """A judge's state with its recipe's graphs. A feature that has none is refused before any model loads."""
    parts = [part for part in recipe.parts if part.identity.get("feature") not in _MODEL_FREE or _is_projected(part)]
    for part in parts:
        if part.identity.get("feature") not in _VECTORS or _is_projected(part) or len(part.shape) > 1:
            _refuse(part, f"Those that can are {', '.join(_VECTORS + _MODEL_FREE)}, with any `pooling` but none")
    by_encoder: dict[Any, dict[str, Feature]] = defaultdict(dict)
    for part in parts:
        feature = rebuilt(part).build(True)
        if isinstance(feature.encoder.framing, OwnFraming):
            _refuse(part, "Only its model's own library can prepare its photos")
        by_encoder[feature.encoder][part.name] = feature
    state = {key: value for key, value in state.items() if not key.startswith(EXPORTED)} | {GRAPHS: []}
    for number, (encoder, features) in enumerate(by_encoder.items()):
        with needing("export", "Exporting a judge"):
            from .encoders.models._export import exported
        graph = exported(encoder, features, int8)
        state[GRAPHS].append(graph.settings)
        state |= {f"{EXPORTED}{number}/{name}": array for name, array in graph.arrays.items()}
    return state


def _is_projected(part: Part) -> bool:
    return "projection" in part.identity


def _refuse(part: Part, reason: str) -> NoReturn:
    raise InputError(f"The feature '{part.name}' cannot be exported. {reason}. Train a judge on another.")
