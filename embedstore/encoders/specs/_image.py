"""``resnet18``, ``vgg`` and ``vit``: the pooled output of any timm or transformers image model.

A configuration does not say how wide a timm model's output is, nor whether a transformers model has a class token.
Both are known here for the default architectures. Any other is built without weights to find out, which needs torch.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...photos._photos import Framing
from ...store._format import Layout
from .._interface import Feature, Items
from ._framing import ModelFraming, transformers_preprocessing
from ._options import Options
from ._pretrained import ModelFiles, TorchEncoder, from_models, read_config

VIT = "google/vit-base-patch16-224"
TIMM_WIDTHS = {"resnet18": 512, "vgg16": 4096}
_TIMM_SETTINGS = {"input_size", "crop_pct", "crop_mode", "interpolation", "mean", "std"}


def resnet18(options: Options, normalise: bool) -> Feature:
    return _pooled_output(options, "timm/resnet18.a1_in1k")


def vgg(options: Options, normalise: bool) -> Feature:
    return _pooled_output(options, "timm/vgg16.tv_in1k")


def vit(options: Options, normalise: bool) -> Feature:
    return _pooled_output(options, VIT)


def _pooled_output(options: Options, default_model: str) -> Feature:
    files = options.model(default_model)
    config = files.config()
    if "model_type" in config and "pretrained_cfg" not in config:
        return _transformers_feature(options, files)
    return _timm_feature(options, files, config)


def _timm_feature(options: Options, files: ModelFiles, config: dict[str, Any]) -> Feature:
    settings, width = config.get("pretrained_cfg", {}), TIMM_WIDTHS.get(config.get("architecture", ""))
    if not width or config.get("model_args") or not all(settings.get(key) for key in _TIMM_SETTINGS):
        settings, width = from_models("image:timm_settings_and_width", files)(files)
    size = settings["input_size"][-1]
    scale = max(size, math.floor(size / settings["crop_pct"]))
    frame = Framing(size, scale, settings["crop_mode"] == "squash", settings["interpolation"])
    framing = ModelFraming.of(options, files, frame, floors=False)
    encoder = TimmEncoder(files, framing, tuple(settings["mean"]), tuple(settings["std"]))
    identity = {**files.identity, "pooling": "model", **framing.identity}
    return Feature(encoder, Layout((width,), "float32"), identity)


def _transformers_feature(options: Options, files: ModelFiles) -> Feature:
    config = read_config(files)
    config = getattr(config, "vision_config", config)
    with files.loading():
        width = getattr(config, "hidden_size", None) or config.hidden_sizes[-1]
    has_class_token = config.model_type == "vit" or from_models("image:has_class_token", files)(files, config)
    pooling = options.choice("pooling", ("first", "mean", "max") if has_class_token else ("mean", "max"))
    # The stages of a convolutional or hierarchical model differ in width, and only its last is offered.
    depth = 0 if hasattr(config, "depths") else getattr(config, "num_hidden_layers", 0)
    output = {"layer": options.layer(depth) if depth else 0, "pooling": pooling}
    encoder = TransformersEncoder(files, *transformers_preprocessing(options, files), depth)
    identity = {**files.identity, **output, **encoder.frame.identity}
    return Feature(encoder, Layout((width,), "float32"), identity, output)


@dataclass(frozen=True)
class PhotoEncoder(TorchEncoder):
    """A model of photos alone. Pixels from 0 to 1 are standardised by each channel's ``mean`` and ``std``."""

    frame: ModelFraming
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def framing(self) -> Framing:
        return self.frame

    def lengths(self, items: Items) -> np.ndarray:
        return np.ones(len(items), np.int64)

    def fetch(self) -> None:
        self.files.weights()


@dataclass(frozen=True)
class TimmEncoder(PhotoEncoder):
    model_class = "image:TimmModel"


@dataclass(frozen=True)
class TransformersEncoder(PhotoEncoder):
    depth: int
    model_class = "image:TransformersModel"
