"""Running a model on a device: choosing it and its precision, and transfers that overlap with the computation."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.metadata import version

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..._arrays.threads import cpu_count
from ..._errors import EmbedstoreError, InputError
from .._interface import Feature, Items, Model

BATCH_TOKENS = {"cuda": 65536, "mps": 8192, "cpu": 1024}


class TorchModel(Model):
    """The base of the torch models. A subclass loads its network, and defines ``forward``."""

    # Whether "auto" means float32 even on a CPU that has bfloat16.
    exact_on_cpu = False

    def __init__(self, device: str, precision: str, library: str) -> None:
        self.device = choose_device(device)
        precision = self.precision_for(precision)
        self.dtype = getattr(torch, precision)
        self.on_cuda = self.device.type == "cuda"
        self.batch_tokens = BATCH_TOKENS[self.device.type]
        self.decoders = 1 if self.device.type == "cpu" and cpu_count() < 4 else min(32, cpu_count())
        self._download_stream = torch.cuda.Stream(self.device) if self.on_cuda else None
        self.provenance = {
            "device": torch.cuda.get_device_name(self.device) if self.on_cuda else self.device.type,
            "precision": precision,
            **{name: version(name) for name in ("torch", library)},
        }

    @abstractmethod
    def forward(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[torch.Tensor]:
        """Run one batch. Returns each feature's entries, still on the device."""

    def run(
        self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]
    ) -> Callable[[], list[np.ndarray]]:
        on_device = torch.cuda.device(self.device) if self.on_cuda else nullcontext()
        try:
            with torch.inference_mode(), on_device, attention_kernels():
                outputs = zip(self.forward(items, pixels, features), features, strict=True)
                return self._download([self._as_stored(values, feature) for values, feature in outputs])
        except RuntimeError as error:
            # Only CUDA's own allocator has a class for running out of memory, so any failure gets a smaller batch.
            if len(items) == 1 and not isinstance(error, torch.OutOfMemoryError):
                raise
        raise MemoryError  # out here, the failed batch's tensors are already freed

    def precision_for(self, asked: str) -> str:
        """The precision in which this model runs when the user asks for ``asked``."""
        exact = self.exact_on_cpu and (asked, self.device.type) == ("auto", "cpu")
        return "float32" if exact else choose_precision(asked, self.device)

    def upload(self, array: np.ndarray) -> torch.Tensor:
        """Copy an array to the device. On CUDA this does not wait for the copy."""
        tensor = torch.from_numpy(array)
        return (tensor.pin_memory() if self.on_cuda else tensor).to(self.device, non_blocking=self.on_cuda)

    def upload_pixels(self, pixels: Sequence[np.ndarray]) -> torch.Tensor:
        """Copy photos to the device as uint8 ``(n, 3, size, size)``, which is a quarter the size of floats."""
        host = torch.empty((len(pixels), *pixels[0].shape), dtype=torch.uint8, pin_memory=self.on_cuda)
        np.stack(pixels, out=host.numpy())
        return host.to(self.device, non_blocking=self.on_cuda).permute(0, 3, 1, 2)

    def _as_stored(self, values: torch.Tensor, feature: Feature) -> torch.Tensor:
        """Project and cast the values on the device, so that fewer bytes are copied back."""
        if feature.projection is not None:
            mean, components = map(self.upload, feature.projection)
            values = (values - mean) @ components.T
        return values.to(getattr(torch, feature.layout.dtype)).contiguous()

    def _download(self, outputs: list[torch.Tensor]) -> Callable[[], list[np.ndarray]]:
        """Start copying the outputs to the host, and return a function that waits for them."""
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


def choose_device(name: str) -> torch.device:
    """The device called ``name``. For ``"auto"``, the first GPU if there is one."""
    present = [f"cuda:{number}" for number in range(torch.cuda.device_count())] if torch.cuda.is_available() else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    chosen = {"auto": present[0], "cuda": "cuda:0"}.get(name, name)
    if chosen not in present:
        raise InputError(f"There is no device '{name}' here. Choose from: auto, {', '.join(present)}.")
    return torch.device(chosen)


def choose_precision(name: str, device: torch.device) -> str:
    """The precision ``name``. For ``"auto"``, the fastest that the device has in hardware."""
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


@contextmanager
def room_to_load(name: str) -> Iterator[None]:
    """Say what to do if the device is too full for the model ``name``."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise EmbedstoreError(
            f"The model {name} ran out of memory as it loaded. Free the device, or pass another `device`."
        ) from None


def attention_kernels() -> AbstractContextManager[object]:
    """A context that allows every attention kernel but cuDNN's, which compiles a plan for each new batch shape."""
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])
