"""What the encoders of photos share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ..table.photos import Framing
from .interface import Items
from .model_files import ModelFiles
from .torch_model import TorchEncoder, TorchModel


@dataclass(frozen=True)
class PhotoEncoder(TorchEncoder):
    files: ModelFiles
    frame: Framing
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def framing(self) -> Framing:
        return self.frame

    def lengths(self, items: Items) -> np.ndarray:
        return np.ones(len(items), np.int64)

    def fetch(self) -> None:
        self.files.weights()


class PhotoModel(TorchModel):
    def __init__(self, encoder: PhotoEncoder, device: str, precision: str, library: str) -> None:
        super().__init__(device, precision, library)
        self.batch_tokens = {"cuda": 128, "mps": 32}.get(self.device.type, 4 * torch.get_num_threads())
        self.mean, self.std = (
            255 * torch.tensor(values, device=self.device).view(1, 3, 1, 1) for values in (encoder.mean, encoder.std)
        )

    def scaled(self, pixels: Sequence[np.ndarray]) -> torch.Tensor:
        return self.upload_pixels(pixels).float().sub_(self.mean).div_(self.std).to(self.dtype)
