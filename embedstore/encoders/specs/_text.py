"""``bert``, ``bert-mean`` and ``roberta``, a transformer's states over a caption, and ``sentencepiece``, its ids."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from importlib.metadata import version
from typing import Any

import numpy as np

from ..._errors import InputError
from ...store._format import Layout
from .._interface import Encoder, Feature, Items, Model, well_formed
from ._options import Options
from ._pretrained import (
    ModelFiles,
    TorchEncoder,
    libraries_for,
    load_tokenizer,
    read_config,
    token_ids,
    truncating_tokenizer,
)
from ._sentence_settings import read_settings
from ._wordpiece import tokenise_by_word, works_by_word

_BERT = "google-bert/bert-base-uncased"
_POOLINGS = ("mean", "max", "first", "last")
# These architectures number their positions from just after the padding token's id, so the first few are unused.
_POSITIONS_AFTER_PADDING = {
    *("roberta", "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "camembert", "data2vec-text"),
    *("ibert", "longformer", "luke", "mpnet", "xmod"),
}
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
        _warn_of_own_settings(options.feature, files)
    padding = options.choice("padding", ("zeros", "model")) if pooling == "none" else "zeros"
    layout = Layout((width,), "float16", length) if pooling == "none" else Layout((width,), "float32")
    output = {"layer": options.layer(depth), "pooling": pooling}
    identity = {**files.identity, **output, "length": length, "padding": padding}
    return Feature(TextEncoder(files, min(length, most), padding == "model", normalise), layout, identity, output)


def text_config(files: ModelFiles) -> Any:
    """The configuration of a text model. Raises InputError for a model of another kind."""
    config = read_config(files)
    with files.loading():
        _ = config.num_hidden_layers, config.hidden_size, config.vocab_size  # only a text model has all three
    return config


def most_tokens(config: Any) -> int:
    """The longest sequence that a text model has positions for."""
    most = getattr(config, "max_position_embeddings", 512)
    return most - config.pad_token_id - 1 if config.model_type in _POSITIONS_AFTER_PADDING else most


def _warn_of_own_settings(feature: str, files: ModelFiles) -> None:
    """Warn if the model was made for sentence-transformers, and asks for more than the mean of its tokens."""
    try:
        asked = read_settings(files).beyond_the_mean()
    except InputError:  # without a network, say: the mean needs none of those files
        return
    if asked:
        warnings.warn(
            f"'{feature}' is the plain mean of the tokens, but the model asks for {', '.join(asked)}. "
            f"For its own embedding, use the feature 'sentence:model={files.name}'.",
            stacklevel=1,
        )


@dataclass(frozen=True)
class TextEncoder(TorchEncoder):
    """A transformer over at most ``length`` tokens. With ``keep_padding``, it runs on all ``length`` positions."""

    length: int
    keep_padding: bool
    normalise: bool = True
    pads = True
    model_class = "text:TextModel"

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        tokenizer = truncating_tokenizer(self.files, self.length, "right", False)
        if captions and works_by_word(tokenizer):
            return tokenise_by_word(tokenizer, well_formed(captions))
        tokens, cut = token_ids(self.files, captions, self.length, special=True)
        # GPT-2's tokenizer adds no special tokens of its own, and a blank caption must still have a token.
        blank = [load_tokenizer(self.files).eos_token_id or 0]
        return Items.of([ids or blank for ids in tokens]), cut

    def lengths(self, items: Items) -> np.ndarray:
        return np.full(len(items), self.length) if self.keep_padding else items.counts


def sentencepiece(options: Options, normalise: bool) -> Feature:
    files = subword_files(options, "model", "revision")
    encoder = SubwordEncoder(files, options.number("length", 200, 1, 100_000), normalise)
    return Feature(encoder, Layout((), "int32", encoder.length), {**files.identity, "length": encoder.length})


def subword_files(options: Options, model_option: str, revision_option: str) -> ModelFiles:
    """The SentencePiece model that these two options name."""
    name = options.text(model_option, _T5)
    marker = _SUBWORD_FILES[0] if name == _T5 else "config.json"
    return ModelFiles.find(name, options.text(revision_option, "main"), marker)


@dataclass(frozen=True)
class SubwordEncoder(Encoder):
    """A SentencePiece model. Its tokens are the feature's values, so nothing is left to run."""

    files: ModelFiles
    length: int
    normalise: bool = True

    def processor(self) -> Any:
        return _subword_processor(self.files)

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        tokens = self.processor().encode(well_formed(captions))
        cut = np.array([len(ids) > self.length for ids in tokens], bool)
        return Items.of([ids[: self.length] for ids in tokens]), cut

    def fetch(self) -> None:
        self.files.file(_SUBWORD_FILES)

    def load(self, device: str, precision: str) -> Model:
        return _SubwordModel()


@lru_cache(maxsize=4)
def _subword_processor(files: ModelFiles) -> Any:
    with libraries_for(files.name), files.loading():
        from sentencepiece import SentencePieceProcessor

        return SentencePieceProcessor(model_file=str(files.file(_SUBWORD_FILES)))


class _SubwordModel(Model):
    def __init__(self) -> None:
        self.batch_tokens = 1 << 16
        self.provenance = {"sentencepiece": version("sentencepiece")}

    def run(
        self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]
    ) -> Callable[[], list[np.ndarray]]:
        return lambda: [items.ids] * len(features)
