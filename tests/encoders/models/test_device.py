"""Choosing the device and the precision."""

import json
from types import SimpleNamespace

import pytest
import torch

import embedstore
from embedstore import InputError
from embedstore.encoders._files import ModelFiles
from embedstore.encoders.models import _device as device
from embedstore.encoders.models._device import TorchEncoder
from tests import fakes

ENCODER = SimpleNamespace(fits_float16=True)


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
        Failing(ENCODER, "cpu", "float32").run([None] * n_rows, [], [])


def with_cards(monkeypatch, capabilities, built=("sm_75", "sm_80", "sm_90a"), available=True):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: list(built))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Old Card")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda card: capabilities[torch.device(card).index])


@pytest.mark.parametrize(
    ("cards", "fault"),
    [
        ({"capabilities": [(6, 1)]}, r"Old Card \(sm_61\) has no kernels"),
        ({"capabilities": [(12, 0)]}, "sm_120"),
        ({"capabilities": [(9, 0)], "available": False}, "driver is too old"),
    ],
)
def test_a_card_that_torch_cannot_use_is_named_at_once(monkeypatch, cards, fault):
    with_cards(monkeypatch, **cards)
    with pytest.warns(UserWarning, match=f"will run on the CPU.*{fault}"):
        assert device.choose_device("auto").type == "cpu"
    with pytest.raises(InputError, match=fault):
        device.choose_device("cuda")
    assert device.choose_device("cpu").type == "cpu"


def test_the_first_card_with_kernels_is_chosen(monkeypatch):
    with_cards(monkeypatch, [(6, 1), (8, 9)])
    assert device.choose_device("auto").index == 1
    with_cards(monkeypatch, [(12, 0)], built=["sm_90", "compute_90"])
    assert device.choose_device("auto").index == 0


@pytest.mark.parametrize(
    ("config", "generation", "asked", "expected"),
    [
        ({"model_type": "bert", "dtype": "float32"}, 9, "auto", "float16"),
        ({"model_type": "llama", "torch_dtype": "bfloat16"}, 9, "auto", "bfloat16"),
        ({"model_type": "llama", "dtype": "bfloat16"}, 7, "auto", "float32"),
        ({"model_type": "gemma3_text", "dtype": "float32"}, 8, "auto", "bfloat16"),
        ({"model_type": "qwen3"}, 8, "float16", "float16"),
        ({"model_type": "qwen3"}, 8, "auto:float16", "bfloat16"),
        ({"model_type": "bert"}, 8, "auto:bfloat16", "bfloat16"),
        ({"model_type": "bert"}, 7, "auto:bfloat16", "float16"),
        ({"model_type": "bert"}, 9, "auto:float32", "float32"),
    ],
)
def test_a_model_that_was_trained_in_bfloat16_never_gets_float16_by_default(
    monkeypatch, tmp_path, config, generation, asked, expected
):
    with_cards(monkeypatch, [(generation, 5)])
    (tmp_path / "config.json").write_text(json.dumps(config))
    encoder = TorchEncoder(ModelFiles.find(str(tmp_path), "main"), "")
    assert device.choose_precision(asked, torch.device("cuda:0"), encoder.fits_float16) == expected


def test_tf32_is_off_while_a_model_runs_and_then_as_the_user_left_it(request):
    def settings():
        return torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32

    class Watching(device.TorchModel):
        def forward(self, items, pixels, features):
            self.seen = settings()
            return []

    torch.backends.cuda.matmul.allow_tf32 = True
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    model = Watching(ENCODER, "cpu", "float32")
    model.run([None], [], [])
    assert (model.seen, settings()) == ((False, False), (True, True))
