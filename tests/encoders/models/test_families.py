"""A tiny random model of each family of image models, against its own library."""

import json

import numpy as np
import pytest
import timm
import torch
import transformers
from click.testing import CliRunner
from PIL import Image
from safetensors.torch import save_file

import embedstore
from embedstore import InputError
from embedstore.encoders._registry import requests
from embedstore.encoders.models import _image
from embedstore_cli.main import commands

pytestmark = pytest.mark.slow

VIT = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 64}
STAGES = {"hidden_sizes": [8, 8, 8, 12], "depths": [1] * 4}
SQUARE, SHORT = {"size": {"height": 64, "width": 64}}, {"size": {"shortest_edge": 64}}
CROP = {"size": {"shortest_edge": 72}, "crop_size": 64}
LEVIT = {"hidden_sizes": [16, 16, 24], "num_attention_heads": [2] * 3, "depths": [1] * 3, "key_dim": [4] * 3}
MOBILE = {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 6 + [20], "image_size": 64}
# Each family's model type and settings, its processor and settings, and whether the quick framing equals that.
FAMILIES = {
    "vit": ("vit", VIT, "ViT", SQUARE, True),
    "wide-vit": ("vit", VIT | {"image_size": [32, 64]}, "ViT", {"size": {"height": 32, "width": 64}}, False),
    "unscaled-vit": ("vit", VIT, "ViT", SQUARE | {"rescale_factor": 1 / 127.5}, False),
    "vit-mae": ("vit_mae", VIT, "ViT", SQUARE, True),
    "deit": ("deit", VIT, "DeiT", {"size": {"height": 73, "width": 73}, "crop_size": 64}, True),
    "beit": ("beit", VIT, "Beit", SQUARE | {"crop_size": 64}, True),
    "dinov2": ("dinov2", VIT | {"patch_size": 16}, "Bit", CROP, True),
    "uncropped-dinov2": ("dinov2", VIT | {"patch_size": 16}, "Bit", SHORT | {"do_center_crop": False}, False),
    "clip": ("clip_vision_model", VIT, "CLIP", SHORT | {"crop_size": 64}, True),
    "swin": ("swin", {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4}, "ViT", SQUARE, True),
    "convnext": ("convnext", STAGES, "ConvNext", SHORT, True),
    "regnet": ("regnet", STAGES | {"groups_width": 4}, "ConvNext", SHORT, True),
    "poolformer": ("poolformer", STAGES, "PoolFormer", SHORT | {"crop_size": 64}, False),
    "levit": ("levit", LEVIT | {"image_size": 64}, "Levit", SHORT | {"crop_size": 64}, False),
    "mobilevit": ("mobilevit", MOBILE, "MobileViT", CROP, False),
    "mobilenet": ("mobilenet_v2", {"depth_multiplier": 0.1}, "MobileNetV2", CROP, True),
    "efficientnet": (
        "efficientnet",
        {"width_coefficient": 0.1, "depth_coefficient": 0.2, "hidden_dim": 128, "image_size": 64},
        "EfficientNet",
        SQUARE,
        False,
    ),
}


def saved(folder, family):
    kind, settings, processor, steps, _ = FAMILIES[family]
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **settings))
    # Untrained batch norms let the values die away, which would hide wrong pixels.
    for norm in (part for part in model.modules() if isinstance(part, torch.nn.modules.batchnorm._BatchNorm)):
        norm.momentum = 1
        torch.nn.init.ones_(norm.weight)
    # This deep, a random network blows up even the rounding between two ways of resizing, so it is given Pillow's.
    backend = "Pil" if family == "mobilenet" else ""
    processor = getattr(transformers, f"{processor}ImageProcessor{backend}")(**steps)
    with torch.no_grad():
        model.train()(**processor([_image.sample_photos()[0]] * 2, return_tensors="pt"))
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model.eval(), processor


def assert_close(found, expected):
    assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected - expected.mean(0))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_transformers_family(tmp_path, pairs, family):
    (model, processor), name, expected = saved(tmp_path, family), f"vit:model={tmp_path},pooling=mean", []
    model.config.mask_ratio = 0.0
    for file in pairs.image[:3]:
        with torch.inference_mode():
            states = model(**processor(Image.open(file), return_tensors="pt")).last_hidden_state[0]
        expected.append(states.mean((1, 2)) if states.ndim == 3 else states.mean(0))
    assert_close(embedstore.encode(pairs[:3], name, precision="float32")[name], np.array(expected))
    framing = requests([name])[0].build(True).encoder.framing
    assert isinstance(framing, _image.QuickFraming) == FAMILIES[family][-1]


@pytest.mark.parametrize(
    "settings", [{}, {"input_size": [3, 48, 64]}, {"crop_mode": "border", "crop_pct": 1.15}], ids=str
)
def test_timm(tmp_path, pairs, settings):
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=0, pretrained_cfg_overlay=settings).eval()
    config = {"architecture": "test_resnet", "pretrained_cfg": model.pretrained_cfg}
    (tmp_path / "config.json").write_text(json.dumps(config))
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.inference_mode():
        expected = model(torch.stack([transform(Image.open(file)) for file in pairs.image[:3]])).numpy()
    [found] = embedstore.encode(pairs[:3], f"resnet18:model={tmp_path}", precision="float32").values()
    assert_close(found, expected)


def test_settings_inside_a_processors_file_are_found(tmp_path, pairs):
    saved(tmp_path, "vit")
    [expected] = embedstore.encode(pairs, f"vit:model={tmp_path}").values()
    file = (tmp_path / "preprocessor_config.json").rename(tmp_path / "processor_config.json")
    file.write_text(json.dumps({"image_processor": json.loads(file.read_text())}))
    np.testing.assert_array_equal(*embedstore.encode(pairs, f"vit:model={tmp_path}").values(), expected)


@pytest.mark.parametrize(("family", "change"), [("levit", "preprocessing"), ("vit-mae", "masking")])
def test_values_that_a_release_got_wrong_do_not_grow(tmp_path, pairs, monkeypatch, family, change):
    saved(tmp_path / "model", family)
    name, feature = f"vit:model={tmp_path / 'model'}", _image.Feature

    def as_released(encoder, layout, identity, output):
        return feature(encoder, layout, {key: identity[key] for key in identity.keys() - {"masking"}}, output)

    with monkeypatch.context() as released:
        released.setattr(_image, "_own_framing", lambda _: None)
        released.setattr(_image, "Feature", as_released)
        embedstore.embed(pairs[:2], tmp_path / "s.zarr", name, progress=False)
    with pytest.raises(InputError, match=f"wrong values.*{change}.*embedstore remove"):
        embedstore.embed(pairs, tmp_path / "s.zarr", name, progress=False)
    assert CliRunner().invoke(commands, ["remove", str(tmp_path / "s.zarr"), "-f", name]).exit_code == 0
    assert len(embedstore.embed(pairs, tmp_path / "s.zarr", name, progress=False)[name][:]) == len(pairs)
