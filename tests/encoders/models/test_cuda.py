"""On a GPU, the half-precision job against float32 on the CPU. Random weights, so no downloads."""

import numpy as np
import pandas as pd
import pytest
import torch

import embedstore
from tests import fakes, models

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")]


@pytest.mark.parametrize("precision", ["auto", "bfloat16"])
def test_text_and_image_features(tmp_path, pairs, small_bert, precision):
    table = pd.concat([pairs] * 500).assign(caption=fakes.table(3000).caption.to_numpy())
    resnet = models.random_resnet(tmp_path / "resnet")
    names = [f"bert:model={small_bert}", f"bert-mean:layer=1,model={small_bert}", f"resnet18:model={resnet}"]
    store = embedstore.embed(table, tmp_path / "s.zarr", names, precision=precision)
    for name, exact in embedstore.encode(table, names, device="cpu", precision="float32").items():
        real = exact.any(axis=-1)
        assert models.cosines(store[name][:][real], exact[real]).min() > 0.999
        assert not store[name][:][~real].any()


def test_full_size_combined_vit(tmp_path, pairs):
    vit = models.random_vit(tmp_path / "vit")
    name = f"combined-vit:model={vit}"
    store = embedstore.embed(pairs, tmp_path / "s.h5", [name, f"{name}@tokens20"])
    plain = models.PlainCombinedVit(vit).cuda()
    mean, components = map(store.reader(f"{name}@tokens20").array, ("mean", "components"))
    for row, pair in enumerate(pairs.itertuples()):
        exact, real = plain.one(pair.image, pair.caption)
        assert models.cosines(store[name][row][real], exact[real]).min() > 0.999
        projected = (exact - mean) @ components.T * real[:, None]
        np.testing.assert_allclose(store[f"{name}@tokens20"][row], projected, atol=0.1)


def test_running_out_of_memory_halves_the_batch(tmp_path, pairs, small_vit):
    table = pd.concat([pairs] * 5).assign(caption=fakes.table(30).caption.to_numpy())
    name = f"combined-vit:model={small_vit}"
    roomy = embedstore.encode(table, name)[name]
    torch.cuda.empty_cache()
    failures = torch.cuda.memory_stats()["num_ooms"]
    allowed = torch.cuda.memory_reserved() + (700 << 20)
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        store = embedstore.embed(table, tmp_path / "s.zarr", name)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failures
    np.testing.assert_allclose(store[name][:], roomy, atol=0.05)


def test_two_workers_on_a_card(tmp_path, small_bert):
    table, name = fakes.table(3000), f"bert-mean:model={small_bert}"
    store = embedstore.embed(table, tmp_path / "s.zarr", name, device="cuda:0,cuda:0")
    assert models.cosines(store[name][:], embedstore.encode(table, name, device="cpu")[name]).min() > 0.999
