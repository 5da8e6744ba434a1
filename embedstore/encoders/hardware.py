"""Choosing the device, and the fastest precision that it really has."""

from contextlib import AbstractContextManager

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..errors import InputError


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
