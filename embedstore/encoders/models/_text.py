"""The models that read a caption's tokens all at once: ``bert``, ``bert-mean``, ``roberta`` and ``siglip-text``."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .._interface import Feature, Items
from ..specs._pretrained import CaptionEncoder
from ._device import TorchModel
from ._transformers import layer_states, load_network, pooled


class CaptionModel(TorchModel):
    """The base of the models that give a transformers ``network`` a batch of padded token ids."""

    network: Any

    def __init__(self, encoder: CaptionEncoder, device: str, precision: str, library: str = "transformers") -> None:
        super().__init__(device, precision, library)
        self.encoder = encoder

    @abstractmethod
    def outputs(self, features: Sequence[Feature], ids: torch.Tensor, real: torch.Tensor | None) -> list[torch.Tensor]:
        """Each feature's values for ``(n, positions)`` ids. If any are padding, ``real`` is true for the others."""

    def forward(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[torch.Tensor]:
        lengths = self.encoder.lengths(items)
        ids, real = items.padded(getattr(self.network.config, "pad_token_id", None) or 0, lengths.max())
        outputs = self.outputs(features, self.upload(ids), None if real.all() else self.upload(real))
        # Sequences lose their padding. Indexing by a mask would make the host wait for the device.
        kept = np.flatnonzero(np.arange(ids.shape[1]) < lengths[:, None])
        return [values.flatten(0, 1)[self.upload(kept)] if values.ndim == 3 else values for values in outputs]


class TextModel(CaptionModel):
    """Any transformers text model. One forward pass gives every layer and pooling that is asked for."""

    def __init__(self, encoder: CaptionEncoder, device: str, precision: str) -> None:
        super().__init__(encoder, device, precision)
        network = load_network(encoder.files, self.dtype)
        self.depth = network.config.num_hidden_layers
        self.network = (network.get_encoder() if network.config.is_encoder_decoder else network).to(self.device)

    def outputs(self, features: Sequence[Feature], ids: torch.Tensor, real: torch.Tensor | None) -> list[torch.Tensor]:
        states = layer_states(self.network, self.depth, features, input_ids=ids, attention_mask=real)
        return [
            pooled(values[:, : ids.shape[1]], feature.output["pooling"], real)
            for values, feature in zip(states, features, strict=True)
        ]


class TextTowerModel(CaptionModel):
    """The text tower of SigLIP or CLIP."""

    def __init__(self, encoder: CaptionEncoder, device: str, precision: str) -> None:
        super().__init__(encoder, device, precision)
        self.network = load_network(encoder.files, self.dtype)
        del self.network.vision_model
        self.network.to(self.device)

    def outputs(self, features: Sequence[Feature], ids: torch.Tensor, real: torch.Tensor | None) -> list[torch.Tensor]:
        return [self.network.get_text_features(ids).pooler_output] * len(features)
