"""``bert``, ``bert-mean`` and ``roberta``, a transformer's states over a caption, and ``sentencepiece``, its ids."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np

from ...store.format import Layout
from ..interface import Encoder, Feature, Items, Model
from .options import Options
from .pretrained import ModelFiles, TorchEncoder, libraries_for, load_tokenizer, read_config, token_ids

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
    config = read_config(files)
    with files.loading():
        # Only a text model has a vocabulary, so asking for its size refuses any other.
        depth, width, _ = config.num_hidden_layers, config.hidden_size, config.vocab_size
    most = getattr(config, "max_position_embeddings", 512)
    length = options.number("length", min(200, most), 3, most)
    padding = options.choice("padding", ("zeros", "model")) if pooling == "none" else "zeros"
    layout = Layout((width,), "float16", length) if pooling == "none" else Layout((width,), "float32")
    output = {"layer": options.layer(depth), "pooling": pooling}
    identity = {**files.identity, **output, "length": length, "padding": padding}
    return Feature(TextEncoder(files, length, padding == "model", normalise), layout, identity, output)


@dataclass(frozen=True)
class TextEncoder(TorchEncoder):
    """A transformer over at most ``length`` tokens. With ``keep_padding``, it runs on all ``length`` positions."""

    length: int
    keep_padding: bool
    normalise: bool = True
    pads = True
    model_class = "text:TextModel"

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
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
        with libraries_for(self.files.name), self.files.loading():
            from sentencepiece import SentencePieceProcessor

            return SentencePieceProcessor(model_file=str(self.files.file(_SUBWORD_FILES)))

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        tokens = self.processor().encode(captions)
        return Items.of([ids[: self.length] for ids in tokens]), np.array([len(ids) > self.length for ids in tokens])

    def fetch(self) -> None:
        self.files.file(_SUBWORD_FILES)

    def load(self, device: str, precision: str) -> Model:
        return _SubwordModel()


class _SubwordModel(Model):
    def __init__(self) -> None:
        self.batch_tokens = 1 << 16
        self.provenance = {"sentencepiece": version("sentencepiece")}

    def run(
        self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]
    ) -> Callable[[], list[np.ndarray]]:
        return lambda: [items.ids] * len(features)
