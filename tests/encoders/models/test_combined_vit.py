import hashlib

import numpy as np
import pytest
from PIL import Image

import embedstore
from embedstore.encoders._registry import requests
from embedstore.encoders.models import _combined_vit as combined_vit
from embedstore.encoders.models._combined_vit import seeded
from embedstore.photos import _photos as photos
from tests import models
from tests.test_docs import run_examples

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("size", "patches", "real_weights"),
    [(224, "seeded", True), (96, "pretrained", True), (1024, "seeded", False)],
)
def test_rows_match_a_padded_masked_float32_pass(tmp_path, pairs, small_vit, size, patches, real_weights):
    model, table = models.VIT if real_weights else small_vit, pairs[: 2 if size == 1024 else 4]
    name = f"combined-vit:model={model},patches={patches}" + f",size={size}" * (size != 1024)
    X = embedstore.embed(table, tmp_path / "s.zarr", name, device="cpu", precision="float32")[name]
    assert X.shape == (len(table), {1024: 4299, 224: 399, 96: 239}[size], 768)
    plain = models.PlainCombinedVit(model, size, patches)
    for row, pair in enumerate(table.itertuples()):
        exact, real = plain.one(pair.image, pair.caption)
        assert models.cosines(X[row][real], exact[real]).min() > 0.99999
        assert not X[row][~real].any()
    np.testing.assert_array_equal(run_examples("format.md")["with_zarr"](tmp_path / "s.zarr", name, 1), X[1])


def test_a_photo_is_decoded_and_patched_once_even_across_batches(pairs, small_vit, monkeypatch):
    calls = []
    for owner, name in ((photos, "_decode"), (combined_vit.CombinedModel, "_patch")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, real=real, name=name: calls.append(name) or real(*a))
    embedstore.encode(pairs, f"combined-vit:model={small_vit},size=384", device="cpu")
    assert sorted(calls) == ["_decode"] * 3 + ["_patch"] * 3


def test_narrow_tokens_are_the_projection_of_the_full_ones(tmp_path, pairs, small_vit):
    name = f"combined-vit:model={small_vit},size=64"
    store = embedstore.embed(pairs, tmp_path / "s.zarr", f"{name}@tokens20", precision="float32")
    assert store.features == [f"{name}@tokens20"]
    full = embedstore.encode(pairs, name, precision="float32")[name].astype(np.float64)
    real = full.any(axis=-1)
    centred = full[real] - full[real].mean(axis=0)
    exact = centred @ np.linalg.svd(centred, full_matrices=False)[2][:20].T
    stored = store[f"{name}@tokens20"][:]
    np.testing.assert_allclose(stored[real] * np.sign((stored[real] * exact).sum(axis=0)), exact, atol=0.05)
    assert not stored[~real].any()


def test_seeded_weights_are_frozen():
    """Stores made on any machine, by any release, must mean the same."""
    stream = hashlib.shake_256(b"embedstore 7 rows").digest(12)
    numbers = [int.from_bytes(stream[n : n + 2], "little", signed=True) + 0.5 for n in range(0, 12, 2)]
    np.testing.assert_allclose(seeded(7, "rows", (2, 3), 1).ravel(), np.array(numbers) * 3**0.5 / 32768, 1e-6)
    assert seeded(0, "rows", (500, 500), 0.02).std() == pytest.approx(0.02, rel=0.01)


def test_a_cpu_with_bfloat16_still_runs_it_in_float32(tmp_path, pairs, small_vit, monkeypatch):
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: True)
    name = f"combined-vit:model={small_vit},size=32"
    store = embedstore.embed(pairs[:1], tmp_path / "s.zarr", name, device="cpu")
    assert store.records[name].provenance[0]["precision"] == "float32"


@pytest.mark.parametrize("size", [32, 80])
def test_the_text_and_the_patches_pool_apart(tmp_path, pairs, small_vit, size):
    name, table = f"combined-vit:model={small_vit},size={size}", pairs.copy()
    table.loc[0, "caption"], n_patches = "word " * 300, (size // 16) ** 2
    embedstore.embed(table, tmp_path / "s.zarr", [name, f"{name},name=narrow@tokens20"], device="cpu")
    store = embedstore.open(tmp_path / "s.zarr", "r+")
    embedstore.reduce(store, name, [], token_dims=5, progress=False)
    for source in (name, "narrow@tokens20", f"{name}@tokens5"):
        tokens = np.asarray(store[source], np.float64)
        patches, text = tokens[:, 1 : n_patches + 1], tokens[:, n_patches + 2 : -1]
        counts = text.any(axis=2).sum(axis=1, keepdims=True)
        assert counts.min() < counts.max() == 200
        np.testing.assert_allclose(store[f"{source}@patches@mean"], patches.mean(axis=1), atol=1e-4)
        np.testing.assert_allclose(store[f"{source}@text@mean"], text.sum(axis=1) / counts.clip(1), atol=1e-4)
        np.testing.assert_array_equal(store[f"{source}@last"], tokens[:, -1])
    view = f"{name}@text@mean"
    np.testing.assert_allclose(embedstore.encode(table[1:], view, device="cpu")[view], store[view][1:], atol=1e-2)


@pytest.mark.parametrize("size", [224, 256, 1024])
def test_a_photo_gets_exactly_pillow_s_pixels(small_vit, size):
    (request,) = requests([f"combined-vit:model={small_vit},patches=pretrained,size={size}"])
    framing, rng = request.build(normalise=True).encoder.framing, np.random.default_rng(0)
    for shape in [(1, size), (size + 1, 30), *rng.integers(1, size * 5 // 4, (8, 2))]:
        photo = Image.fromarray(rng.integers(256, size=(*shape, 3), dtype=np.uint8))
        expected = photo.resize((size, size), Image.Resampling.BILINEAR)
        np.testing.assert_array_equal(framing.resized(photo, size, size), expected)
