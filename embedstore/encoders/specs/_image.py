"""``resnet18``, ``vgg`` and ``vit``: the pooled output of any timm or transformers image model.

The width of its output, and whether it has a class token, are found by building the network without weights.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...photos._photos import Framing
from ...store._format import Layout
from .._interface import Feature, Items
from ._framing import OwnFraming, QuickFraming, framing_of, is_timm
from ._options import Options
from ._pretrained import TorchEncoder, from_models, read_config

VIT = "google/vit-base-patch16-224"


def pooled_output(default_model: str, options: Options, normalise: bool) -> Feature:
    files = options.model(default_model)
    output: dict[str, Any] = {"pooling": "model"}
    if is_timm(files):
        encoder = PhotoEncoder(files, "image:TimmModel", *framing_of(options, files))
        width = from_models("image:timm_width")(files)
    else:
        config = read_config(files)
        config = getattr(config, "vision_config", config)
        width, has_class_token = from_models("image:width_and_class_token")(files, config)
        # The stages of a convolutional or hierarchical model differ in width, and only its last is offered.
        is_uniform = hasattr(config, "hidden_size") and not hasattr(config, "depths")
        depth = getattr(config, "num_hidden_layers", 0) if is_uniform else 0
        pooling = options.choice("pooling", ("first", "mean", "max") if has_class_token else ("mean", "max"))
        output = {"layer": options.layer(depth) if depth else 0, "pooling": pooling}
        if config.model_type == "vit_mae":  # left to itself, it hides three quarters of the patches at random
            output["masking"] = "none"
        encoder = PhotoEncoder(files, "image:TransformersModel", *framing_of(options, files), depth)
    return Feature(encoder, Layout((width,), "float32"), files.identity | output | encoder.frame.identity, output)


@dataclass(frozen=True)
class PhotoEncoder(TorchEncoder):
    """A model of photos alone. Pixels from 0 to 1 are standardised by each channel's ``mean`` and ``std``."""

    frame: QuickFraming | OwnFraming
    mean: tuple[float, ...]
    std: tuple[float, ...]
    # The number of layers whose states can be read.
    depth: int = 0

    @property
    def framing(self) -> Framing:
        return self.frame

    def lengths(self, items: Items) -> np.ndarray:
        return np.ones(len(items), np.int64)
