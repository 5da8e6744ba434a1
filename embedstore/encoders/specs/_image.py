"""``resnet18``, ``vgg`` and ``vit``: the pooled output of any timm or transformers image model.

The width of its output, and whether it has a class token, are found by building the network without weights.
"""

import math
from dataclasses import dataclass

import numpy as np

from ...photos._photos import Framing
from ...store._format import Layout
from .._interface import Feature, Items
from ._framing import ModelFraming, transformers_preprocessing
from ._options import Options
from ._pretrained import ModelFiles, TorchEncoder, from_models, read_config

VIT = "google/vit-base-patch16-224"


def pooled_output(default_model: str, options: Options, normalise: bool) -> Feature:
    files = options.model(default_model)
    config = files.config()
    is_timm = "pretrained_cfg" in config or "model_type" not in config
    return _timm_feature(options, files) if is_timm else _transformers_feature(options, files)


def _timm_feature(options: Options, files: ModelFiles) -> Feature:
    settings, width = from_models("image:timm_settings_and_width", files)(files)
    size = settings["input_size"][-1]
    scale = max(size, math.floor(size / settings["crop_pct"]))
    frame = Framing(size, scale, settings["crop_mode"] == "squash", settings["interpolation"])
    framing = ModelFraming.of(options, files, frame, floors=False)
    encoder = PhotoEncoder(files, "image:TimmModel", framing, tuple(settings["mean"]), tuple(settings["std"]))
    identity = {**files.identity, "pooling": "model", **framing.identity}
    return Feature(encoder, Layout((width,), "float32"), identity)


def _transformers_feature(options: Options, files: ModelFiles) -> Feature:
    config = read_config(files)
    config = getattr(config, "vision_config", config)
    with files.loading():
        width = getattr(config, "hidden_size", None) or config.hidden_sizes[-1]
    has_class_token = from_models("image:has_class_token", files)(files, config)
    pooling = options.choice("pooling", ("first", "mean", "max") if has_class_token else ("mean", "max"))
    # The stages of a convolutional or hierarchical model differ in width, and only its last is offered.
    depth = 0 if hasattr(config, "depths") else getattr(config, "num_hidden_layers", 0)
    output = {"layer": options.layer(depth) if depth else 0, "pooling": pooling}
    encoder = PhotoEncoder(files, "image:TransformersModel", *transformers_preprocessing(options, files), depth)
    identity = {**files.identity, **output, **encoder.frame.identity}
    return Feature(encoder, Layout((width,), "float32"), identity, output)


@dataclass(frozen=True)
class PhotoEncoder(TorchEncoder):
    """A model of photos alone. Pixels from 0 to 1 are standardised by each channel's ``mean`` and ``std``."""

    frame: ModelFraming
    mean: tuple[float, ...]
    std: tuple[float, ...]
    # The number of layers whose states can be read.
    depth: int = 0

    @property
    def framing(self) -> Framing:
        return self.frame

    def lengths(self, items: Items) -> np.ndarray:
        return np.ones(len(items), np.int64)
