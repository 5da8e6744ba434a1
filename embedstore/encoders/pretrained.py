"""Loading the parts of a transformers model from its pinned files."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from ..errors import InputError
from ..table.photos import Framing
from .model_files import ModelFiles

_VOCABULARIES = ["tokenizer.json", "vocab.txt", "vocab.json", "spiece.model", "sentencepiece.bpe.model"]
_TOKENIZER_SETTINGS = ["tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt"]


def read_config(files: ModelFiles) -> Any:
    with files.loading(), _quiet():
        return transformers.AutoConfig.from_pretrained(files.file(["config.json"]).parent)


def tokenizer_folder(files: ModelFiles, *needed: str) -> Path:
    folder = files.file(_VOCABULARIES, _TOKENIZER_SETTINGS).parent
    for name in needed:
        files.file([name])
    return folder


def token_ids(files: ModelFiles, captions: list[str], most: int, marks: bool) -> tuple[list[list[int]], np.ndarray]:
    """Each caption's ids, with the tokenizer's own ``marks`` around them if wanted, and which were cut short."""
    with files.loading():
        backend = load_tokenizer(files).backend_tokenizer
    backend.no_padding()
    backend.enable_truncation(most)
    tokens, cut = [], []
    for start in range(0, len(captions), 20_000):
        for encoding in backend.encode_batch_fast(captions[start : start + 20_000], add_special_tokens=marks):
            tokens.append(encoding.ids)
            cut.append(len(tokens[-1]) == most and bool(encoding.overflowing))
    return tokens, np.array(cut)


@lru_cache(maxsize=8)  # `predict` plans chunk after chunk, and loading one takes longer than using it
def load_tokenizer(files: ModelFiles, *needed: str) -> Any:
    with files.loading(), _quiet():
        return transformers.AutoTokenizer.from_pretrained(tokenizer_folder(files, *needed))


def load_network(files: ModelFiles, dtype: torch.dtype, kind: str = "AutoModel") -> Any:
    with files.loading(), _quiet():
        network, report = getattr(transformers, kind).from_pretrained(
            files.weights().parent, dtype=dtype, output_loading_info=True
        )
    # transformers would fill these in at random.
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise InputError(f"The model {files.name} has no weights for {missing[0]}. Name a complete one.")
    network.config.use_cache = False
    return network


def preprocessing(files: ModelFiles) -> tuple[Framing, tuple[float, ...], tuple[float, ...]]:
    """The model's own framing, and the mean and deviation of its pixels."""
    with files.loading(), _quiet():
        settings = transformers.AutoImageProcessor.from_pretrained(files.file(["preprocessor_config.json"]).parent)
        sizes, crop = dict(settings.size), getattr(settings, "crop_size", None)
        scale = size = sizes.get("shortest_edge") or sizes["height"]
        squash = not sizes.get("shortest_edge")
        if crop and getattr(settings, "do_center_crop", False):
            size = dict(crop)["height"]
        elif share := getattr(settings, "crop_pct", None):  # ConvNeXt's rule, which ResNet's processor follows
            scale, squash = (size, True) if size >= 384 else (math.floor(size / share), False)
        framing = Framing(size, scale, squash, Image.Resampling(settings.resample).name.lower())
        if not settings.do_normalize:
            return framing, (0.0,) * 3, (1.0,) * 3
        return framing, tuple(settings.image_mean), tuple(settings.image_std)


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the loading bar and the report on unused heads, and restore the caller's settings."""
    log = transformers.logging
    level, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(level)
        if bars:
            log.enable_progress_bar()
