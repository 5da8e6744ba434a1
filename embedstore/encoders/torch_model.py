"""What torch encoders share: the device, and transfers that overlap with the model."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from importlib.metadata import version

import numpy as np
import torch

from .._arrays.threads import cpu_count
from .hardware import choose_device, choose_precision
from .interface import Encoder, Feature, Items, Model


class TorchEncoder(Encoder):
    def check_device(self, device: str) -> None:
        choose_device(device)


class TorchModel(Model):
    def __init__(self, device: str, precision: str, library: str) -> None:
        self.device = choose_device(device)
        precision = choose_precision(precision, self.device)
        self.dtype = getattr(torch, precision)
        self.on_cuda = self.device.type == "cuda"
        self.decoders = 1 if self.device.type == "cpu" and cpu_count() < 4 else min(32, cpu_count())
        self._download_stream = torch.cuda.Stream(self.device) if self.on_cuda else None
        self.provenance = {
            "device": torch.cuda.get_device_name(self.device) if self.on_cuda else self.device.type,
            "precision": precision,
            **{name: version(name) for name in ("torch", library)},
        }

    @abstractmethod
    def forward(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[torch.Tensor]:
        """Each feature's entries, still on the device."""

    def run(
        self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]
    ) -> Callable[[], list[np.ndarray]]:
        try:
            with torch.inference_mode(), torch.cuda.device(self.device) if self.on_cuda else nullcontext():
                outputs = zip(self.forward(items, pixels, features), features, strict=True)
                return self._download([self._as_stored(values, feature) for values, feature in outputs])
        except RuntimeError as error:
            # Only CUDA has a class for it. The CPU's and MPS's allocators say so in words.
            words = ("out of memory", "can't allocate memory")
            if not isinstance(error, torch.OutOfMemoryError) and not any(w in str(error) for w in words):
                raise
        raise MemoryError  # out here, the failed batch's tensors are already freed

    def tokens_per_batch(self) -> int:
        return {"cuda": 65536, "mps": 8192}.get(self.device.type, 1024)

    def upload(self, array: np.ndarray) -> torch.Tensor:
        tensor = torch.from_numpy(array)
        return (tensor.pin_memory() if self.on_cuda else tensor).to(self.device, non_blocking=self.on_cuda)

    def upload_pixels(self, pixels: Sequence[np.ndarray]) -> torch.Tensor:
        """``(n, 3, size, size)``, channels last. They travel as bytes, a quarter the size of floats."""
        host = torch.empty((len(pixels), *pixels[0].shape), dtype=torch.uint8, pin_memory=self.on_cuda)
        np.stack(pixels, out=host.numpy())
        return host.to(self.device, non_blocking=self.on_cuda).permute(0, 3, 1, 2)

    def _as_stored(self, values: torch.Tensor, feature: Feature) -> torch.Tensor:
        if feature.projection is not None:
            mean, components = map(self.upload, feature.projection)
            values = (values - mean) @ components.T
        return values.to(getattr(torch, feature.layout.dtype)).contiguous()

    def _download(self, outputs: list[torch.Tensor]) -> Callable[[], list[np.ndarray]]:
        if (stream := self._download_stream) is None:
            arrays = [values.cpu().numpy() for values in outputs]
            return lambda: arrays
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            pinned = [values.to("cpu", non_blocking=True) for values in outputs]
        for values in outputs:
            values.record_stream(stream)
        arrived = stream.record_event(torch.cuda.Event(blocking=True))

        def wait() -> list[np.ndarray]:
            arrived.synchronize()
            return [values.numpy() for values in pinned]

        return wait
