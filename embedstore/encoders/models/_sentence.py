"""The model behind ``sentence``."""

from collections.abc import Sequence

import torch
from sentence_transformers import SentenceTransformer

from .._interface import Feature
from ..specs._pretrained import load_tokenizer, quiet_transformers
from ..specs._sentence import SentenceEncoder
from ._text import CaptionModel
from ._transformers import load_network


class SentenceModel(CaptionModel):
    """A sentence-transformers model. Everything after its transformer runs in float32."""

    exact_on_cpu = True  # bfloat16 does not keep within 1e-3 of the library's own values

    def __init__(self, encoder: SentenceEncoder, device: str, precision: str) -> None:
        super().__init__(encoder, device, precision, "sentence-transformers")
        encoder.fetch()
        with encoder.files.loading(), quiet_transformers():
            settings = {"device": "cpu", "local_files_only": True, "model_kwargs": {"dtype": self.dtype}}
            self.transformer, *layers = SentenceTransformer(str(encoder.files.weights().parent), **settings).eval()
        self.network, self.layers = self.transformer.auto_model, torch.nn.Sequential(*layers).float().to(self.device)
        load_network(encoder.files, "auto", type(self.network).__name__)  # the library overlooks missing weights
        self.network.to(self.device)
        prompt, special = encoder.tokenizer().blank, load_tokenizer(encoder.files).all_special_ids
        self.prompt_length = len(prompt) - (prompt[-1] in special) if encoder.prompt else 0

    def outputs(self, features: Sequence[Feature], ids: torch.Tensor, real: torch.Tensor | None) -> list[torch.Tensor]:
        mask = {} if real is None else {"attention_mask": real}
        states = self.transformer({"input_ids": ids, **mask})["token_embeddings"].float()
        result = self.layers({"token_embeddings": states, "prompt_length": self.prompt_length, **mask})
        # A model may ask for only the first columns of its vector.
        return [result["sentence_embedding"][:, : feature.layout.entry_shape[0]] for feature in features]
