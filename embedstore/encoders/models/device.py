"""Choosing the device, and the fastest precision that it really has.

What torch encoders share: the device, and transfers that overlap with the model.

What the encoders of photos share.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..._arrays.threads import cpu_count
from ...errors import InputError
from ...table.photos import Framing
from ..interface import Encoder, Feature, Items, Model
from ..model_files import ModelFiles


def choose_device(name: str) -> torch.device:
    present = [f"cuda:{number}" for number in range(torch.cuda.device_count())] * torch.cuda.is_available()
    present += ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    chosen = {"auto": present[0], "cuda": "cuda:0"}.get(name, name)
    if chosen not in present:
        raise InputError(f"There is no device '{name}' here. Choose from: auto, {', '.join(present)}.")
    return torch.device(chosen)


def choose_precision(name: str, device: torch.device) -> str:
    if name != "auto":
        return name
    # float16 is as fast as bfloat16 on a GPU, and eight times as exact.
    if device.type == "cuda":
        return "float16" if torch.cuda.get_device_capability(device) >= (7, 0) else "float32"
    if device.type == "mps":
        return "float16"
    # Any AVX-512 CPU can run bfloat16, but without these instructions it is emulated, and slower.
    native = any(getattr(torch.cpu, f"_is_{unit}_supported", bool)() for unit in ("avx512_bf16", "amx_tile"))
    return "bfloat16" if native else "float32"


def attention_kernels() -> AbstractContextManager[object]:
    """cuDNN's attention is left out: it compiles a plan for every new batch shape."""
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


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
