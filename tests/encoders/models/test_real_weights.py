"""Stored values against plain transformers, timm and sentencepiece, with the real weights."""

import numpy as np
import pandas as pd
import pytest
import sentencepiece
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image

import embedstore
from embedstore.encoders.models import _text as text
from tests import models

pytestmark = pytest.mark.slow

FEATURES = ["static-disjoint", "contextual-disjoint", "bert-mean", "bert-mean:layer=6"]


@pytest.fixture(scope="module")
def store(tmp_path_factory, pairs):
    path = tmp_path_factory.mktemp("real") / "s.zarr"
    return embedstore.embed(pairs, path, FEATURES, device="cpu", precision="float32")


@pytest.fixture(scope="module")
def plain_bert(pairs):
    """Every layer's states on the captions padded to 200, and the mask."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(models.BERT)
    inputs = tokenizer(list(pairs.caption), padding="max_length", max_length=200, return_tensors="pt")
    with torch.inference_mode():
        states = transformers.AutoModel.from_pretrained(models.BERT)(**inputs, output_hidden_states=True)
    return [layer.numpy() for layer in states.hidden_states], inputs["attention_mask"].numpy()[..., None]


def test_bert(store, plain_bert):
    layers, mask = plain_bert
    assert (store["bert"].dtype, store["bert-mean"].dtype) == (np.float16, np.float32)
    np.testing.assert_allclose(store["bert"][:], layers[12] * mask, rtol=1e-3, atol=1e-4)
    for name, layer in (("bert-mean", 12), ("bert-mean:layer=6", 6)):
        np.testing.assert_allclose(store[name][:], (layers[layer] * mask).sum(1) / mask.sum(1), atol=1e-4)


def test_the_models_own_padding_can_be_kept(pairs, plain_bert):
    (values,) = embedstore.encode(pairs[:2], "bert:padding=model", precision="float32").values()
    np.testing.assert_allclose(values, plain_bert[0][12][:2], rtol=1e-3, atol=1e-3)


def test_half_precision_stays_close(store, pairs):
    for name, values in embedstore.encode(pairs, ["bert-mean", "resnet18"], precision="bfloat16").items():
        assert 0.998 < models.cosines(values, store[name][:]).min() < 1 - 1e-7


def test_resnet18(store, pairs):
    model = timm.create_model(f"hf-hub:{models.RESNET}", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.inference_mode():
        exact = model(torch.stack([transform(Image.open(file)) for file in pairs.image])).numpy()
    np.testing.assert_allclose(store["resnet18"][:], exact, atol=1e-4)


def test_sentencepiece_and_the_views(store, pairs):
    pieces = sentencepiece.SentencePieceProcessor(hf_hub_download("google-t5/t5-small", "spiece.model"))
    ids = np.array([(pieces.encode(caption) + [0] * 200)[:200] for caption in pairs.caption])
    assert store["sentencepiece"].dtype == np.int32
    image, words = store["resnet18"][:], store["bert"][:].reshape(6, -1)
    assert (store["static-disjoint"].shape, store["contextual-disjoint"].shape) == ((6, 722), (6, 154880))
    np.testing.assert_array_equal(store["static-disjoint"], np.hstack([ids, np.ones((6, 10)), image]))
    np.testing.assert_array_equal(store["contextual-disjoint"], np.hstack([words, np.ones((6, 768)), image]))


def test_a_row_does_not_depend_on_its_batch_or_on_the_store(store, pairs):
    alone = embedstore.encode(pairs[[False, False, True] * 2], FEATURES, device="cpu", precision="float32")
    for name in FEATURES:
        np.testing.assert_allclose(alone[name], store[name][[2, 5]], rtol=2e-3, atol=1e-4)


def test_variants_share_a_forward_pass(pairs, small_bert, monkeypatch):
    sizes, forward = [], text.TextModel.forward
    monkeypatch.setattr(text.TextModel, "forward", lambda s, i, *a: sizes.append(len(i)) or forward(s, i, *a))
    embedstore.encode(pairs, [f"{name}model={small_bert}" for name in ("bert:", "bert-mean:", "bert:layer=1,")])
    assert sum(sizes) == pairs.caption.nunique()


def test_long_captions_are_cut_and_counted(tmp_path, small_bert, capsys):
    table, name = pd.DataFrame({"caption": ["dog " * 198, "dog " * 199, "cat"]}), f"bert:model={small_bert}"
    values = embedstore.embed(table, tmp_path / "s.zarr", name)[name][:]
    assert "1 of the captions are too long" in capsys.readouterr().err
    assert values.any(axis=-1).sum(axis=1).tolist() == [200, 200, 3]
