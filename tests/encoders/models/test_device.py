"""Choosing the device and the precision."""

import pytest
import torch

import embedstore
from embedstore import InputError
from embedstore.encoders.models import _device as device
from tests import fakes


@pytest.mark.parametrize(("native", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_a_cpu_gets_bfloat16_only_with_instructions_for_it(monkeypatch, native, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    assert device.choose_precision("auto", torch.device("cpu")) == expected


@pytest.mark.slow
def test_a_dry_run_names_an_absent_device(tmp_path):
    with pytest.raises(InputError, match="no device 'cuda:99'"):
        embedstore.embed(fakes.table(3), tmp_path / "s.zarr", device="cuda:99", dry_run=True)


@pytest.mark.parametrize(
    ("message", "raised"),
    [
        ("[enforce fail at alloc_cpu.cpp:114] data. DefaultCPUAllocator: not enough memory: you tried to", MemoryError),
        ("Invalid buffer size: 11.61 GB", MemoryError),
        ("MPS backend out of memory (MPS allocated: 17.2 GB)", MemoryError),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", MemoryError),
        ("CUDA error: an illegal memory access was encountered", RuntimeError),
    ],
)
def test_running_out_of_memory_is_recognised_on_every_device(message, raised):
    class Failing(device.TorchModel):
        def forward(self, items, pixels, features):
            raise RuntimeError(message)

    with pytest.raises(raised):
        Failing("cpu", "float32", "numpy").run(None, [], [])
