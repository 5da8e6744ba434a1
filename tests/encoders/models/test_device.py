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
    ("error", "n_rows", "raised"),
    [
        (RuntimeError("MPS backend out of memory (MPS allocated: 17.2 GB)"), 2, MemoryError),
        (torch.OutOfMemoryError("CUDA out of memory"), 1, MemoryError),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), 1, RuntimeError),
    ],
)
def test_a_failed_batch_is_made_smaller_until_one_row_shows_the_cause(error, n_rows, raised):
    class Failing(device.TorchModel):
        def forward(self, items, pixels, features):
            raise error

    with pytest.raises(raised, match="illegal memory" if raised is RuntimeError else None):
        Failing("cpu", "float32", "numpy").run([None] * n_rows, [], [])
