"""Running a model on a device: choosing it and its precision, and transfers that overlap with the computation."""

import re
import warnings
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import KW_ONLY, dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..._arrays.threads import cpu_count
from ..._errors import EmbedstoreError, InputError
from ...photos._photos import Framing
from .._files import ModelFiles
from .._interface import Encoder, Feature, Items, Model, Pending

BATCH_TOKENS = {"cuda": 65536, "mps": 8192, "cpu": 1024}
_DTYPE_KEYS = ("dtype", "torch_dtype")
# These families overflow in float16 even from a checkpoint that was saved as float32.
_TRAINED_IN_BFLOAT16 = ("gemma", "qwen", "t5", "mt5", "umt5")


@dataclass(frozen=True)
class TorchEncoder(Encoder):
    """An encoder whose model runs on torch."""

    files: ModelFiles
    model_class: type["TorchModel"]
    _: KW_ONLY
    normalise: bool = True
    framing: Framing | None = None

    @property
    def fits_float16(self) -> bool:
        """Whether the model's states are taken to stay within float16's range, which training in bfloat16 ignores."""
        config = self.files.settings()
        saved_as = {part.get(key) for part in (config, config.get("text_config") or {}) for key in _DTYPE_KEYS}
        return "bfloat16" not in saved_as and not config.get("model_type", "").startswith(_TRAINED_IN_BFLOAT16)

    def check_device(self, device: str) -> None:
        choose_device(device)

    def fetch(self) -> None:
        self.files.weights()

    def load(self, device: str, precision: str) -> Model:
        try:
            return self.model_class(self, device, precision)
        except torch.OutOfMemoryError:
            raise EmbedstoreError(
                f"The model {self.files.name} ran out of memory as it loaded. Free the device, or use another."
            ) from None


class TorchModel(Model):
    """The base of the torch models. A subclass loads its network, and defines ``forward``."""

    # Whether "auto" means float32 even on a CPU that has bfloat16.
    exact_on_cpu = False

    def __init__(self, encoder: TorchEncoder, device: str, precision: str, library: str = "transformers") -> None:
        self.encoder, self.device = encoder, choose_device(device)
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

    def run(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> Pending:
        on_device = torch.cuda.device(self.device) if self.on_cuda else nullcontext()
        try:
            with torch.inference_mode(), on_device, chosen_kernels():
                outputs = zip(self.forward(items, pixels, features), features, strict=True)
                return self._download([self._as_stored(values, feature) for values, feature in outputs])
        except RuntimeError as error:
            # Only CUDA's own allocator has a class for running out of memory, so any failure gets a smaller batch.
            if len(items) == 1 and not isinstance(error, torch.OutOfMemoryError):
                raise
        raise MemoryError  # out here, the failed batch's tensors are already freed

    def precision_for(self, asked: str) -> str:
        """The precision in which this model runs when the user asks for ``asked``."""
        exact = self.exact_on_cpu and asked.startswith("auto") and self.device.type == "cpu"
        return "float32" if exact else choose_precision(asked, self.device, self.encoder.fits_float16)

    def upload(self, array: np.ndarray) -> torch.Tensor:
        """Copy an array to the device. On CUDA this does not wait for the copy."""
        tensor = torch.from_numpy(array)
        return (tensor.pin_memory() if self.on_cuda else tensor).to(self.device, non_blocking=self.on_cuda)

    def upload_pixels(self, pixels: Sequence[np.ndarray]) -> torch.Tensor:
        """Copy photos to the device as ``(n, 3, height, width)``. Bytes stay bytes, a quarter the size of floats."""
        dtype = getattr(torch, pixels[0].dtype.name)
        host = torch.empty((len(pixels), *pixels[0].shape), dtype=dtype, pin_memory=self.on_cuda)
        np.stack(pixels, out=host.numpy())
        return host.to(self.device, non_blocking=self.on_cuda).permute(0, 3, 1, 2)

    def _as_stored(self, values: torch.Tensor, feature: Feature) -> torch.Tensor:
        """Project and cast the values on the device, so that fewer bytes are copied back."""
        if feature.projection is not None:
            mean, components = map(self.upload, feature.projection)
            values = (values - mean) @ components.T
        return values.to(getattr(torch, feature.layout.dtype)).contiguous()

    def _download(self, outputs: list[torch.Tensor]) -> Pending:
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
    """The device called ``name``. For ``"auto"``, the first GPU that works, with a warning if none of them does."""
    faults = {f"cuda:{number}": _fault_of_card(number) for number in range(torch.cuda.device_count())}
    present = [card for card, fault in faults.items() if not fault]
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    chosen = {"auto": present[0], "cuda": "cuda:0"}.get(name, name)
    if name == "auto" and faults and chosen == "cpu":
        warnings.warn(f"The models will run on the CPU, which is far slower. {faults['cuda:0']}", stacklevel=1)
    if chosen not in present:
        fault = faults.get(chosen) or f"There is no device '{name}' here."
        raise InputError(f"{fault} Choose from: auto, {', '.join(present)}.")
    return torch.device(chosen)


def _fault_of_card(number: int) -> str:
    """Why torch cannot use a card that it sees, or nothing if it can."""
    cure = f"torch {torch.__version__}. Install a build of torch for it from pytorch.org"
    if not torch.cuda.is_available():
        return f"The GPU's driver is too old or broken for {cure}, or update the driver."
    # Code for a card runs on the later ones of its generation. Code for `compute` is compiled for any later card.
    built = [(kind, int(arch)) for kind, arch in re.findall(r"(sm|compute)_(\d+)", str(torch.cuda.get_arch_list()))]
    major, minor = torch.cuda.get_device_capability(number)
    if built and not any(arch <= 10 * major + minor and (kind != "sm" or arch // 10 == major) for kind, arch in built):
        return f"The GPU {torch.cuda.get_device_name(number)} (sm_{major}{minor}) has no kernels in {cure}."
    return ""


def choose_precision(name: str, device: torch.device, fits_float16: bool = True) -> str:
    """The precision ``name``. For ``"auto"``, the fastest that the device has in hardware and the model can bear.

    ``"auto:NAME"`` is NAME if that is among those, or is float32.
    """
    if not name.startswith("auto"):
        return name
    if device.type == "cpu":
        # Any AVX-512 CPU can run bfloat16, but without these instructions it is emulated, and slower.
        native = any(getattr(torch.cpu, f"_is_{unit}_supported", bool)() for unit in ("avx512_bf16", "amx_tile"))
        has_float16, has_bfloat16 = False, native
    else:
        generation = torch.cuda.get_device_capability(device)[0] if device.type == "cuda" else None
        has_float16, has_bfloat16 = (True, False) if generation is None else (generation >= 7, generation >= 8)
    # float16 comes first, because it is as fast as bfloat16 and eight times as exact.
    usable = {"float16": has_float16 and fits_float16, "bfloat16": has_bfloat16, "float32": True}
    preferred = name.removeprefix("auto:")
    return preferred if usable.get(preferred) else next(filter(usable.get, usable))


@contextmanager
def chosen_kernels() -> Iterator[None]:
    """Turn off two kinds of kernel, and then restore the user's choice.

    TF32 keeps only 10 bits of float32 operands. cuDNN's attention compiles a plan for each new batch shape.
    """
    matmul = torch.backends.cuda.matmul
    cudnn: Any = torch.backends.cudnn
    before = matmul.fp32_precision == "tf32", cudnn.conv.fp32_precision == "tf32"
    matmul.allow_tf32 = cudnn.allow_tf32 = False
    try:
        with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
            yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = before
