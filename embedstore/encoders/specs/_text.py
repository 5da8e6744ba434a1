"""``bert``, ``bert-mean`` and ``roberta``, a transformer's states over a caption, and ``sentencepiece``, its ids."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from ..._errors import InputError
from ...store._format import Layout
from .._interface import Feature, Items
from ._functions import FunctionEncoder
from ._options import Options
from ._pretrained import CaptionEncoder, ModelFiles, most_tokens, text_config
from ._sentence import poolings_of, read_modules

_BERT = "google-bert/bert-base-uncased"
_POOLINGS = ("mean", "max", "first", "last")
_T5 = "google-t5/t5-small"
_SUBWORD_FILES = ["spiece.model", "sentencepiece.bpe.model", "tokenizer.model"]


def bert(options: Options, normalise: bool) -> Feature:
    return _states(options, normalise, _BERT, options.choice("pooling", ("none", *_POOLINGS)))


def bert_mean(options: Options, normalise: bool) -> Feature:
    return _states(options, normalise, _BERT, "mean")


def roberta(options: Options, normalise: bool) -> Feature:
    return _states(options, normalise, "FacebookAI/roberta-base", options.choice("pooling", (*_POOLINGS, "none")))


def _states(options: Options, normalise: bool, model: str, pooling: str) -> Feature:
    files = options.model(model)
    config = text_config(files)
    depth, width, most = config.num_hidden_layers, config.hidden_size, most_tokens(config)
    # RoBERTa once took a length of 514, and a feature that was stored with it keeps that name and identity.
    length = options.number("length", min(200, most), 3, max(most, (options.continues or {}).get("length", 0)))
    if pooling == "mean" and files.name != model:
        with suppress(InputError):  # without a network, say: the mean needs none of those files
            _warn_of_own_modules(options.feature, files)
    padding = options.choice("padding", ("zeros", "model")) if pooling == "none" else "zeros"
    layout = Layout((width,), "float16", length) if pooling == "none" else Layout((width,), "float32")
    output = {"layer": options.layer(depth), "pooling": pooling}
    identity = {**files.identity, **output, "length": length, "padding": padding}
    encoder = TextEncoder(files, "text:TextModel", min(length, most), normalise, padding == "model")
    return Feature(encoder, layout, identity, output)


def _warn_of_own_modules(feature: str, files: ModelFiles) -> None:
    """Warn if the model was made for sentence-transformers, and asks for more than the mean of its tokens."""
    asked = [
        f"{' and '.join(poolings_of(module))} pooling" if module.kind == "Pooling" else f"a {module.kind} layer"
        for module in read_modules(files)[1:]
    ]
    if asked not in ([], ["mean pooling"]):
        warnings.warn(
            f"'{feature}' is the plain mean of the tokens, but the model asks for {', '.join(asked)}. "
            f"For its own embedding, use the feature 'sentence:model={files.name}'.",
            stacklevel=1,
        )


@dataclass(frozen=True)
class TextEncoder(CaptionEncoder):
    """A transformer over a caption. With ``keep_padding``, it runs on all ``length`` positions."""

    keep_padding: bool

    def lengths(self, items: Items) -> np.ndarray:
        return np.full(len(items), self.length) if self.keep_padding else items.counts


def sentencepiece(options: Options, normalise: bool) -> Feature:
    files, length = subword_files(options, "model", "revision"), options.number("length", 200, 1, 100_000)
    encoder = FunctionEncoder(subword_ids, (files,), normalise, most_ids=length)
    return Feature(encoder, Layout((), "int32", length), {**files.identity, "length": length})


def subword_files(options: Options, model_option: str, revision_option: str) -> ModelFiles:
    """The SentencePiece model that these two options name. Its one small file is downloaded now."""
    name = options.text(model_option, _T5)
    marker = _SUBWORD_FILES[0] if name == _T5 else "config.json"
    files = ModelFiles.find(name, options.text(revision_option, "main"), marker)
    subword_processor(files)
    return files


def subword_ids(captions: list[str], files: ModelFiles) -> Items:
    return Items.of(subword_processor(files).encode(captions))


@lru_cache(maxsize=4)
def subword_processor(files: ModelFiles) -> Any:
    from sentencepiece import SentencePieceProcessor

    with files.loading():
        return SentencePieceProcessor(model_file=str(files.file(_SUBWORD_FILES)))
