"""Names, options and identities, in a process where importing torch fails."""

import json
import subprocess
import sys

import pytest

from embedstore.encoders import _registry as registry
from embedstore.encoders.models._image import has_class_token, timm_settings_and_width
from embedstore.encoders.specs._functions import UserSpec
from embedstore.encoders.specs._image import TIMM_WIDTHS, VIT
from embedstore.encoders.specs._pretrained import ModelFiles, read_config

pytestmark = pytest.mark.slow

PROGRAM = """
import json, sys
sys.modules.update(torch=None, torchvision=None, timm=None)
from embedstore.encoders._registry import requests
features = {request.name: request.build(True) for request in requests(sys.argv[1:])}
for feature in features.values():
    feature.encoder.tokenise(["a dog"])
print(json.dumps({name: [feature.identity, feature.layout.row_shape] for name, feature in features.items()}))
"""


def timm_folder(folder, architecture):
    settings = {"input_size": [3, 192, 192], "crop_pct": 0.9, "crop_mode": "squash", "interpolation": "bilinear"}
    config = {"architecture": architecture, "pretrained_cfg": settings | {"mean": [0.4] * 3, "std": [0.2] * 3}}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_every_feature_has_the_same_identity_without_torch(tmp_path):
    built_in = [name for name, entry in registry.FEATURES.items() if not isinstance(entry.spec, UserSpec)]
    built_in = [name for name in built_in if not name.startswith("fake") and name != "vgg"]
    names = [*built_in, f"vgg:model={timm_folder(tmp_path, 'vgg16')}", "vit:layer=3,pooling=mean", "bert@tokens20"]
    done = subprocess.run([sys.executable, "-c", PROGRAM, *names], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    without_torch = json.loads(done.stdout)
    assert list(without_torch) == names
    for request in registry.requests(names):
        feature = request.build(True)
        assert without_torch[request.name] == [feature.identity, list(feature.layout.row_shape)]


@pytest.mark.parametrize("architecture", TIMM_WIDTHS)
def test_what_is_read_from_a_timm_configuration_is_what_timm_finds(tmp_path, architecture):
    feature = registry.requests([f"resnet18:model={timm_folder(tmp_path, architecture)}"])[0].build(True)
    settings, width = timm_settings_and_width(feature.encoder.files)
    framing = feature.encoder.framing
    assert feature.layout.row_shape == (width,)
    assert (feature.encoder.mean, feature.encoder.std) == (tuple(settings["mean"]), tuple(settings["std"]))
    assert (framing.size, framing.interpolation) == (settings["input_size"][-1], settings["interpolation"])


def test_a_vit_has_the_class_token_that_its_spec_assumes():
    files = ModelFiles.find(VIT, "main")
    assert has_class_token(files, read_config(files))
