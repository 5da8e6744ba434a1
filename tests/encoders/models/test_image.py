"""Image and image-text features, against each library's own preprocessing and forward pass."""

import json

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file

import embedstore
from embedstore import InputError
from tests import models

pytestmark = pytest.mark.slow


def plain(model, processor, pairs):
    with torch.inference_mode():
        return model(**processor([Image.open(f) for f in pairs.image], return_tensors="pt"), output_hidden_states=True)


def test_vit_with_its_real_weights(pairs):
    found = embedstore.encode(pairs[:2], ["vit", "vit:layer=3,pooling=mean"], precision="float32")
    model = transformers.ViTModel.from_pretrained(models.VIT, add_pooling_layer=False)
    result = plain(model, transformers.AutoImageProcessor.from_pretrained(models.VIT), pairs[:2])
    assert models.cosines(found["vit"], result.last_hidden_state[:, 0]).min() > 0.9995
    assert models.cosines(found["vit:layer=3,pooling=mean"], result.hidden_states[3].mean(1)).min() > 0.9995


def test_a_convolutional_transformers_model(pairs, tmp_path):
    torch.manual_seed(0)
    model = transformers.ResNetModel(transformers.ResNetConfig(hidden_sizes=[16, 24], depths=[1, 1])).eval()
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 64}, crop_pct=0.5)
    for part in (model, processor):
        part.save_pretrained(tmp_path)
    (found,) = embedstore.encode(pairs, f"resnet18:model={tmp_path}", precision="float32").values()
    np.testing.assert_allclose(found, plain(model, processor, pairs).pooler_output.flatten(1), atol=0.02)
    with pytest.raises(InputError, match="pooling is mean or max"):
        embedstore.encode(pairs, f"vit:model={tmp_path},pooling=first")


def test_vgg_gives_its_second_last_layer(pairs, tmp_path):
    torch.manual_seed(0)
    model = timm.create_model("vgg16").eval()
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "vgg16", "pretrained_cfg": model.pretrained_cfg}))
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    (found,) = embedstore.encode(pairs[:1], f"vgg:model={tmp_path}", precision="float32").values()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.inference_mode():
        expected = model.pre_logits(model.features(transform(Image.open(pairs.image[0]))[None])).flatten(1)
    assert found.shape == (1, 4096)
    assert models.cosines(found, expected)[0] > 0.99999
    (tmp_path / "model.safetensors").unlink()  # half a gigabyte


@pytest.mark.parametrize("real", [False, True], ids=["random", "real"])
def test_siglip_and_its_views(pairs, tmp_path, real):
    name = models.SIGLIP if real else models.random_siglip(tmp_path)
    table = pairs[:1] if real else pairs.assign(caption=[*pairs.caption[:5], "dog " * 70])
    store = embedstore.embed(table, tmp_path / "s.zarr", f"siglip:model={name}", precision="float32", progress=False)
    processor, photos = transformers.AutoProcessor.from_pretrained(name), [Image.open(f) for f in table.image]
    inputs = processor(
        text=list(table.caption), images=photos, padding="max_length", truncation=True, return_tensors="pt"
    )
    with torch.inference_mode():
        result = transformers.AutoModel.from_pretrained(name)(**inputs)
    product = (result.image_embeds * result.text_embeds).numpy()
    width = product.shape[1]
    image, text, fit, elementwise = np.split(store[f"siglip:model={name}"][:], [width, 2 * width, 2 * width + 1], 1)
    assert len(store.features) == 2
    assert min(models.cosines(image, result.image_embeds).min(), models.cosines(text, result.text_embeds).min()) > 0.999
    np.testing.assert_allclose(fit[:, 0], product.sum(1), atol=3e-3)
    assert models.cosines(elementwise, product).min() > 0.998
    np.testing.assert_array_equal(store[f"siglip-fit:model={name}"].take([-1, 0])[:], fit[[-1, 0]])
