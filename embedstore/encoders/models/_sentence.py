"""The model behind ``sentence``."""

from collections.abc import Sequence

import torch
from sentence_transformers import SentenceTransformer

from .._interface import Feature
from ..specs._pretrained import load_tokenizer, quiet_transformers
from ..specs._sentence import SentenceEncoder
from ._masks import use_masks_without_waits
from ._text import CaptionModel
from ._transformers import load_network


class SentenceModel(CaptionModel):
    """A sentence-transformers model. Everything after its transformer runs in float32."""

    exact_on_cpu = True  # bfloat16 does not keep within 1e-3 of the library's own values

    def __init__(self, encoder: SentenceEncoder, device: str, precision: str) -> None:
        super().__init__(encoder, device, precision, "sentence-transformers")
        encoder.fetch()
        with encoder.files.loading(), quiet_transformers():
            folder, dtype = str(encoder.files.weights().parent), {"dtype": self.dtype}
            model = SentenceTransformer(folder, device="cpu", local_files_only=True, model_kwargs=dtype)
        self.transformer, *layers = model.eval()
        self.network, self.layers = self.transformer.auto_model, torch.nn.Sequential(*layers).float().to(self.device)
        load_network(encoder.files, "auto", type(self.network).__name__)  # the library overlooks missing weights
        use_masks_without_waits(self.network.to(self.device))
        prompt, special = encoder.tokenizer().blank, load_tokenizer(encoder.files).all_special_ids
        self.prompt_length = (
            len(prompt) - (prompt[-1] in special) if encoder.prompt and not layers[0].include_prompt else 0
        )

    def outputs(self, features: Sequence[Feature], ids: torch.Tensor, real: torch.Tensor) -> list[torch.Tensor]:
        states = self.transformer({"input_ids": ids, "attention_mask": real})["token_embeddings"].float()
        # To leave out the prompt, the library looks at the mask's values, which a GPU must wait for and a graph
        # cannot do. So it is masked here, unless the pooling counts positions from the first that is not masked.
        masked = 0 if "weightedmean" in features[0].identity["pooling"] else self.prompt_length
        pooled = (real & (torch.arange(ids.shape[1], device=self.device) >= masked)).long()
        inputs = {"token_embeddings": states, "attention_mask": pooled, "prompt_length": self.prompt_length - masked}
        result = self.layers(inputs)
        # A model may ask for only the first columns of its vector.
        return [result["sentence_embedding"][:, : feature.layout.entry_shape[0]] for feature in features]
