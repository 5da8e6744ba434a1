"""``sentencepiece``: a caption's subword ids."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import sentencepiece as spm

from ..store.format import Layout
from .interface import Encoder, Feature, Items, Model
from .model_files import ModelFiles
from .specs.options import Options

DEFAULT_MODEL = "google-t5/t5-small"
_FILES = ["spiece.model", "sentencepiece.bpe.model", "tokenizer.model"]


def sentencepiece(options: Options, normalise: bool) -> Feature:
    files = find_subwords(options.text("model", DEFAULT_MODEL), options.text("revision", "main"))
    encoder = Subwords(files, options.number("length", 200, 1, 100_000), normalise)
    return Feature(encoder, Layout((), "int32", encoder.length), {**files.identity, "length": encoder.length})


def find_subwords(name: str, revision: str) -> ModelFiles:
    return ModelFiles.find(name, revision, _FILES[0] if name == DEFAULT_MODEL else "config.json")


@dataclass(frozen=True)
class Subwords(Encoder):
    files: ModelFiles
    length: int
    normalise: bool = True

    def processor(self) -> spm.SentencePieceProcessor:
        with self.files.loading():
            return spm.SentencePieceProcessor(model_file=str(self.files.file(_FILES)))

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        tokens = self.processor().encode(captions)
        return Items.of([ids[: self.length] for ids in tokens]), np.array([len(ids) > self.length for ids in tokens])

    def fetch(self) -> None:
        self.files.file(_FILES)

    def load(self, device: str, precision: str) -> Model:
        return _Ids()


class _Ids(Model):
    def __init__(self) -> None:
        self.batch_tokens = 1 << 16
        self.provenance = {"sentencepiece": spm.__version__}

    def run(
        self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]
    ) -> Callable[[], list[np.ndarray]]:
        return lambda: [items.ids] * len(features)
