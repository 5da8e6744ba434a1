"""The model behind ``bert``, ``bert-mean`` and ``roberta``."""

from collections.abc import Sequence

import numpy as np
import torch

from .._interface import Feature, Items
from ..specs._text import TextEncoder
from ._device import TorchModel
from ._transformers import layer_states, load_network, pooled


class TextModel(TorchModel):
    """Any transformers text model. One forward pass gives every layer and pooling that is asked for."""

    def __init__(self, encoder: TextEncoder, device: str, precision: str) -> None:
        super().__init__(device, precision, "transformers")
        self.encoder = encoder
        network = load_network(encoder.files, self.dtype)
        self.config = network.config
        self.network = (network.get_encoder() if self.config.is_encoder_decoder else network).to(self.device)

    def forward(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[torch.Tensor]:
        ids, real = items.padded(getattr(self.config, "pad_token_id", None) or 0, self.encoder.lengths(items).max())
        mask = None if real.all() else self.upload(real)
        layers = [feature.output["layer"] for feature in features]
        by_layer = layer_states(
            self.network, self.config.num_hidden_layers, layers, input_ids=self.upload(ids), attention_mask=mask
        )
        outputs = []
        for feature in features:
            states, pooling = by_layer[feature.output["layer"]][:, : ids.shape[1]], feature.output["pooling"]
            if pooling != "none":
                outputs.append(pooled(states, self.upload(items.counts), pooling))
            elif mask is None or self.encoder.keep_padding:
                outputs.append(states.flatten(0, 1))
            else:
                # Indexing by the mask would make the host wait for the device.
                outputs.append(states.flatten(0, 1)[self.upload(np.flatnonzero(real))])
        return outputs
