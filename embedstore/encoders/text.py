"""``bert`` and ``bert-mean``: a transformer's states over a caption's tokens."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import transformers

from ..errors import InputError
from ..store.records import Layout
from .hardware import attention_kernels
from .interface import Feature, Items, Model
from .model_files import ModelFiles
from .options import Options
from .torch_model import TorchEncoder, TorchModel

DEFAULT_MODEL = "google-bert/bert-base-uncased"
_VOCABULARIES = ["tokenizer.json", "vocab.txt", "vocab.json", "spiece.model", "sentencepiece.bpe.model"]
_TOKENIZER_SETTINGS = ["tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt"]


def bert(options: Options, normalise: bool) -> Feature:
    return _feature(options, normalise, "none", options.choice("padding", ("zeros", "model")))


def bert_mean(options: Options, normalise: bool) -> Feature:
    return _feature(options, normalise, "mean", "zeros")


def _feature(options: Options, normalise: bool, pooling: str, padding: str) -> Feature:
    files = ModelFiles.find(options.text("model", DEFAULT_MODEL), options.text("revision", "main"))
    with files.loading():
        config = transformers.AutoConfig.from_pretrained(files.file(["config.json"]).parent)
        depth, width, _ = config.num_hidden_layers, config.hidden_size, config.vocab_size
    most = getattr(config, "max_position_embeddings", 512)
    length = options.number("length", min(200, most), 3, most)
    layer = options.number("layer", depth, -depth - 1, depth) % (depth + 1)
    layout = Layout((width,), "float32") if pooling == "mean" else Layout((width,), "float16", length)
    identity = {**files.identity, "layer": layer, "pooling": pooling, "length": length, "padding": padding}
    encoder = TextEncoder(files, length, padding == "model", normalise)
    return Feature(encoder, layout, identity, {"layer": layer, "pooling": pooling})


@dataclass(frozen=True)
class TextEncoder(TorchEncoder):
    files: ModelFiles
    length: int
    keep_padding: bool
    normalise: bool = True
    pads = True

    def _tokenizer_folder(self) -> Path:
        return self.files.file(_VOCABULARIES, _TOKENIZER_SETTINGS).parent

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        with self.files.loading():
            tokenizer = transformers.AutoTokenizer.from_pretrained(self._tokenizer_folder())
            backend = tokenizer.backend_tokenizer
        backend.no_padding()
        backend.enable_truncation(self.length)
        # GPT-2's tokenizer adds no marks of its own, and a blank caption must still have a token.
        blank = [tokenizer.eos_token_id or 0]
        tokens, cut = [], []
        for start in range(0, len(captions), 20_000):
            for encoding in backend.encode_batch_fast(captions[start : start + 20_000]):
                tokens.append(encoding.ids or blank)
                cut.append(len(tokens[-1]) == self.length and bool(encoding.overflowing))
        return Items.of(tokens), np.array(cut)

    def lengths(self, items: Items) -> np.ndarray:
        return np.full(len(items), self.length) if self.keep_padding else items.counts

    def fetch(self) -> None:
        self._tokenizer_folder()
        self.files.weights()

    def load(self, device: str, precision: str) -> Model:
        return _TextModel(self, device, precision)


class _TextModel(TorchModel):
    def __init__(self, encoder: TextEncoder, device: str, precision: str) -> None:
        super().__init__(device, precision, "transformers")
        self.encoder = encoder
        self.batch_tokens = {"cuda": 65536, "mps": 8192}.get(self.device.type, 1024)
        with encoder.files.loading(), _quiet():
            network, report = transformers.AutoModel.from_pretrained(
                encoder.files.weights().parent, dtype=self.dtype, output_loading_info=True
            )
        # transformers would fill these in at random.
        if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
            raise InputError(f"The model {encoder.files.name} has no weights for {missing[0]}. Name a complete one.")
        self.config = network.config
        self.config.use_cache = False
        self.network = (network.get_encoder() if self.config.is_encoder_decoder else network).to(self.device)

    def forward(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[torch.Tensor]:
        real = np.arange(self.encoder.lengths(items).max()) < items.counts[:, None]
        ids = np.full(real.shape, getattr(self.config, "pad_token_id", None) or 0, np.int64)
        ids[real] = items.ids
        mask = None if real.all() else self.upload(real)
        depth = self.config.num_hidden_layers
        with attention_kernels():
            result = self.network(
                input_ids=self.upload(ids),
                attention_mask=mask,
                output_hidden_states=any(feature.output["layer"] < depth for feature in features),
            )
        outputs = []
        for feature in features:
            layer = feature.output["layer"]
            states = result.last_hidden_state if layer == depth else result.hidden_states[layer]
            if feature.output["pooling"] == "mean":
                total = (states if mask is None else states * mask[..., None]).sum(1, dtype=torch.float32)
                outputs.append(total / self.upload(items.counts)[:, None])
            elif mask is None or self.encoder.keep_padding:
                outputs.append(states.flatten(0, 1))
            else:
                # Indexing by the mask would make the host wait for the device.
                outputs.append(states.flatten(0, 1)[self.upload(np.flatnonzero(real))])
        return outputs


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
