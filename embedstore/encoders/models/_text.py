"""The models that read a caption's tokens all at once: ``bert``, ``bert-mean``, ``roberta`` and ``siglip-text``."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .._interface import Feature, Items
from ..specs._pretrained import CaptionEncoder
from ._device import TorchModel
from ._masks import no_padding, use_masks_without_waits
from ._transformers import layer_states, load_network, pooled


class CaptionModel(TorchModel):
    """The base of the models that give a transformers ``network`` a batch of padded token ids."""

    network: Any
    encoder: CaptionEncoder

    @property
    def padding(self) -> int:
        """The id with which a batch is padded."""
        return getattr(self.network.config, "pad_token_id", None) or 0

    @abstractmethod
    def outputs(self, features: Sequence[Feature], ids: torch.Tensor, real: torch.Tensor) -> list[torch.Tensor]:
        """Each feature's values for ``(n, positions)`` ids. ``real`` is true for those that are not padding."""

    def forward(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[torch.Tensor]:
        lengths = self.encoder.lengths(items)
        ids, real = items.padded(self.padding, lengths.max())
        tokens = self.upload(ids)
        outputs = self.outputs(features, tokens, no_padding(tokens) if real.all() else self.upload(real))
        # Sequences lose their padding. Indexing by a mask would make the host wait for the device.
        kept = np.flatnonzero(np.arange(ids.shape[1]) < lengths[:, None])
        return [values.flatten(0, 1)[self.upload(kept)] if values.ndim == 3 else values for values in outputs]


class TextModel(CaptionModel):
    """Any transformers text model. One forward pass gives every layer and pooling that is asked for."""

    def __init__(self, encoder: CaptionEncoder, device: str, precision: str) -> None:
        super().__init__(encoder, device, precision)
        network = load_network(encoder.files, self.dtype)
        use_masks_without_waits(network)
        self.depth = network.config.num_hidden_layers
        self.network = (network.get_encoder() if network.config.is_encoder_decoder else network).to(self.device)

    def outputs(self, features: Sequence[Feature], ids: torch.Tensor, real: torch.Tensor) -> list[torch.Tensor]:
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

    def outputs(self, features: Sequence[Feature], ids: torch.Tensor, real: torch.Tensor) -> list[torch.Tensor]:
        return [self.network.get_text_features(ids).pooler_output] * len(features)
